// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading a 64-bit count from a hardware counter that perf owns.
//!
//! Perf keeps `count`, the cycles so far, and `prev`, the hardware's value when they were last
//! added up. So the count is `count + ((hardware - prev) & mask)`, except while perf is halfway
//! through one of these:
//!
//! ```text
//! update:  prev = hardware      ->  count += difference     in between, the sum is too low
//! reload:  prev = -period       ->  hardware = -period      in between, a period too high
//! move:    update, release      ->  take another, reload    in between, the hardware is not ours
//! ```
//!
//! A read may interrupt any of them, and any of them may interrupt a read, always on the same CPU.
//! A read never waits for perf. It *stands still* at the latest value that this CPU returned
//! whenever it cannot tell the true one.
//!
//! Perf seldom does any of this, so a careful read leaves a *shortcut* for the reads that follow: the
//! count is the hardware's value plus a *base*, for as long as perf's `count` stays the same. Perf
//! updates before it reloads, moves or stops a counter. A shortcut is made only once the hardware has
//! counted something that `count` lacks, so that update is sure to change `count`.

/// The furthest that a program, or a [`Further::glance`], lets the count advance before the kernel
/// checks it. It is less than the shortest period that perf gives a counter.
pub const SMALL_ADVANCE: u64 = 1 << 30;

/// How far the count may advance by one shortcut, which is about a millisecond. A careful read then
/// holds it against the time that has passed, so this is also the smallest leap that is noticed.
pub const SHORTCUT_REACH: u64 = 1 << 22;

/// What [`Shortcut::Count`] holds while there is no shortcut.
pub const NO_SHORTCUT: u64 = u64::MAX;

/// The words of a shortcut.
#[derive(Clone, Copy)]
pub enum Shortcut {
    /// The value of perf's `count` for which it holds. It is written last and read first.
    Count,
    /// The count minus the hardware's value.
    Base,
    /// The count at which it ends.
    Limit,
    /// Not zero while a read is writing the others, so that one which interrupts it does not.
    Busy,
}

/// One CPU's counter. Every method may be interrupted by perf or by another read.
pub trait Counter {
    /// Names a hardware counter. It is not a plain number, so that no caller can make one up.
    type Index: Copy + PartialEq;

    /// Perf's `count`.
    fn count(&self) -> u64;
    /// Perf's `prev_count`.
    fn prev(&self) -> u64;
    /// Which hardware counter holds cycles that `count` lacks, if any does.
    fn index(&self) -> Option<Self::Index>;
    /// What the hardware calls that counter, which is how a program reads it.
    fn number(&self, index: Self::Index) -> u32;
    /// That counter's value, unless it is not ready for use.
    fn hardware(&self, index: Self::Index) -> Option<u64>;
    /// The bits of the hardware that count. The topmost is set until the counter overflows.
    fn mask(&self) -> u64;
    /// Whether this read could have interrupted an update or a reload.
    fn may_interrupt_perf(&self) -> bool;

    /// The greatest value that any read has returned.
    fn latest(&self) -> u64;
    /// Replaces the latest value, unless it is no longer `old`.
    fn commit(&self, old: u64, new: u64) -> bool;

    /// Commits `now`, unless the latest value is greater. An architecture can do that in fewer
    /// instructions, as it can [`Self::shortcut_holds`].
    fn raise(&self, now: u64) -> bool {
        let latest = self.latest();
        now >= latest && self.commit(latest, now)
    }

    /// Loads a word of the shortcut.
    fn shortcut(&self, word: Shortcut) -> u64;
    /// Stores one.
    fn set_shortcut(&self, word: Shortcut, value: u64);
    /// Says which hardware counter the shortcut is for, while there is none. A clock's counter must also
    /// set the limit of each of its [`Further`] counters to zero.
    fn set_shortcut_index(&self, index: Self::Index);
    /// That counter's value plus the base, in no particular order with the code before it. Before the
    /// first shortcut, it may give anything.
    fn shortcut_sum(&self) -> Option<u64>;

    /// Keeps the hardware from being read until the code before this has finished.
    fn wait_for_earlier_code(&self) {}

    /// Whether perf's `count` is still `count`, and `now` is below the shortcut's limit.
    fn shortcut_holds(&self, count: u64, now: u64) -> bool {
        self.count() == count && now < self.shortcut(Shortcut::Limit)
    }

    /// A clock that runs whether or not the counter does.
    fn ticks(&self) -> u64;
    /// The limit on how fast the count may grow.
    fn pace(&self) -> Pace;
    /// Stores a new [`Pace::origin`].
    fn set_origin(&self, origin: u64);
    /// Says that the hardware leapt or wrapped to the count `to` without perf's knowledge. It must not
    /// be used again until it is restarted. This may raise the latest value, to cover reads that did
    /// not record theirs.
    fn leapt(&self, to: u64);
}

/// A line that a true count stays under, so that a counter reset by firmware or by a hypervisor is
/// told from a long time between reads.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The most cycles that one tick can hold.
    pub slope: u64,
    /// The line's height at tick zero. It is a single word, so a read that interrupts its update
    /// still finds a whole line.
    pub origin: u64,
}

impl Pace {
    /// No CPU is this fast, whatever its frequency was when it was measured.
    const CEILING_KHZ: u64 = 10_000_000;
    /// An emulated one may be, and its speed cannot be measured closely.
    const HEADROOM: u64 = 3;
    /// Covers a clock that ticks coarsely, or is read a little out of order.
    const SLACK: u64 = SHORTCUT_REACH / 4;

    /// The slope for a counter that counted `cycles` in `ticks` of a clock running at `tick_khz`.
    pub fn slope(cycles: u64, ticks: u64, tick_khz: u64) -> u64 {
        let measured = cycles.saturating_mul(Self::HEADROOM).div_ceil(ticks.max(1));
        measured.max(Self::CEILING_KHZ.div_ceil(tick_khz.max(1)))
    }

    /// The origin of the line of this slope through `count` at `ticks`.
    #[inline]
    pub fn origin(slope: u64, count: u64, ticks: u64) -> u64 {
        count.wrapping_sub(ticks.wrapping_mul(slope))
    }

    /// The line's height at `ticks`.
    #[inline]
    pub fn at(self, ticks: u64) -> u64 {
        self.origin.wrapping_add(ticks.wrapping_mul(self.slope))
    }

    #[inline]
    fn allows(self, count: u64, ticks: u64) -> bool {
        let excess = Self::origin(self.slope, count, ticks).wrapping_sub(self.origin);
        (excess as i64) < Self::SLACK as i64
    }
}

/// The [`Counter::mask`] of a counter to which perf gave its longest `period`, if that is of whole
/// bits and longer than [`SMALL_ADVANCE`].
///
/// The period is one bit shorter than what the driver can load. Intel's counters may be wider than
/// that, as the sign bits of a value that was just `loaded` show.
pub fn mask(period: u64, loaded: Option<u64>) -> Option<u64> {
    let whole_bits = |bits: &u64| bits & bits.wrapping_add(1) == 0;
    let signed = loaded.map(|value| value | period).filter(whole_bits);
    (whole_bits(&period) && period > SMALL_ADVANCE).then(|| (period << 1) | 1 | signed.unwrap_or(0))
}

/// The usual read, by the shortcut. `None` means that [`read_carefully`] must decide.
///
/// - Whatever perf did before or during it has changed `count`, but for the first half of an update,
///   which leaves the hardware alone.
/// - A read that interrupts it has a later value, so this one fails to raise the latest.
#[inline(always)]
pub fn read_quickly(counter: &impl Counter) -> Option<u64> {
    let count = counter.shortcut(Shortcut::Count);
    counter.wait_for_earlier_code();
    finish_quickly(counter, count)
}

/// The rest of [`read_quickly`], for a caller that has loaded [`Shortcut::Count`] and waited. If this
/// succeeds, perf has left the counter alone since that load.
#[inline(always)]
pub fn finish_quickly(counter: &impl Counter, count: u64) -> Option<u64> {
    let now = counter.shortcut_sum()?;
    (counter.shortcut_holds(count, now) && counter.raise(now)).then_some(now)
}

/// A counter that is read beside a clock's, on the same PMU.
pub trait Further: Counter {
    /// The usual read, which is by the formula. It gives `None` if the event is off its counter, if perf
    /// has changed `count` or moved this event alone meanwhile, or if the sum has reached the shortcut's
    /// limit. The sum in the middle of a reload is a period ahead, and so always has.
    ///
    /// The event may be a rare one, such as a cache miss, which would go without a shortcut for as long
    /// as it did not happen. A read must cost the same then as at any other time, so this uses none.
    /// For the same reason, `count` need not show that perf has scheduled all pinned events anew. The
    /// clock's does, so the result holds only if a [`finish_quickly`] that began earlier then succeeds.
    /// The clock may have a new shortcut before perf has loaded this counter again, which is why that
    /// takes away the limit.
    ///
    /// The result is never above the true count. It does not become the latest value, so the caller
    /// must keep the greatest itself.
    fn glance(&self) -> Option<u64>;
}

/// The read for when [`Further::glance`] gives up. If the counter is ready for use, it sets the limit for
/// the glances that follow.
#[inline(always)]
pub fn read_further(counter: &impl Further) -> u64 {
    let now = read_carefully(counter);
    let hardware = counter.index().and_then(|index| counter.hardware(index));
    if hardware.is_some() {
        counter.set_shortcut(Shortcut::Limit, now.wrapping_add(SMALL_ADVANCE));
    }
    now
}

/// The read that decides every case. It repeats only when something interrupted it.
#[inline(always)]
pub fn read_carefully(counter: &impl Counter) -> u64 {
    loop {
        let began = counter.ticks();
        let latest = counter.latest();
        let Some(sum) = Sum::of(counter, latest) else {
            continue;
        };
        let (now, pace) = (sum.now, counter.pace());
        let has_leapt = match latest.checked_sub(now) {
            // Outside perf, only a counter that was written or has wrapped falls this far back.
            Some(fall) => {
                fall >= SHORTCUT_REACH && sum.hardware.is_some() && !counter.may_interrupt_perf()
            }
            None => !pace.allows(now, counter.ticks()),
        };
        if has_leapt {
            counter.leapt(now);
            return counter.latest();
        }
        if now <= latest {
            return latest;
        }
        if counter.commit(latest, now) {
            // Inside perf the sum may lag, so neither a line nor a shortcut can be drawn through it.
            if !counter.may_interrupt_perf() {
                counter.set_origin(Pace::origin(pace.slope, now, began));
                sum.leave_shortcut(counter);
            }
            return now;
        }
    }
}

/// The result of the formula, and what went into it.
struct Sum<C: Counter> {
    /// It is never above the true count.
    now: u64,
    count: u64,
    /// The counter that was read, if one was, and its value.
    hardware: Option<(C::Index, u64)>,
}

impl<C: Counter> Sum<C> {
    /// Gives `None` if perf interrupted.
    #[inline(always)]
    fn of(counter: &C, latest: u64) -> Option<Self> {
        let (count, index, prev) = (counter.count(), counter.index(), counter.prev());
        let hardware = index.and_then(|index| Some((index, counter.hardware(index)?)));
        if (counter.prev(), counter.index(), counter.count()) != (prev, index, count) {
            return None;
        }
        // Halfway through a reload, `prev` is new and the hardware still holds its overflowed value.
        // Things look just the same a whole period later, when the next overflow awaits its interrupt.
        // The two can be told apart only if some read in between has raised the latest value.
        let mask = counter.mask();
        let overflowed = |value: u64| value & mask <= mask >> 1;
        let hardware = hardware.filter(|&(_, value)| {
            let in_doubt = overflowed(value) && latest <= count.wrapping_add(value & mask);
            // Once perf has seen the overflow it reloads the counter, and drops the cycles in between.
            !((in_doubt || overflowed(prev)) && counter.may_interrupt_perf())
        });
        let pending = hardware.map_or(0, |(_, value)| value.wrapping_sub(prev) & mask);
        Some(Self {
            now: count.wrapping_add(pending),
            count,
            hardware,
        })
    }

    #[inline(always)]
    fn leave_shortcut(&self, counter: &C) {
        let Some((index, value)) = self.hardware.filter(|_| self.now != self.count) else {
            return;
        };
        if counter.shortcut(Shortcut::Busy) != 0 {
            return;
        }
        counter.set_shortcut(Shortcut::Busy, 1);
        counter.set_shortcut(Shortcut::Count, NO_SHORTCUT);
        counter.set_shortcut_index(index);
        counter.set_shortcut(Shortcut::Base, self.now.wrapping_sub(value));
        counter.set_shortcut(Shortcut::Limit, self.now.wrapping_add(SHORTCUT_REACH));
        counter.set_shortcut(Shortcut::Count, self.count);
        counter.set_shortcut(Shortcut::Busy, 0);
    }
}

/// The count by the formula alone, for a caller that has not interrupted perf. The result is not
/// compared with the latest value, and does not replace it.
pub fn peek(counter: &impl Counter) -> u64 {
    loop {
        if let Some(sum) = Sum::of(counter, u64::MAX) {
            return sum.now;
        }
    }
}
