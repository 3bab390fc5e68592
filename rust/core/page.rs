// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The page through which a host gives its guests the time, as Documentation/paravirt-page.md
//! specifies it.
//!
//! - A *slot* is one vCPU's part of the page: a sequence count and a [`Line`].
//! - An *epoch* names a host's timeline. Times of different epochs have nothing in common.

use super::line::Line;
use core::sync::atomic::{
    fence, AtomicU64,
    Ordering::{self, Acquire, Relaxed, Release},
};

/// The page's first word.
pub const MAGIC: u64 = u64::from_le_bytes(*b"PMUCLOCK");
/// A guest refuses any other. Additions that an old guest can ignore leave it as it is.
pub const VERSION: u64 = 1;
/// The words of the header, and of each slot.
pub const WORDS: usize = 8;
/// The largest page that a host gives, and the most that a guest maps.
pub const MAX_BYTES: usize = 1 << 20;

/// The header or a slot.
pub type Block = [AtomicU64; WORDS];

/// A [`Block`] that may be read, but perhaps not written.
pub trait Words {
    /// Loads one of its [`WORDS`]. No value of `word` makes it panic.
    fn load(&self, word: usize, ordering: Ordering) -> u64;
}

impl Words for Block {
    #[inline(always)]
    fn load(&self, word: usize, ordering: Ordering) -> u64 {
        self[word % WORDS].load(ordering)
    }
}

/// Why a guest cannot use the page, or its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is not our page, or no longer.
    Magic,
    /// Its version is not [`VERSION`].
    Version,
    /// A field holds what no host would write.
    Damaged,
    /// No slot has this vCPU's id.
    NoSlot,
    /// The host's clock does not come from the counter.
    HostClocksource,
    /// The host cannot tell what this vCPU's counter reads.
    UnsupportedGuest,
}

/// Fills in the header of a zeroed page.
pub fn write_header(page: &[Block]) {
    if let [[magic, version, slots, slot_bytes, ..], rest @ ..] = page {
        version.store(VERSION, Relaxed);
        slots.store(rest.len() as u64, Relaxed);
        slot_bytes.store(size_of::<Block>() as u64, Relaxed);
        magic.store(MAGIC, Release);
    }
}

/// The header's word of flags.
const FLAGS: usize = 4;
/// The host emulates the guest's reads of its counter.
const TRAPS_COUNTER: u64 = 1 << 0;

/// Tells the guest that each read of its counter is an exit.
pub fn say_counter_is_trapped(header: &Block) {
    header[FLAGS].store(TRAPS_COUNTER, Relaxed);
}

/// Whether the host has said so. An older host never does.
pub fn is_counter_trapped(header: &impl Words) -> bool {
    header.load(FLAGS, Relaxed) & TRAPS_COUNTER != 0
}

/// The slots of a page whose header is sound.
pub fn slots<B: Words>(page: &[B]) -> Result<&[B], Refusal> {
    let (header, rest) = page.split_first().ok_or(Refusal::Magic)?;
    if header.load(0, Acquire) != MAGIC {
        return Err(Refusal::Magic);
    }
    let [version, slots, slot_bytes] = [1, 2, 3].map(|word| header.load(word, Relaxed));
    if version != VERSION {
        return Err(Refusal::Version);
    }
    let count = usize::try_from(slots).unwrap_or(usize::MAX);
    let sound = count != 0 && slot_bytes == size_of::<Block>() as u64;
    rest.get(..count).filter(|_| sound).ok_or(Refusal::Damaged)
}

/// The word of a slot that holds [`Slot::sequence`].
pub const SEQUENCE: usize = 0;
const ID: usize = 1;
const EPOCH: usize = 2;
const STATE: usize = 3;
const COUNTER: usize = 4;
const SLOPE: usize = 5;
const NS: usize = 6;
const FRACTION: usize = 7;

const SYNCHRONISED: u64 = 1;
const HOST_CLOCKSOURCE: u64 = 2;
const UNSUPPORTED_GUEST: u64 = 3;

/// A slot that matches no sequence count that [`read_slot`] gives.
pub const fn unusable_slot() -> Block {
    let mut slot = [const { AtomicU64::new(0) }; WORDS];
    slot[SEQUENCE] = AtomicU64::new(1);
    slot
}

/// What a slot says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Even, not zero, and different after every write.
    pub sequence: u64,
    /// The vCPU's APIC id, or the affinity fields of its MPIDR.
    pub id: u64,
    /// Not zero.
    pub epoch: u64,
    /// From the vCPU's counter to the host's `CLOCK_MONOTONIC_RAW`.
    pub line: Result<Line, Refusal>,
}

/// Writes a slot without reading it, since the host trusts nothing in the page.
pub fn write_slot(block: &Block, slot: &Slot) {
    let (state, line) = match slot.line {
        Ok(line) => (SYNCHRONISED, line),
        Err(Refusal::HostClocksource) => (HOST_CLOCKSOURCE, Line::default()),
        Err(_) => (UNSUPPORTED_GUEST, Line::default()),
    };
    block[SEQUENCE].store(slot.sequence.wrapping_sub(1), Relaxed);
    fence(Release);
    block[ID].store(slot.id, Relaxed);
    block[EPOCH].store(slot.epoch, Relaxed);
    block[STATE].store(state, Relaxed);
    block[COUNTER].store(line.counter, Relaxed);
    block[SLOPE].store(line.slope, Relaxed);
    block[NS].store(line.ns, Relaxed);
    block[FRACTION].store(line.fraction, Relaxed);
    block[SEQUENCE].store(slot.sequence, Release);
}

/// Whether the host has written this slot for the vCPU `id`.
#[inline(always)]
pub fn belongs_to(block: &impl Words, id: u64) -> bool {
    block.load(ID, Relaxed) == id && block.load(SEQUENCE, Relaxed) != 0
}

#[inline(always)]
fn line(block: &impl Words) -> Line {
    Line {
        counter: block.load(COUNTER, Relaxed),
        slope: block.load(SLOPE, Relaxed),
        ns: block.load(NS, Relaxed),
        fraction: block.load(FRACTION, Relaxed),
    }
}

/// Reads and checks a slot, for a guest whose counter runs at about `khz`. `during` runs while the
/// slot says what is returned. A slot that never holds still counts as damaged: nothing waits.
#[inline(always)]
pub fn read_slot<T>(
    block: &impl Words,
    khz: u64,
    during: impl Fn() -> T,
) -> Result<(Slot, T), Refusal> {
    const TRIES: u32 = 8;

    for _ in 0..TRIES {
        let sequence = block.load(SEQUENCE, Acquire);
        let [id, epoch, state] = [ID, EPOCH, STATE].map(|word| block.load(word, Relaxed));
        let (line, value) = (line(block), during());
        fence(Acquire);
        if sequence & 1 != 0 || block.load(SEQUENCE, Relaxed) != sequence {
            continue;
        }
        let line = match state {
            _ if sequence == 0 || epoch == 0 => break,
            SYNCHRONISED if line.is_sane(khz) => Ok(line),
            HOST_CLOCKSOURCE => Err(Refusal::HostClocksource),
            UNSUPPORTED_GUEST => Err(Refusal::UnsupportedGuest),
            _ => break,
        };
        return Ok((
            Slot {
                sequence,
                id,
                epoch,
                line,
            },
            value,
        ));
    }
    Err(Refusal::Damaged)
}

/// Whether the running vCPU's own slot is as it was when [`read_slot`] gave `sequence`. The slot changes
/// only while this vCPU is out, so no barrier is needed. The count never repeats, so one look at it
/// after reading the counter is enough.
#[inline(always)]
pub fn is_unchanged(block: &impl Words, sequence: u64) -> bool {
    core::sync::atomic::compiler_fence(Acquire);
    block.load(SEQUENCE, Relaxed) == sequence
}
