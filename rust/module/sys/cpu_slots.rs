// SPDX-License-Identifier: GPL-2.0

//! A slot for each CPU, in memory that exists only while programs may map it.

use super::cpu::{CpuId, PreemptOff};
use super::rcu::{self, RcuCell};
use super::vmalloc::{Atomics, UserMemory};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::Arc;

/// The memory has a header of the size of a slot, and then the slots by CPU number.
pub(crate) struct CpuSlots<S>(RcuCell<Arc<UserMemory>>, PhantomData<S>);

impl<S: Atomics> CpuSlots<S> {
    pub(crate) const fn new() -> Self {
        Self(RcuCell::new(), PhantomData)
    }

    /// A CPU's slot, while the memory exists.
    #[inline(always)]
    pub(crate) fn on<'a>(&'a self, cpu: CpuId, here: &'a PreemptOff) -> Option<&'a S> {
        self.0.get(here)?.as_slice().get(1 + cpu.number() as usize)
    }

    /// The same for the running CPU.
    #[inline(always)]
    pub(crate) fn here<'a>(&'a self, here: &'a PreemptOff) -> Option<&'a S> {
        self.on(here.cpu(), here)
    }

    #[inline(always)]
    pub(crate) fn exists(&self) -> bool {
        !self.0.is_empty()
    }

    /// Makes the memory, with zeroes in its slots. `header` is told how many there are.
    pub(crate) fn allocate(&'static self, header: fn(u32) -> [u64; 4]) -> Result<Allocation> {
        const { assert!(size_of::<S>() >= size_of::<[u64; 4]>()) };
        let slots = kernel::cpu::nr_cpu_ids();
        let memory = UserMemory::zeroed((slots as usize + 1) * size_of::<S>())?;
        for (word, value) in memory.as_slice::<AtomicU64>().iter().zip(header(slots)) {
            word.store(value, Relaxed);
        }
        let memory = Arc::new(memory, GFP_KERNEL)?;
        let shared = KBox::new(memory.clone(), GFP_KERNEL)?;
        self.0.fill(shared).map_err(|_| EBUSY)?;
        Ok(Allocation(memory, &self.0))
    }
}

/// Its [`CpuSlots`] exist until it is dropped.
pub(crate) struct Allocation(Arc<UserMemory>, &'static RcuCell<Arc<UserMemory>>);

impl Allocation {
    pub(crate) fn memory(&self) -> Arc<UserMemory> {
        self.0.clone()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _old = self.1.take();
        rcu::synchronize_idle();
    }
}
