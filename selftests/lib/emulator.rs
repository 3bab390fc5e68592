// SPDX-License-Identifier: GPL-2.0

//! What QEMU offers beyond hardware: the PMU of scripts/qemu-pmu.patch, and `-icount`.

pub use crate::msr::{has_pmu, true_count, Msrs};

use crate::{clock::nanoseconds, cpu, module::TestModule, undo, wait};
use anyhow::Result;
use std::arch::asm;

const RATE_MSR: u64 = 0x4000_00f0;
const NOISE_MSR: u64 = 0x4000_00f1;

/// Sets an emulated x86 CPU's speed until the test ends, and leaves any other CPU alone. The module
/// measures the speed as it loads, so raise it before that.
pub fn set_mhz(cpu: usize, mhz: u64) -> Result<()> {
    if !has_pmu() {
        return Ok(());
    }
    let msrs = Msrs::open(cpu)?;
    undo::record(&format!("msr {cpu}:{RATE_MSR} {}", msrs.read(RATE_MSR)?))?;
    msrs.write(RATE_MSR, mhz)
}

pub fn set_all_mhz(mhz: u64) -> Result<()> {
    cpu::online()
        .into_iter()
        .try_for_each(|cpu| set_mhz(cpu, mhz))
}

/// As [`set_mhz`], for a CPU whose speed will be restored anyway.
pub fn restore_mhz(cpu: usize, mhz: u64) -> Result<()> {
    Msrs::open(cpu)?.write(RATE_MSR, mhz)
}

/// Has each stamp on this CPU cost up to `cycles` more, at random, while `action` runs.
pub fn with_noise<T>(cycles: u64, action: impl FnOnce() -> Result<T>) -> Result<T> {
    if !has_pmu() {
        let _noise = TestModule::load("noise", &format!("instructions={cycles}"))?;
        return action();
    }
    let msrs = Msrs::open(cpu::current()?)?;
    msrs.write(NOISE_MSR, cycles)?;
    let result = action();
    msrs.write(NOISE_MSR, 0).and(result)
}

/// Runs a loop of `$nops` + 2 instructions, and tells whether each took a nanosecond.
macro_rules! nanosecond_each {
    ($nops:literal) => {
        (0..20).any(|_| {
            const TURNS: u64 = 50_000;
            // Let whatever else is runnable go first.
            wait::sleep(wait::ms(1));
            let start = nanoseconds();
            // SAFETY: the loop changes only its own register and the flags.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!("2:", ".rept {n}", "nop", ".endr", "dec {i}", "jnz 2b",
                     n = const $nops, i = inout(reg) TURNS => _);
                #[cfg(target_arch = "aarch64")]
                asm!("2:", ".rept {n}", "nop", ".endr", "subs {i}, {i}, 1", "b.ne 2b",
                     n = const $nops, i = inout(reg) TURNS => _);
            }
            let expected = TURNS * ($nops + 2);
            (nanoseconds() - start).abs_diff(expected) < expected / 100
        })
    };
}

/// Whether a nanosecond is an instruction, as under `-icount shift=0`.
pub fn counts_instructions() -> bool {
    nanosecond_each!(3) && nanosecond_each!(14)
}
