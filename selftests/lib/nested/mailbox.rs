// SPDX-License-Identifier: GPL-2.0

//! Memory that a test shares with its guest, through a second ivshmem device.

use crate::{ivshmem::Ivshmem, mapping::Mapping};
use anyhow::{ensure, Context, Result};
use std::{
    arch::asm,
    fs::File,
    path::Path,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

pub const BYTES: usize = 16 << 20;

/// Each has a cache line to itself.
#[derive(Clone, Copy)]
pub enum Word {
    /// The guest is ready for a request, and the message is its answer to the last.
    Answered = 0,
    Ping = 8,
    Pong = 16,
    Length = 24,
}

const MESSAGE: usize = 32;

pub struct Mailbox(Mapping);

impl Mailbox {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create_new(path)?;
        file.set_len(BYTES as u64)?;
        Mapping::writable(&file, BYTES).map(Self)
    }

    /// The guest's end.
    pub fn find() -> Result<Self> {
        let device = Ivshmem::all().into_iter().find(|d| d.bytes() == BYTES);
        device.context("no mailbox")?.map().map(Self)
    }

    pub fn get(&self, word: Word) -> u64 {
        self.0.words()[word as usize].load(Acquire)
    }

    pub fn set(&self, word: Word, value: u64) {
        self.0.words()[word as usize].store(value, Release);
    }

    /// Spins until `word` is `value`, and asks now and then whether to go on.
    pub fn spin_until(
        &self,
        word: Word,
        value: u64,
        mut go_on: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut turns = 0u32;
        while self.get(word) != value {
            // SAFETY: it is a hint. Emulated CPUs that take turns change over at it.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!("pause");
                #[cfg(target_arch = "aarch64")]
                asm!("yield");
            }
            turns = turns.wrapping_add(1);
            if turns % (1 << 16) == 0 {
                go_on()?;
            }
        }
        Ok(())
    }

    /// Device memory takes aligned words only.
    fn message(&self) -> &[AtomicU64] {
        &self.0.words()[MESSAGE..]
    }

    pub fn put(&self, message: &[u8]) -> Result<()> {
        let fits = message.len() <= size_of_val(self.message());
        ensure!(fits, "{} bytes overfill the mailbox", message.len());
        for (word, chunk) in self.message().iter().zip(message.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
        self.set(Word::Length, message.len() as u64);
        Ok(())
    }

    pub fn take(&self) -> Vec<u8> {
        let length = self.get(Word::Length) as usize;
        let words = self.message().iter();
        let bytes = words.flat_map(|word| word.load(Relaxed).to_ne_bytes());
        bytes.take(length).collect()
    }
}
