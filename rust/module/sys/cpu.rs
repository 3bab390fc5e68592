// SPDX-License-Identifier: GPL-2.0

//! CPUs, per-CPU variables, and staying on one CPU.

use super::{arch, bindings};
use core::marker::PhantomData;
use core::ptr;
use kernel::error::to_result;
use kernel::prelude::*;

pub(crate) use super::arch::full_barrier;

/// A possible CPU.
///
/// # Invariants
///
/// The number is in `cpu_possible_mask`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CpuId(u32);

impl CpuId {
    /// # Safety
    ///
    /// `number` must be that of a possible CPU.
    #[inline(always)]
    pub(crate) unsafe fn new(number: u32) -> Self {
        Self(number)
    }

    /// Every possible CPU, in order.
    #[inline(always)]
    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        (0..kernel::cpu::nr_cpu_ids())
            // SAFETY: The number is below `nr_cpu_ids`.
            .filter(|&number| unsafe { bindings::pmuclock_cpu_possible(number) })
            .map(Self)
    }

    /// Every CPU that is online at the moment when the iterator reaches it.
    pub(crate) fn online() -> impl Iterator<Item = Self> {
        Self::all().filter(|cpu| cpu.is_online())
    }

    pub(crate) fn is_online(self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::pmuclock_cpu_online(self.0) }
    }

    pub(crate) fn number(self) -> u32 {
        self.0
    }

    /// Runs `f` on this CPU with interrupts off, and waits. Fails if the CPU is offline.
    /// The caller must have interrupts on.
    pub(crate) fn run<R: Send, F: FnOnce(&PreemptOff) -> R + Send>(self, f: F) -> Result<R> {
        struct Call<F, R>(Option<F>, Option<R>);

        unsafe extern "C" fn call<R, F: FnOnce(&PreemptOff) -> R>(info: *mut c_void) {
            // SAFETY: `info` is the `Call` below, whose owner waits. Interrupts are off.
            let (call, pinned) = unsafe { (&mut *info.cast::<Call<F, R>>(), PreemptOff::new()) };
            call.1 = call.0.take().map(|f| f(&pinned));
        }

        let mut info = Call::<F, R>(Some(f), None);
        #[allow(clippy::useless_conversion, reason = "older kernels take an int")]
        // SAFETY: `info` outlives the call, which waits.
        to_result(unsafe {
            bindings::smp_call_function_single(
                self.0 as c_int,
                Some(call::<R, F>),
                (&raw mut info).cast(),
                true.into(),
            )
        })?;
        info.1.ok_or(ENXIO)
    }
}

/// Proof that preemption is off: the code that holds it stays on its CPU, and only interrupts come
/// between its steps.
///
/// # Invariants
///
/// Preemption is off for as long as it exists, which also holds off RCU. The exception is
/// the idle loop of older kernels: see [`super::rcu::synchronize_idle`].
pub(crate) struct PreemptOff(PhantomData<*mut ()>);

impl PreemptOff {
    /// # Safety
    ///
    /// Preemption must stay off for as long as the value exists.
    #[inline(always)]
    pub(crate) unsafe fn new() -> Self {
        Self(PhantomData)
    }

    /// The CPU that the code is on.
    #[inline(always)]
    pub(crate) fn cpu(&self) -> CpuId {
        // SAFETY: It has no preconditions.
        CpuId(unsafe { bindings::pmuclock_raw_smp_processor_id() })
    }

    /// Runs `f` with preemption off. The tracer sees none of this. As in any atomic context, `f` must
    /// not sleep, which only `CONFIG_DEBUG_ATOMIC_SLEEP` checks.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: The call is balanced below.
        unsafe { bindings::pmuclock_preempt_disable() };
        // INVARIANT: The value is gone before preemption returns.
        let result = f(&Self(PhantomData));
        // SAFETY: It balances the call above.
        unsafe { bindings::pmuclock_preempt_enable() };
        result
    }

    /// Runs `f` with interrupts off too. The tracer may see that, so it is not for clock reads.
    pub(crate) fn with_irqs_off<R>(f: impl FnOnce(&Self) -> R) -> R {
        Self::with(|here| {
            // SAFETY: The call is balanced below.
            let flags = unsafe { bindings::pmuclock_local_irq_save() };
            let result = f(here);
            // SAFETY: It balances the call above.
            unsafe { bindings::pmuclock_local_irq_restore(flags) };
            result
        })
    }
}

/// The running CPU's per-CPU variables, for code that uses several and need only find them once.
///
/// # Invariants
///
/// The number is the running CPU's per-CPU offset.
#[derive(Clone, Copy)]
pub(crate) struct Area<'a>(usize, PhantomData<&'a PreemptOff>);

impl<'a> Area<'a> {
    #[inline(always)]
    pub(crate) fn new(_: &'a PreemptOff) -> Self {
        Self(arch::cpu_offset(), PhantomData)
    }
}

/// What the hardware calls this CPU, which is also what its hypervisor calls it.
#[inline(always)]
pub(crate) fn hardware_id(_: &PreemptOff) -> u64 {
    arch::hardware_id()
}

/// A variable with a copy for each possible CPU; see [`per_cpu`].
///
/// # Invariants
///
/// The pointer is to a `T` in the module's per-CPU section.
pub(crate) struct PerCpu<T>(*const T);

impl<T: Sync> PerCpu<T> {
    /// # Safety
    ///
    /// `symbol` must point to a `T` in the module's per-CPU section.
    pub(crate) const unsafe fn new(symbol: *const T) -> Self {
        Self(symbol)
    }

    /// This CPU's copy.
    #[inline(always)]
    pub(crate) fn here<'a>(&self, here: &'a PreemptOff) -> &'a T {
        self.within(Area::new(here))
    }

    /// The same, where this CPU's variables have been found already.
    #[inline(always)]
    pub(crate) fn within<'a>(&self, area: Area<'a>) -> &'a T {
        // SAFETY: By the area's invariant.
        unsafe { self.at(area.0) }
    }

    /// Any CPU's copy.
    #[inline(always)]
    pub(crate) fn on(&self, cpu: CpuId) -> &'static T {
        let offsets = (&raw const bindings::__per_cpu_offset).cast::<usize>();
        // SAFETY: The array has an entry, constant since boot, for every possible CPU.
        unsafe { self.at(*offsets.add(cpu.0 as usize)) }
    }

    /// # Safety
    ///
    /// `offset` must be a possible CPU's.
    #[inline(always)]
    unsafe fn at<'a>(&self, offset: usize) -> &'a T {
        let copy = ptr::with_exposed_provenance::<T>(self.0.addr().wrapping_add(offset));
        // SAFETY: The loader copied the section for every possible CPU, and frees the copies with
        // the module's code. `T` is `Sync`.
        unsafe { &*copy }
    }
}

/// Defines a [`PerCpu`] variable. Its initial value must hold no address, because older kernels do
/// not relocate that section and would leave zero there. Store addresses as the module loads.
macro_rules! per_cpu {
    ($(#[$doc:meta])* $vis:vis static $name:ident: $type:ty = $value:expr;) => {
        $(#[$doc])*
        #[allow(unsafe_code)]
        $vis const $name: $crate::sys::cpu::PerCpu<$type> = {
            #[link_section = ".data..percpu"]
            static mut SYMBOL: $type = $value;
            // SAFETY: The attribute above puts it in that section.
            unsafe { $crate::sys::cpu::PerCpu::new(&raw const SYMBOL) }
        };
    };
}
pub(crate) use per_cpu;
