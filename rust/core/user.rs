// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the module and the library say to each other, as Documentation/user-page.md specifies it.
//!
//! The user page has a [`CounterSlot`] for each CPU, with which a program on that CPU turns the
//! hardware counter into a clock's value. Only that CPU writes the slot and only that CPU reads it,
//! so a write can interrupt a read or another write, but never runs beside one.
//!
//! For `kvm_host` the slots are [`LineSlot`]s, and the same file also maps the host's own page.

use super::counter::{Counter, SMALL_ADVANCE};
use super::line::Line;
use core::sync::atomic::{
    compiler_fence, AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

/// The page's first word.
pub const MAGIC: u64 = u64::from_le_bytes(*b"PMUCUSER");
/// The library refuses any other. Additions that an old library can ignore leave it as it is.
pub const VERSION: u64 = 1;
/// The size of the header, and of each slot.
pub const SLOT_BYTES: usize = 128;
/// Where in the file the host's page is.
pub const HOST_PAGE_OFFSET: usize = 1 << 30;

/// The ioctl on a clock's device that fills in a [`Reading`]: `_IOR(0xdc, 1, Reading)`.
pub const IOCTL_READ: u32 = 0x8010_dc01;
/// The ioctl on the page that takes a device's descriptor and allows mappings: `_IO(0xdc, 2)`.
pub const IOCTL_GRANT: u32 = 0xdc02;

/// A clock's value, and the CPU that it was read on.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Reading {
    /// As `clock_gettime` gives it.
    pub value: u64,
    /// As `sched_getcpu` numbers them.
    pub cpu: u32,
    /// An [`Obstacle`], or zero if the caller could have used the page.
    pub obstacle: u32,
}

impl Reading {
    /// As it lies in memory.
    pub fn to_bytes(self) -> [u8; 16] {
        let mut bytes = [0; 16];
        bytes[..8].copy_from_slice(&self.value.to_ne_bytes());
        bytes[8..12].copy_from_slice(&self.cpu.to_ne_bytes());
        bytes[12..].copy_from_slice(&self.obstacle.to_ne_bytes());
        bytes
    }
}

/// What keeps a thread from using its CPU's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The module is keeping no slots for this clock.
    NoPage = 1,
    /// The clock stands still on this CPU.
    NoCounter = 2,
    /// The hardware hides the clock's counter from programs.
    Hidden = 3,
    /// The thread has no perf event that would let it read counters.
    NeedsEvent = 4,
    /// It has one, and still may not.
    Forbidden = 5,
    /// `kvm_host` is not following the host on this CPU.
    Unsynchronised = 6,
}

/// The start of the page.
#[repr(C, align(128))]
pub struct Header {
    /// [`MAGIC`]
    pub magic: u64,
    /// [`VERSION`]
    pub version: u64,
    /// How many slots follow, by CPU number.
    pub slots: u64,
    /// [`SLOT_BYTES`]
    pub slot_bytes: u64,
}

impl Header {
    /// The fields of the header of a page with this many slots.
    pub fn words(slots: u32) -> [u64; 4] {
        [MAGIC, VERSION, slots.into(), SLOT_BYTES as u64]
    }

    /// How many slots follow, if the page is of our version.
    pub fn slots(&self) -> Option<u32> {
        let ours =
            (self.magic, self.version, self.slot_bytes) == (MAGIC, VERSION, SLOT_BYTES as u64);
        u32::try_from(self.slots).ok().filter(|_| ours)
    }
}

/// With `advance = (the counter - hardware) & mask`, the clocks are `raw + advance` and
/// `ordered + advance`, for as long as `advance` is below [`SMALL_ADVANCE`]. Zeroes are unusable.
#[derive(Default)]
#[repr(C, align(128))]
pub struct CounterSlot {
    /// Different after every write.
    pub sequence: AtomicU64,
    /// One more than the hardware counter's number, or zero if it is not to be read.
    pub counter: AtomicU32,
    /// On x86-64, whether the task that is running may execute RDPMC.
    pub allowed: AtomicU32,
    /// A value that the counter has had.
    pub hardware: AtomicU64,
    /// The bits of the counter that count.
    pub mask: AtomicU64,
    /// `pmu_cycles_raw` at `hardware`.
    pub raw: AtomicU64,
    /// `pmu_cycles` at `hardware`.
    pub ordered: AtomicU64,
}

const _: () = assert!(size_of::<Header>() == SLOT_BYTES && size_of::<CounterSlot>() == SLOT_BYTES);

impl CounterSlot {
    #[inline(always)]
    fn begin_write(&self) -> u64 {
        let sequence = self.sequence.load(Relaxed).wrapping_add(1);
        self.sequence.store(sequence, Relaxed);
        compiler_fence(SeqCst);
        sequence
    }

    /// Describes the counter and the offset that `source` gives, without reading the hardware. It
    /// starts over if perf or another write interrupts it. If it interrupts perf, it must be
    /// called again once perf has finished.
    #[inline(always)]
    pub fn refresh<C: Counter>(&self, source: impl Fn() -> Option<(C, u64)>) {
        loop {
            let sequence = self.begin_write();
            let Some((counter, offset)) = source() else {
                return self.counter.store(0, Relaxed);
            };
            let (count, prev) = (counter.count(), counter.prev());
            let raw = counter.latest().max(count);
            let number = counter
                .index()
                .map_or(0, |index| counter.number(index).wrapping_add(1));
            self.counter.store(number, Relaxed);
            self.hardware
                .store(prev.wrapping_add(raw.wrapping_sub(count)), Relaxed);
            self.mask.store(counter.mask(), Relaxed);
            self.raw.store(raw, Relaxed);
            self.ordered.store(raw.wrapping_add(offset), Relaxed);
            compiler_fence(SeqCst);
            if counter.count() == count && self.sequence.load(Relaxed) == sequence {
                return;
            }
        }
    }

    /// Makes it unusable. If it was not, gives a raw count that no program has got beyond.
    #[inline(always)]
    pub fn withdraw(&self) -> Option<u64> {
        self.begin_write();
        let was_usable = self.counter.swap(0, Relaxed) != 0;
        was_usable.then(|| self.raw.load(Relaxed).saturating_add(SMALL_ADVANCE))
    }
}

/// A copy of a CPU's line from the host's page, which the kernel has checked. It is right for as long
/// as the host's sequence count stays the same. Zeroes are unusable.
#[derive(Default)]
#[repr(C, align(128))]
pub struct LineSlot {
    /// That count, or zero.
    pub sequence: AtomicU64,
    /// Its offset in the host's page.
    pub offset: AtomicU64,
    /// [`Line::counter`]
    pub counter: AtomicU64,
    /// [`Line::slope`]
    pub slope: AtomicU64,
    /// [`Line::ns`]
    pub ns: AtomicU64,
    /// [`Line::fraction`]
    pub fraction: AtomicU64,
}

const _: () = assert!(size_of::<LineSlot>() == SLOT_BYTES);

impl LineSlot {
    /// Only a task on the slot's own CPU may call this, which has abandoned any read there.
    pub fn write(&self, sequence: u64, offset: usize, line: &Line) {
        self.offset.store(offset as u64, Relaxed);
        self.counter.store(line.counter, Relaxed);
        self.slope.store(line.slope, Relaxed);
        self.ns.store(line.ns, Relaxed);
        self.fraction.store(line.fraction, Relaxed);
        self.sequence.store(sequence, SeqCst);
    }

    /// Makes it unusable. Any CPU may call this, in any context.
    #[inline(always)]
    pub fn invalidate(&self) {
        self.sequence.store(0, SeqCst);
    }
}
