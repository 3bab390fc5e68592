// SPDX-License-Identifier: GPL-2.0

//! Sync records, which pair a CPU's count with the time. Documentation/sync-records.md specifies them.

mod raw;

pub(crate) use raw::is_enabled;

use crate::clocks::Hooks;
use crate::guest::{self, KvmHost};
use crate::pmu::{self, order::Steps, Kind, Local, Which};
use crate::pmuclock_core::order::Cpu as _;
use crate::sys::cpu::{per_cpu, Area, CpuId, PreemptOff};
use crate::sys::time;
use crate::sys::trace_clock::TraceClock as _;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use kernel::prelude::*;

const FORMAT: u8 = 1;
const COUNTING: u16 = 1 << 0;
const SYNCHRONISED: u16 = 1 << 1;
const COUNTING_INSTRUCTIONS: u16 = 1 << 2;

pub(crate) const NO_STEPS: Steps = [0; Kind::ALL.len()];

#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Requested = 0,
    Tick = 1,
    Switch = 2,
    IdleBegins = 3,
    IdleEnds = 4,
}

per_cpu! {
    static SEQUENCE: AtomicU32 = AtomicU32::new(0);
}

/// Makes a record if anything wants one. Interrupts are off at every call.
#[inline(always)]
pub(crate) fn record(here: &PreemptOff, reason: Reason, steps: Steps) {
    if is_enabled() {
        emit(here, reason, steps);
    }
}

#[cold]
#[inline(never)]
fn emit(here: &PreemptOff, reason: Reason, steps: Steps) {
    let mono = time::mono();
    let raw = pmu::read_carefully(here, Which::Clock(Kind::Cycles));
    let (local, cycles) = Local::with_cpu(Area::new(here), Kind::Cycles);
    let (instruction_counter, instructions) = Local::with_cpu(Area::new(here), Kind::Instructions);
    let mut record = raw::Record {
        format: FORMAT,
        reason: reason as u8,
        flags: if local.is_counting() { COUNTING } else { 0 },
        seq: SEQUENCE.here(here).fetch_add(1, Relaxed),
        raw,
        offset: cycles.offset().get(),
        step: steps[Kind::Cycles as usize],
        mono,
        span: 0,
        mono_raw: time::mono_raw(),
        kvm_host: 0,
        counter: time::ticks(),
        instructions_raw: instructions.latest(),
        instructions_offset: instructions.offset().get(),
        instructions_step: steps[Kind::Instructions as usize],
    };
    if instruction_counter.is_counting() {
        record.instructions_raw = pmu::read_carefully(here, Which::Clock(Kind::Instructions));
        record.flags |= COUNTING_INSTRUCTIONS;
    }
    if guest::is_offered() {
        record.kvm_host = KvmHost::read(here);
        if guest::is_following() {
            record.flags |= SYNCHRONISED;
        }
    }
    record.span = time::mono().saturating_sub(mono);
    raw::emit(&record);
}

/// A write to `/proc/pmuclock/sync`, with which a recording gets a record of every CPU at once.
pub(crate) fn request<H: Hooks>() -> Result {
    H::update()?;
    for cpu in CpuId::all() {
        // An offline CPU takes no stamps.
        let _ = cpu.run(|here| record(here, Reason::Requested, NO_STEPS));
    }
    Ok(())
}
