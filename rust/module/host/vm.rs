// SPDX-License-Identifier: GPL-2.0

//! One VM's page, and the writing of its slots.

use super::raw::{file::Shared, kvm::Vcpu};
use super::timeline::TIMELINE;
use crate::pmuclock_core::page::{self, Refusal, Slot};
use crate::sys::{random, rcu_table::Keyed};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use kernel::prelude::*;

/// The values from which a slot was last computed. The page itself is never read back. Only the
/// thread that runs the slot's vCPU touches these.
#[derive(Default)]
struct Written {
    generation: AtomicU64,
    offset: AtomicU64,
    ratio: AtomicU64,
    writes: AtomicU64,
}

/// [`Vm::owner`] before any vCPU has run.
const NOBODY: usize = 0;
/// [`Vm::owner`] once the process has run a second VM. We cannot tell which of the two has the
/// page, so both are refused.
const CONTESTED: usize = 1;

pub(super) struct Vm {
    shared: Shared,
    epoch: u64,
    owner: AtomicUsize,
    /// One for each slot.
    written: KVVec<Written>,
}

impl Keyed for Vm {
    /// The address space that maps the page.
    #[inline(always)]
    fn key(&self) -> usize {
        self.shared.mm()
    }
}

impl Vm {
    pub(super) fn new(shared: Shared, epoch: u64) -> Result<Self> {
        let slots = shared.blocks().len().saturating_sub(1);
        let mut written = KVVec::with_capacity(slots, GFP_KERNEL)?;
        // A guest trusts a line for as long as its count stays, even if another page takes this one's place.
        let first = random::u64() >> 2;
        for _ in 0..slots {
            let writes = AtomicU64::new(first);
            written.push(
                Written {
                    writes,
                    ..Written::default()
                },
                GFP_KERNEL,
            )?;
        }
        page::write_header(shared.blocks());
        Ok(Self {
            shared,
            epoch,
            owner: AtomicUsize::new(NOBODY),
            written,
        })
    }

    /// Tells whether a vCPU's slot is out of date. One that the page is too short for never is.
    #[inline(always)]
    pub(super) fn is_stale(&self, vcpu: &Vcpu) -> bool {
        self.written.get(vcpu.index).is_some_and(|written| {
            written.generation.load(Relaxed) != TIMELINE.generation()
                || written.offset.load(Relaxed) != vcpu.offset
                || written.ratio.load(Relaxed) != vcpu.ratio
                || self.owner.load(Relaxed) != vcpu.vm
        })
    }

    /// Rewrites a vCPU's slot, if it is out of date.
    pub(super) fn update(&self, vcpu: &Vcpu, is_trapped: bool) {
        let Some(written) = self.written.get(vcpu.index).filter(|_| self.is_stale(vcpu)) else {
            return;
        };
        let claim = self
            .owner
            .compare_exchange(NOBODY, vcpu.vm, Relaxed, Relaxed);
        let owned = claim.is_ok() || claim == Err(vcpu.vm);
        if !owned {
            self.owner.store(CONTESTED, Relaxed);
        }

        let (generation, line) = TIMELINE.get();
        let line = line.ok_or(Refusal::HostClocksource).and_then(|line| {
            let line = line.for_guest(&vcpu.scaling());
            line.filter(|_| owned && vcpu.is_transparent())
                .ok_or(Refusal::UnsupportedGuest)
        });
        let writes = written.writes.fetch_add(1, Relaxed);
        let slot = Slot {
            sequence: writes.wrapping_add(1).wrapping_mul(2),
            id: vcpu.id(),
            epoch: self.epoch,
            line,
        };
        if let Some(header) = self.shared.blocks().first().filter(|_| is_trapped) {
            page::say_counter_is_trapped(header);
        }
        if let Some(block) = self.shared.blocks().get(vcpu.index.wrapping_add(1)) {
            page::write_slot(block, &slot);
        }
        written.generation.store(generation, Relaxed);
        written.offset.store(vcpu.offset, Relaxed);
        written.ratio.store(vcpu.ratio, Relaxed);
    }
}
