// SPDX-License-Identifier: GPL-2.0

//! Sync records, which pair a CPU's count with the time.

use super::cycles::Raw;
use super::kvm_host::{self, KvmHost};
use super::ordering::Ordering;
use crate::pmuclock_core::counter::Counter as _;
use crate::pmuclock_core::order::Cpu as _;
use crate::sys::cpu::{per_cpu, CpuId, Pinned};
use crate::sys::pmu::Local;
use crate::sys::procfs::Trigger;
use crate::sys::source::Source as _;
use crate::sys::sync_event::{self, Record};
use crate::sys::time;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use kernel::prelude::*;

const FORMAT: u8 = 1;
const COUNTING: u16 = 1 << 0;
const SYNCHRONISED: u16 = 1 << 1;

#[derive(Clone, Copy)]
pub(super) enum Reason {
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
pub(super) fn record(here: &Pinned, reason: Reason, step: u64) {
    if sync_event::is_enabled() {
        emit(here, reason, step);
    }
}

#[cold]
#[inline(never)]
fn emit(here: &Pinned, reason: Reason, step: u64) {
    let mono = time::mono();
    let raw = Raw::read_carefully(here);
    let local = Local::new(here);
    let mut record = Record {
        format: FORMAT,
        reason: reason as u8,
        flags: if local.index().is_some() { COUNTING } else { 0 },
        seq: SEQUENCE.here(here).fetch_add(1, Relaxed),
        raw,
        offset: local.cpu().offset().get(),
        step,
        mono,
        span: 0,
        mono_raw: time::mono_raw(),
        kvm_host: 0,
        counter: time::ticks(),
    };
    if kvm_host::is_offered() {
        record.kvm_host = KvmHost::read(here);
        if kvm_host::is_following() {
            record.flags |= SYNCHRONISED;
        }
    }
    record.span = time::mono().saturating_sub(mono);
    sync_event::emit(&record);
}

/// `/proc/pmuclock/sync`, with which a recording gets its first and last record of every CPU.
pub(crate) struct Request;

impl Trigger for Request {
    fn pull() -> Result {
        Ordering::follow_users()?;
        for cpu in CpuId::all() {
            // An offline CPU takes no stamps.
            let _ = cpu.run(|here| record(here, Reason::Requested, 0));
        }
        Ok(())
    }
}
