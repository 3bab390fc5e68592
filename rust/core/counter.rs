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

/// The furthest that the count may advance between two reads before the second checks it carefully.
/// It is less than the shortest period that perf gives a counter.
pub const SMALL_ADVANCE: u64 = 1 << 30;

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
    /// As [`Self::hardware`], but free to give up on a counter that takes longer to read.
    fn hardware_quickly(&self, index: Self::Index) -> Option<u64> {
        self.hardware(index)
    }
    /// The bits of the hardware that count. The topmost is set until the counter overflows.
    fn mask(&self) -> u64;
    /// Whether this read could have interrupted an update or a reload.
    fn may_interrupt_perf(&self) -> bool;

    /// The greatest value that any read has returned.
    fn latest(&self) -> u64;
    /// Replaces the latest value, unless it is no longer `old`.
    fn commit(&self, old: u64, new: u64) -> bool;

    /// Commits `now` if it is less than [`SMALL_ADVANCE`] past the latest value. An architecture
    /// can do that in fewer instructions.
    fn advance(&self, now: u64) -> bool {
        let latest = self.latest();
        now.wrapping_sub(latest) < SMALL_ADVANCE && self.commit(latest, now)
    }

    /// A clock that runs whether or not the counter does.
    fn ticks(&self) -> u64;
    /// The limit on how fast the count may grow.
    fn pace(&self) -> Pace;
    /// Stores a new [`Pace::origin`].
    fn set_origin(&self, origin: u64);
    /// Says that the hardware leapt or wrapped without perf's knowledge. It must not be read again until
    /// it is restarted. This may raise the latest value, to cover reads that did not record theirs.
    fn leapt(&self);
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
    /// Leaves room for a CPU that was measured at its lowest frequency.
    const HEADROOM: u64 = 16;

    /// The slope for a counter that counted `cycles` in `ticks` of a clock running at `tick_khz`.
    /// It allows for 1 GHz at least, before the headroom.
    pub fn slope(cycles: u64, ticks: u64, tick_khz: u64) -> u64 {
        let measured = cycles.saturating_mul(Self::HEADROOM).div_ceil(ticks.max(1));
        measured.max((Self::HEADROOM * 1_000_000).div_ceil(tick_khz.max(1)))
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
        (excess as i64) < SMALL_ADVANCE as i64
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

/// The usual read. `None` means that [`read_carefully`] must decide.
///
/// - An update, reload or move that interrupts it changes `count`, since the interrupt's own entry
///   takes cycles and instructions.
/// - If it interrupts an update or a reload, the sum is behind the latest value or a period ahead,
///   and one unsigned comparison rejects both.
/// - A read that interrupts it fails the commit.
#[inline(always)]
pub fn read_quickly(counter: &impl Counter) -> Option<u64> {
    let (count, _, now) = sum_quickly(counter)?;
    (counter.count() == count && counter.advance(now)).then_some(now)
}

/// A quicker read, for a caller that keeps the greatest of its results itself. The result does not
/// become the latest value, so one that interrupts perf may be less than an earlier one. It is never
/// above the true count.
///
/// The event may be a rare one, such as a cache miss, which an interrupt need not cause. A move to
/// another counter can then leave `count` as it was, so the index is looked at again too.
#[inline(always)]
pub fn glance(counter: &impl Counter) -> Option<u64> {
    let (count, index, now) = sum_quickly(counter)?;
    let is_same = counter.index() == Some(index) && counter.count() == count;
    (is_same && now.wrapping_sub(counter.latest()) < SMALL_ADVANCE).then_some(now)
}

/// Gives perf's `count`, the hardware counter that was read, and the sum.
#[inline(always)]
fn sum_quickly<C: Counter>(counter: &C) -> Option<(u64, C::Index, u64)> {
    let (count, index) = (counter.count(), counter.index()?);
    let hardware = counter.hardware_quickly(index)?;
    let now = count.wrapping_add(hardware.wrapping_sub(counter.prev()) & counter.mask());
    Some((count, index, now))
}

/// The read that decides every case. It repeats only when something interrupted it.
#[inline(always)]
pub fn read_carefully(counter: &impl Counter) -> u64 {
    loop {
        let began = counter.ticks();
        let latest = counter.latest();
        let Some((now, running)) = sum(counter, latest) else {
            continue;
        };
        if now <= latest {
            // Outside perf, only a counter that wrapped with no interrupt falls this far back.
            if running && latest.wrapping_sub(now) >= SMALL_ADVANCE && !counter.may_interrupt_perf()
            {
                counter.leapt();
                return counter.latest();
            }
            return latest;
        }
        let pace = counter.pace();
        if now.wrapping_sub(latest) >= SMALL_ADVANCE && !pace.allows(now, counter.ticks()) {
            counter.leapt();
            return counter.latest();
        }
        if counter.commit(latest, now) {
            // Inside perf the sum may lag, and a line drawn through it would be too low.
            if !counter.may_interrupt_perf() {
                counter.set_origin(Pace::origin(pace.slope, now, began));
            }
            return now;
        }
    }
}

/// A count that is never above the true one, and whether the hardware went into it. `None` if perf
/// interrupted.
#[inline(always)]
fn sum(counter: &impl Counter, latest: u64) -> Option<(u64, bool)> {
    let (count, index, prev) = (counter.count(), counter.index(), counter.prev());
    let hardware = index.and_then(|index| counter.hardware(index));
    if (counter.prev(), counter.index(), counter.count()) != (prev, index, count) {
        return None;
    }
    let Some(hardware) = hardware else {
        return Some((count, false));
    };

    // Halfway through a reload, `prev` is new and the hardware still holds its overflowed value.
    // Things look just the same a whole period later, when the next overflow awaits its interrupt.
    // The two can be told apart only if some read in between has raised the latest value.
    let mask = counter.mask();
    let overflowed = |value: u64| value & mask <= mask >> 1;
    let in_doubt = overflowed(hardware) && latest <= count.wrapping_add(hardware & mask);
    // Once perf has seen the overflow it reloads the counter, and drops the cycles in between.
    if (in_doubt || overflowed(prev)) && counter.may_interrupt_perf() {
        return Some((count, false));
    }
    Some((count.wrapping_add(hardware.wrapping_sub(prev) & mask), true))
}

/// The count by the formula alone, for a caller that has not interrupted perf. The result is not
/// compared with the latest value, and does not replace it.
pub fn peek(counter: &impl Counter) -> u64 {
    loop {
        if let Some((count, _)) = sum(counter, u64::MAX) {
            return count;
        }
    }
}
