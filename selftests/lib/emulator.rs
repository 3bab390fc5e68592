// SPDX-License-Identifier: GPL-2.0

//! What QEMU offers beyond hardware: the PMU of scripts/qemu-pmu.patch, and `-icount`.

use crate::{clock::nanoseconds, cpu, file, module::TestModule, process, undo, wait};
use anyhow::{Context, Result};
use std::{arch::asm, fs::File, os::unix::fs::FileExt, process::Command};

const RATE_MSR: u64 = 0x4000_00f0;
const NOISE_MSR: u64 = 0x4000_00f1;

/// Every cycle of this CPU since power-on, if it has the emulated x86 PMU.
#[cfg(target_arch = "x86_64")]
pub fn true_count() -> Option<u64> {
    let (low, signature, high): (u32, u32, u32);
    // SAFETY: every x86-64 CPU answers CPUID, and RBX, which the compiler reserves, is restored.
    unsafe {
        asm!("mov rsi, rbx", "cpuid", "xchg rsi, rbx", out("esi") signature,
             inout("eax") 0x4000_00f0u32 => low, inout("ecx") 0 => _, out("edx") high);
    }
    (signature == 0x434d_5550).then_some((u64::from(high) << 32) | u64::from(low))
}

#[cfg(not(target_arch = "x86_64"))]
pub fn true_count() -> Option<u64> {
    None
}

pub fn has_pmu() -> bool {
    true_count().is_some()
}

/// Sets a CPU's speed until the test ends. The module measures it at load, so raise it before.
pub fn set_mhz(cpu: usize, mhz: u64) -> Result<()> {
    let msrs = Msrs::open(cpu)?;
    undo::record(&format!("mhz {cpu} {}", msrs.read(RATE_MSR)?))?;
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

/// The register of the counter that perf calls `index`.
pub fn counter_msr(index: u64) -> u64 {
    match index {
        _ if crate::pmu::is_amd() => 0xc001_0201 + 2 * index,
        32.. => 0x309 + index - 32,
        _ => 0xc1 + index,
    }
}

/// An emulated CPU's model-specific registers.
pub struct Msrs(File);

impl Msrs {
    pub fn open(cpu: usize) -> Result<Self> {
        anyhow::ensure!(has_pmu(), "the tests write no MSR of a real CPU");
        let path = format!("/dev/cpu/{cpu}/msr");
        if !file::exists(&path) {
            process::output(Command::new("modprobe").arg("msr"))?;
        }
        // Or each write logs a warning.
        file::write("/sys/module/msr/parameters/allow_writes", "on")?;
        let file = File::options().read(true).write(true).open(&path);
        Ok(Self(file.with_context(|| format!("opening {path}"))?))
    }

    pub fn read(&self, msr: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, msr)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub fn write(&self, msr: u64, value: u64) -> Result<()> {
        Ok(self.0.write_all_at(&value.to_ne_bytes(), msr)?)
    }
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
