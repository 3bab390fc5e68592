// SPDX-License-Identifier: GPL-2.0

//! The read path of `kvm_host`.
//!
//! ```text
//!             a read finds no time, or one that is behind         it has every CPU's latest stamp
//! Following ----------------------------------------------> Leaving -----------------------> Holding
//!     ^                                                                                         |
//!     +------------------ the poller sees every CPU's slot right again -------------------------+
//! ```
//!
//! While following, a CPU checks its slot once after each change, and then trusts it. Otherwise no
//! CPU trusts its slot, and every read goes through one [`Holdover`], which orders them all.

use super::raw::{self, ReadOnly, READERS};
use crate::pmuclock_core::holdover::Holdover;
use crate::pmuclock_core::line::Line;
use crate::pmuclock_core::page::{self, Refusal, Slot};
use crate::sys::cpu::{self, per_cpu, CpuId, PreemptOff};
use crate::sys::time;
use crate::sys::trace_clock::TraceClock;
use core::sync::atomic::{
    AtomicU64, AtomicU8, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};

/// The ring buffer keeps no more of a stamp.
const STAMP_BITS: u32 = 59;
/// Where the host scales the counter, the times of two vCPUs differ by a nanosecond or two from
/// rounding. A time that is behind by no more than this is no reason to stop following.
const ROUNDING_NS: u64 = 16;

const FOLLOWING: u8 = 0;
const LEAVING: u8 = 1;
const HOLDING: u8 = 2;

static MODE: AtomicU8 = AtomicU8::new(HOLDING);
static EPOCH: AtomicU64 = AtomicU64::new(0);
static HOLDOVER: Holdover = Holdover::new();

per_cpu! {
    /// Where this CPU last found its slot.
    static HINT: AtomicUsize = AtomicUsize::new(0);
}

/// The index of the slot for the vCPU `id`.
#[inline(always)]
pub(super) fn find(slots: &[ReadOnly], cpu: CpuId, id: u64) -> Option<usize> {
    let hint = HINT.on(cpu);
    let index = hint.load(Relaxed);
    if matches!(slots.get(index), Some(slot) if page::belongs_to(slot, id)) {
        return Some(index);
    }
    let index = slots.iter().position(|slot| page::belongs_to(slot, id))?;
    hint.store(index, Relaxed);
    Some(index)
}

/// The time at `counter`. A line that starts in the future, or gives too large a time, is damaged.
#[inline(always)]
pub(super) fn time_by(line: &Line, counter: u64) -> Result<u64, Refusal> {
    let ns = line.at(counter);
    let begins_in_the_past = counter.wrapping_sub(line.counter) as i64 >= 0;
    if !begins_in_the_past || (ns | line.ns) >> STAMP_BITS != 0 {
        return Err(Refusal::Damaged);
    }
    Ok(ns)
}

/// This CPU's slot, checked, and the time by it.
pub(super) struct Sample {
    index: usize,
    pub(super) slot: Slot,
    counter: u64,
    pub(super) ns: u64,
}

#[inline(always)]
pub(super) fn sample(here: &PreemptOff) -> Result<Sample, Refusal> {
    let (slots, id) = (raw::slots(here), cpu::hardware_id(here));
    let index = find(slots, here.cpu(), id).ok_or(Refusal::NoSlot)?;
    let block = slots.get(index).ok_or(Refusal::NoSlot)?;
    let (slot, counter) = page::read_slot(block, time::tick_khz(), time::ordered_ticks)?;
    let ns = time_by(&slot.line?, counter)?;
    if slot.id != id {
        return Err(Refusal::Damaged);
    }
    Ok(Sample {
        index,
        slot,
        counter,
        ns,
    })
}

#[inline(always)]
fn sample_in_epoch(here: &PreemptOff) -> Option<Sample> {
    let sample = sample(here).ok()?;
    (sample.slot.epoch == epoch()).then_some(sample)
}

/// Raises the holdover's floor to every CPU's latest stamp, which it has not seen while following.
#[inline(always)]
fn gather_stamps() {
    let latest = CpuId::all().map(|cpu| READERS.on(cpu).latest());
    HOLDOVER.raise_floor(latest.max().unwrap_or(0));
}

/// The host's time, if this CPU's slot gives it and it is not behind any stamp.
#[inline(always)]
fn follow(here: &PreemptOff) -> Option<u64> {
    gather_stamps();
    let floor = HOLDOVER.floor();
    let sample = sample_in_epoch(here).filter(|s| s.ns.saturating_add(ROUNDING_NS) >= floor)?;
    if sample.ns < floor {
        return Some(floor);
    }
    if let Some(line) = sample.slot.line.ok()?.expanded(sample.counter) {
        READERS
            .here(here)
            .trust(here, sample.index, sample.slot.sequence, line);
    }
    // If `leave` runs meanwhile, either this load sees it, or it undoes the trust given above.
    if MODE.load(SeqCst) != FOLLOWING {
        raw::distrust(here.cpu(), here);
        return None;
    }
    Some(HOLDOVER.stamp(floor, Some(sample.ns), time::mono_raw()))
}

/// Stops following. Any number of CPUs may be in here at once, and none waits for another.
#[inline(always)]
pub(super) fn leave(here: &PreemptOff) {
    let _ = MODE.compare_exchange(FOLLOWING, LEAVING, SeqCst, SeqCst);
    if MODE.load(SeqCst) == LEAVING {
        CpuId::all().for_each(|cpu| raw::distrust(cpu, here));
        gather_stamps();
        let _ = MODE.compare_exchange(LEAVING, HOLDING, SeqCst, SeqCst);
    }
}

#[inline(always)]
fn hold(here: &PreemptOff) -> u64 {
    leave(here);
    let floor = HOLDOVER.floor();
    let host = sample_in_epoch(here).map(|sample| sample.ns);
    HOLDOVER.stamp(floor, host, time::mono_raw())
}

pub(crate) struct KvmHost;

impl TraceClock for KvmHost {
    #[inline(always)]
    fn read_quickly(here: &PreemptOff) -> Option<u64> {
        let reader = READERS.here(here);
        reader.read_trusted(here).filter(|&now| reader.raise(now))
    }

    #[cold]
    #[inline(never)]
    fn read_carefully(here: &PreemptOff) -> u64 {
        let followed = is_following().then(|| follow(here)).flatten();
        let now = followed.unwrap_or_else(|| hold(here));
        let reader = READERS.here(here);
        loop {
            let latest = reader.latest();
            if now <= latest {
                return latest;
            }
            if reader.commit(latest, now) {
                return now;
            }
        }
    }
}

#[inline(always)]
pub(crate) fn is_following() -> bool {
    MODE.load(SeqCst) == FOLLOWING
}

/// Lets programs read the clock on this CPU, if it has just been read here by a trusted slot.
pub(crate) fn share_line(here: &PreemptOff) -> bool {
    sample_in_epoch(here).is_some_and(|Sample { index, slot, .. }| {
        (slot.line).is_ok_and(|line| raw::share_line(here, index, slot.sequence, &line))
    })
}

/// Whether the host's time has caught up with the clock.
pub(super) fn has_caught_up(here: &PreemptOff) -> bool {
    sample_in_epoch(here).is_some_and(|sample| HOLDOVER.has_met(sample.ns))
}

/// Follows the host again, if its time has caught up. Every online CPU's slot must be right.
pub(super) fn rejoin(here: &PreemptOff) {
    KvmHost::read_carefully(here);
    if has_caught_up(here) {
        let _ = MODE.compare_exchange(HOLDING, FOLLOWING, SeqCst, SeqCst);
    }
}

/// The timeline that the clock is on, or zero before the first.
#[inline(always)]
pub(crate) fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

/// Moves the clock to another timeline. Nothing may be reading it.
pub(super) fn adopt(epoch: u64) {
    PreemptOff::with(leave);
    CpuId::all().for_each(|cpu| READERS.on(cpu).forget_stamps());
    HOLDOVER.reset();
    EPOCH.store(epoch, Relaxed);
}
