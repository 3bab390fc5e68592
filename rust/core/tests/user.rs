// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A slot of the user page ends up right wherever perf interrupts its refresh.

use pmuclock_core::counter::{Counter, Pace, Shortcut, SMALL_ADVANCE};
use pmuclock_core::user::{CounterSlot, Header};
use std::{cell::Cell, sync::atomic::Ordering::Relaxed};

const MASK: u64 = u32::MAX as u64;
const OFFSET: u64 = 77;

#[derive(Clone, Copy)]
enum Interrupt {
    /// Perf adds up the count, and tells nobody.
    Update,
    /// Perf also loads another counter, and the hook refreshes the slot.
    Move,
    /// Perf takes the event off, and the hook refreshes the slot.
    Remove,
}

/// Perf's words for a counter that stands at `hardware`.
#[derive(Default)]
struct Cpu {
    slot: CounterSlot,
    count: Cell<u64>,
    prev: Cell<u64>,
    index: Cell<Option<u32>>,
    hardware: Cell<u64>,
    latest: u64,
    /// What comes after how many more accesses.
    pending: Cell<Option<(u32, Interrupt)>>,
}

impl Cpu {
    fn truth(&self) -> u64 {
        self.count.get() + (self.hardware.get().wrapping_sub(self.prev.get()) & MASK)
    }

    fn refresh(&self) {
        self.slot.refresh(|| Some((self, OFFSET)));
    }

    fn access<T>(&self, value: T) -> T {
        match self.pending.take() {
            Some((0, interrupt)) => self.take(interrupt),
            pending => self.pending.set(pending.map(|(n, what)| (n - 1, what))),
        }
        value
    }

    fn take(&self, interrupt: Interrupt) {
        self.count.set(self.truth());
        self.prev.set(self.hardware.get());
        let index = match interrupt {
            Interrupt::Update => return,
            Interrupt::Move => Some(3),
            Interrupt::Remove => None,
        };
        self.index.set(index);
        self.prev.set(0x8000_0001);
        self.hardware.set(0x8000_0001);
        self.refresh();
    }

    /// As the library does.
    fn read(&self) -> Option<(u32, u64, u64)> {
        let slot = &self.slot;
        let index = slot.counter.load(Relaxed).checked_sub(1)?;
        let advance = self
            .hardware
            .get()
            .wrapping_sub(slot.hardware.load(Relaxed))
            & slot.mask.load(Relaxed);
        let [raw, ordered] = [&slot.raw, &slot.ordered].map(|base| base.load(Relaxed) + advance);
        (advance < SMALL_ADVANCE).then_some((index, raw, ordered))
    }
}

#[rustfmt::skip]
impl Counter for &Cpu {
    type Index = u32;
    fn number(&self, index: u32) -> u32 { index }
    fn count(&self) -> u64 { self.access(self.count.get()) }
    fn prev(&self) -> u64 { self.access(self.prev.get()) }
    fn index(&self) -> Option<u32> { self.access(self.index.get()) }
    fn mask(&self) -> u64 { self.access(MASK) }
    fn latest(&self) -> u64 { self.access(self.latest) }
    fn hardware(&self, _: u32) -> Option<u64> { unreachable!() }
    fn may_interrupt_perf(&self) -> bool { unreachable!() }
    fn commit(&self, _: u64, _: u64) -> bool { unreachable!() }
    fn ticks(&self) -> u64 { unreachable!() }
    fn pace(&self) -> Pace { unreachable!() }
    fn set_origin(&self, _: u64) { unreachable!() }
    fn shortcut(&self, _: Shortcut) -> u64 {
        unreachable!()
    }

    fn set_shortcut(&self, _: Shortcut, _: u64) {
        unreachable!()
    }

    fn set_shortcut_index(&self, _: u32) {
        unreachable!()
    }

    fn shortcut_sum(&self) -> Option<u64> {
        unreachable!()
    }

    fn leapt(&self, _: u64) { unreachable!() }
}

#[test]
fn refresh_survives_perf_at_every_access() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        for interrupt in [Interrupt::Update, Interrupt::Move, Interrupt::Remove] {
            for after in 0..8 {
                let (count, prev) = (random.u64(..1 << 50), random.u64(..));
                let (seen, unseen) = (random.u64(..1 << 31), random.u64(1..SMALL_ADVANCE));
                let cpu = Cpu {
                    count: count.into(),
                    prev: prev.into(),
                    index: Some(0).into(),
                    hardware: prev.wrapping_add(seen + unseen).into(),
                    latest: count + seen,
                    pending: Some((after, interrupt)).into(),
                    ..Cpu::default()
                };
                cpu.refresh();
                let right = cpu
                    .index
                    .get()
                    .map(|index| (index, cpu.truth(), cpu.truth() + OFFSET));
                assert_eq!(cpu.read(), right, "interrupted after {after} accesses");

                let reach = cpu.slot.withdraw();
                assert_eq!(reach.map(|reach| reach > cpu.truth()), right.map(|_| true));
                assert_eq!(cpu.read(), None);
            }
        }
    }
}

#[test]
fn only_our_version_is_taken() {
    assert_eq!(header(6).slots(), Some(6));
    let damages: [fn(&mut Header); 4] = [
        |header| header.magic = 0,
        |header| header.version = 2,
        |header| header.slots = 1 << 32,
        |header| header.slot_bytes = 64,
    ];
    for damage in damages {
        let mut header = header(6);
        damage(&mut header);
        assert_eq!(header.slots(), None);
    }
}

fn header(slots: u32) -> Header {
    let [magic, version, slots, slot_bytes] = Header::words(slots);
    Header {
        magic,
        version,
        slots,
        slot_bytes,
    }
}
