// SPDX-License-Identifier: GPL-2.0

//! The host's page, read as Documentation/paravirt-page.md says and with none of the module's code.

use crate::{mapping::Mapping, vmm::Reading};
use anyhow::{ensure, Result};
use std::{
    fs::File,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

pub const FILE: &str = "/proc/pmuclock/vm";
pub const BYTES: usize = 64 << 10;
/// The fraction bits of a slope.
pub const SHIFT: u32 = 54;

/// The header, or a slot.
pub type Block = [u64; 8];

pub const MAGIC: usize = 0;
pub const VERSION: usize = 1;
pub const SLOTS: usize = 2;
pub const SLOT_BYTES: usize = 3;

pub const SEQUENCE: usize = 0;
pub const ID: usize = 1;
pub const EPOCH: usize = 2;
pub const STATE: usize = 3;
pub const COUNTER: usize = 4;
pub const SLOPE: usize = 5;
pub const NS: usize = 6;
pub const FRACTION: usize = 7;

pub const SYNCHRONISED: u64 = 1;
pub const HOST_CLOCKSOURCE: u64 = 2;
pub const UNSUPPORTED: u64 = 3;

/// A header and a slot that every guest must accept for ever.
pub fn version_1() -> [Block; 2] {
    let lines = include_str!("../fixtures/page-version-1").lines();
    let mut words = lines.filter_map(|line| u64::from_str_radix(line.split(' ').next()?, 16).ok());
    [(); 2].map(|()| [(); 8].map(|()| words.next().expect("the fixture has sixteen words")))
}

pub fn time_at(slot: &Block, counter: u64) -> u64 {
    let elapsed = u128::from(counter.wrapping_sub(slot[COUNTER])) * u128::from(slot[SLOPE]);
    slot[NS].wrapping_add(((elapsed + u128::from(slot[FRACTION])) >> SHIFT) as u64)
}

/// Expects that the slot puts the reading's counter between its two times.
pub fn expect_true(slot: &Block, reading: Reading) -> Result<()> {
    let time = time_at(slot, reading.counter);
    let right = slot[STATE] == SYNCHRONISED && (reading.before..=reading.after).contains(&time);
    ensure!(right, "the slot {slot:?} gives {time} for {reading:?}");
    Ok(())
}

pub fn open() -> Result<File> {
    crate::file::open_with(0, FILE)
}

pub struct Page(pub Mapping);

impl Page {
    /// Opts this process's VM in.
    pub fn map(bytes: usize) -> Result<Self> {
        Mapping::read_only(&open()?, bytes).map(Self)
    }

    fn words(&self, block: usize) -> &[AtomicU64] {
        &self.0.words()[8 * block..][..8]
    }

    fn block(&self, block: usize) -> Block {
        std::array::from_fn(|word| self.words(block)[word].load(SeqCst))
    }

    pub fn header(&self) -> Block {
        self.block(0)
    }

    /// Reads a slot, with no retry. The slot's vCPU must therefore not be running.
    pub fn slot(&self, index: usize) -> Block {
        self.block(index + 1)
    }

    /// Writes the header of a page that a test has made, with the magic number last.
    pub fn set_header(&self, header: Block) {
        for (word, value) in self.words(0).iter().zip(header).rev() {
            word.store(value, SeqCst);
        }
    }

    /// Writes a slot of a page that a test has made, and advances the slot's sequence count.
    pub fn set_slot(&self, index: usize, slot: Block) {
        let words = self.words(index + 1);
        let odd = words[SEQUENCE].load(SeqCst) | 1;
        words[SEQUENCE].store(odd, SeqCst);
        for (word, value) in words.iter().zip(slot).skip(1) {
            word.store(value, SeqCst);
        }
        words[SEQUENCE].store(odd + 1, SeqCst);
    }
}
