// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One CPU, with perf's drivers taken apart into single stores, and interrupts between any two
//! accesses of a read.

use pmuclock_core::counter::{self, Counter, Further, Pace, Shortcut, NO_SHORTCUT};
use std::cell::{Cell, RefCell};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    /// Intel, and AMD with global control: the PMU pauses in the overflow handler.
    X86,
    /// Older AMD: it counts on, and the reload loses those cycles.
    X86Unpaused,
    Arm64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Our overflow interrupt, or that of another event which updates ours too.
    Interrupt,
    /// Off the counter, and back on one that another event has used meanwhile.
    Move {
        to: usize,
        leftover: u64,
    },
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    InHandler(bool),
    Paused(bool),
    Enabled(bool),
    Uptodate(bool),
    SwapPrev,
    AddDelta,
    SetPrev,
    WriteHardware,
    Assign { to: usize, leftover: u64 },
}

type Interrupt = Box<dyn FnOnce(&Machine)>;

pub struct Machine {
    driver: Driver,
    mask: u64,
    hardware: [Cell<u64>; 2],
    index: Cell<usize>,
    enabled: Cell<bool>,
    paused: Cell<bool>,
    in_handler: Cell<bool>,
    uptodate: Cell<bool>,
    /// How often perf has scheduled all events anew. The clock has a new shortcut at once each time.
    schedules: Cell<u64>,
    count: Cell<u64>,
    prev: Cell<u64>,
    left: Cell<i128>,
    delta: Cell<u64>,
    latest: Cell<u64>,
    origin: Cell<u64>,
    shortcut: [Cell<u64>; 4],
    shortcut_index: Cell<u32>,
    ticks: Cell<u64>,
    pub leapt: Cell<bool>,
    /// Whether the event is a rare one, which does not happen at present.
    pub is_rare: Cell<bool>,
    /// Whether it is read as a recording's further events are.
    pub is_further: bool,
    /// Every cycle that the hardware has counted for us.
    pub counted: Cell<u64>,
    /// How many of those a reload overwrote.
    pub lost: Cell<u64>,
    /// The greatest result of any read that has finished.
    returned: Cell<u64>,
    interrupt: RefCell<Option<(usize, Interrupt)>>,
}

impl Machine {
    /// A running counter that has counted `count` and overflows in `left` cycles.
    pub fn new(driver: Driver, width: u32, count: u64, left: u64) -> Self {
        let mask = u64::MAX >> (64 - width);
        Self {
            driver,
            mask,
            hardware: [Cell::new(left.wrapping_neg() & mask), Cell::new(0)],
            index: Cell::new(0),
            enabled: Cell::new(true),
            paused: Cell::new(false),
            in_handler: Cell::new(false),
            uptodate: Cell::new(false),
            schedules: Cell::new(0),
            count: Cell::new(count),
            prev: Cell::new(left.wrapping_neg()),
            left: Cell::new(left.into()),
            delta: Cell::new(0),
            latest: Cell::new(count),
            origin: Cell::new(count),
            shortcut: [NO_SHORTCUT, 0, 0, 0].map(Cell::new),
            shortcut_index: Cell::new(0),
            ticks: Cell::new(0),
            leapt: Cell::new(false),
            is_rare: Cell::new(false),
            is_further: false,
            counted: Cell::new(count),
            lost: Cell::new(0),
            returned: Cell::new(count),
            interrupt: RefCell::new(None),
        }
    }

    pub fn period(&self) -> u64 {
        self.mask >> 1
    }

    /// Cycles until the next overflow, or zero if one awaits its interrupt.
    pub fn until_overflow(&self) -> u64 {
        let value = self.ours().get();
        if value > self.period() {
            value.wrapping_neg() & self.mask
        } else {
            0
        }
    }

    /// Whether perf has counted an overflow, and has yet to set the next period.
    pub fn awaits_reload(&self) -> bool {
        self.left.get() <= 0 && self.prev.get() & self.mask <= self.period()
    }

    fn ours(&self) -> &Cell<u64> {
        &self.hardware[self.index.get()]
    }

    pub fn run(&self, cycles: u64) {
        self.ticks.set(self.ticks.get() + cycles);
        if self.enabled.get() && !self.paused.get() && !self.is_rare.get() {
            self.ours()
                .set(self.ours().get().wrapping_add(cycles) & self.mask);
            self.counted.set(self.counted.get() + cycles);
        }
    }

    /// Writes the counter as firmware might, without telling perf.
    pub fn clobber(&self, value: u64) {
        self.ours().set(value & self.mask);
    }

    /// Moves the counter on, or back, in the same way.
    pub fn shift(&self, by: i64) {
        self.clobber(self.ours().get().wrapping_add_signed(by));
    }

    /// The order of the stores in `arch/x86/events/core.c` and `drivers/perf/arm_pmu.c`.
    fn steps(&self, operation: Operation) -> Vec<Step> {
        use Step::*;
        let stop = match self.uptodate.get() {
            false => vec![Enabled(false), SwapPrev, AddDelta, Uptodate(true)],
            true => vec![],
        };
        let body = match operation {
            Operation::Interrupt if self.uptodate.get() => vec![],
            Operation::Interrupt => vec![SwapPrev, AddDelta, SetPrev, WriteHardware],
            Operation::Stop => stop,
            Operation::Move { to, leftover } => {
                let start = match self.driver {
                    Driver::Arm64 => [Uptodate(false), SetPrev, WriteHardware, Enabled(true)],
                    _ => [SetPrev, WriteHardware, Uptodate(false), Enabled(true)],
                };
                [stop, vec![Assign { to, leftover }], start.to_vec()].concat()
            }
        };
        let pauses = operation != Operation::Interrupt || self.driver != Driver::X86Unpaused;
        [
            vec![InHandler(true), Paused(pauses)],
            body,
            vec![Paused(false), InHandler(false)],
        ]
        .concat()
    }

    fn take(&self, step: Step) {
        match step {
            Step::InHandler(on) => self.in_handler.set(on),
            Step::Paused(on) => self.paused.set(on),
            Step::Enabled(on) => self.enabled.set(on),
            Step::Uptodate(on) => self.uptodate.set(on),
            Step::SwapPrev => {
                let now = self.ours().get();
                self.delta
                    .set(now.wrapping_sub(self.prev.replace(now)) & self.mask);
            }
            Step::AddDelta => {
                self.count.set(self.count.get() + self.delta.get());
                self.left
                    .set(self.left.get() - i128::from(self.delta.get()));
            }
            Step::SetPrev => {
                if self.left.get() <= 0 {
                    self.left.set(self.left.get() + i128::from(self.period()));
                }
                self.prev.set((self.left.get() as u64).wrapping_neg());
            }
            Step::WriteHardware => {
                self.ours().set(self.prev.get() & self.mask);
                self.lost.set(self.counted.get() - self.count.get());
            }
            Step::Assign { to, leftover } => {
                self.hardware
                    .iter()
                    .for_each(|counter| counter.set(leftover & self.mask));
                self.index.set(to);
                // Only x86 moves one event by itself.
                if self.driver == Driver::Arm64 {
                    self.schedules.set(self.schedules.get() + 1);
                    if self.is_further {
                        self.shortcut[Shortcut::Limit as usize].set(0);
                    }
                }
            }
        }
    }

    /// Performs `operation`, calling `between` after each of its steps. Returns how many there were.
    pub fn perform(&self, operation: Operation, mut between: impl FnMut(usize)) -> usize {
        self.run(50);
        let steps = self.steps(operation);
        for (n, &step) in steps.iter().enumerate() {
            self.take(step);
            self.run(3);
            between(n);
        }
        steps.len()
    }

    /// Arranges for `interrupt` to come after that many more accesses by reads.
    pub fn interrupt_after(&self, accesses: usize, interrupt: impl FnOnce(&Self) + 'static) {
        *self.interrupt.borrow_mut() = Some((accesses, Box::new(interrupt)));
    }

    /// Whether that interrupt has yet to come. It then never will.
    pub fn cancel_interrupt(&self) -> bool {
        self.interrupt.take().is_some()
    }

    fn access<T>(&self, access: impl FnOnce() -> T) -> T {
        match self.interrupt.take() {
            Some((0, interrupt)) => interrupt(self),
            Some((n, interrupt)) => *self.interrupt.borrow_mut() = Some((n - 1, interrupt)),
            None => {}
        }
        self.run(1);
        access()
    }

    /// A read as the module makes it. It must neither decrease nor pass the true count.
    pub fn read(&self) -> u64 {
        let floor = self.returned.get();
        let value = if self.is_further {
            let before = self.access(|| self.schedules.get());
            let is_settled = || self.access(|| self.schedules.get()) == before;
            let quickly = self.glance().filter(|_| is_settled());
            quickly.unwrap_or_else(|| counter::read_further(self))
        } else {
            counter::read_quickly(self).unwrap_or_else(|| counter::read_carefully(self))
        };
        // The reader of a ring does this.
        let value = value.max(if self.is_further { floor } else { 0 });
        assert!(value >= floor, "decreased by {}", floor - value);
        assert!(
            value <= self.counted.get(),
            "leapt by {}",
            value - self.counted.get()
        );
        self.returned.set(self.returned.get().max(value));
        value
    }

    /// A read that perf is not in the middle of must also miss nothing but what perf itself lost.
    pub fn read_exactly(&self) -> u64 {
        let counted = self.counted.get();
        let value = self.read();
        let least = counted - self.lost.get();
        assert!(value >= least, "lags by {}", least - value);
        assert!(!self.leapt.get(), "took a true count for a leap");
        value
    }

    /// The formula alone, which the tests must be able to catch out.
    pub fn naive_read(&self) -> u64 {
        let pending = self.ours().get().wrapping_sub(self.prev.get()) & self.mask;
        self.count
            .get()
            .wrapping_add(if self.uptodate.get() { 0 } else { pending })
    }
}

impl Counter for Machine {
    type Index = u32;

    fn number(&self, index: u32) -> u32 {
        index
    }

    fn count(&self) -> u64 {
        self.access(|| self.count.get())
    }

    fn prev(&self) -> u64 {
        self.access(|| self.prev.get())
    }

    fn index(&self) -> Option<u32> {
        let running = self.access(|| !self.uptodate.get());
        running.then(|| self.access(|| self.index.get() as u32))
    }

    fn hardware(&self, index: u32) -> Option<u64> {
        let ready = self.driver != Driver::Arm64
            || self.access(|| self.enabled.get() || index as usize != self.index.get());
        ready.then(|| self.access(|| self.hardware[index as usize].get()))
    }

    fn mask(&self) -> u64 {
        self.mask
    }

    fn may_interrupt_perf(&self) -> bool {
        match self.driver {
            Driver::Arm64 => self.paused.get(),
            _ => self.in_handler.get(),
        }
    }

    fn latest(&self) -> u64 {
        self.access(|| self.latest.get())
    }

    fn commit(&self, old: u64, new: u64) -> bool {
        self.access(|| {
            let unchanged = self.latest.get() == old;
            if unchanged {
                self.latest.set(new);
            }
            unchanged
        })
    }

    fn ticks(&self) -> u64 {
        self.access(|| self.ticks.get())
    }

    fn pace(&self) -> Pace {
        self.access(|| Pace {
            slope: Pace::slope(1000, 1000, 1_000_000),
            origin: self.origin.get(),
        })
    }

    fn set_origin(&self, origin: u64) {
        self.access(|| self.origin.set(origin));
    }

    fn shortcut(&self, word: Shortcut) -> u64 {
        self.access(|| self.shortcut[word as usize].get())
    }

    fn set_shortcut(&self, word: Shortcut, value: u64) {
        self.access(|| self.shortcut[word as usize].set(value));
    }

    fn set_shortcut_index(&self, index: u32) {
        self.access(|| self.shortcut_index.set(index));
    }

    fn shortcut_sum(&self) -> Option<u64> {
        let index = self.access(|| self.shortcut_index.get());
        let value = self.access(|| self.hardware[index as usize].get());
        Some(value.wrapping_add(self.shortcut(Shortcut::Base)))
    }

    fn leapt(&self, _: u64) {
        self.leapt.set(true);
    }
}

/// The accesses of `rust/module/pmu/raw`, for each architecture.
impl Further for Machine {
    fn glance(&self) -> Option<u64> {
        let (count, is_arm) = (self.count(), self.driver == Driver::Arm64);
        if !is_arm && self.access(|| self.uptodate.get()) {
            return None;
        }
        let index = self.access(|| self.index.get());
        let hardware = self.access(|| self.hardware[index].get());
        let now = count.wrapping_add(hardware.wrapping_sub(self.prev()) & self.mask);
        let stays = is_arm || self.access(|| self.index.get()) == index;
        (stays && self.shortcut_holds(count, now)).then_some(now)
    }
}
