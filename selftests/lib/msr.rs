// SPDX-License-Identifier: GPL-2.0

//! The registers of the emulated x86 PMU.

use crate::{file, process};
use anyhow::Result;
use std::{fs::File, os::unix::fs::FileExt, process::Command};

/// Every cycle of this CPU since power-on, if it has the emulated x86 PMU.
#[cfg(target_arch = "x86_64")]
pub fn true_count() -> Option<u64> {
    let (low, signature, high): (u32, u32, u32);
    // SAFETY: every x86-64 CPU answers CPUID, and RBX, which the compiler reserves, is restored.
    unsafe {
        std::arch::asm!("mov rsi, rbx", "cpuid", "xchg rsi, rbx", out("esi") signature,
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
        file::open_read_write(path).map(Self)
    }

    pub fn read(&self, msr: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, msr)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    /// Inverts some bits of a register.
    pub fn flip(&self, msr: u64, bits: u64) -> Result<()> {
        self.write(msr, self.read(msr)? ^ bits)
    }

    pub fn write(&self, msr: u64, value: u64) -> Result<()> {
        Ok(self.0.write_all_at(&value.to_ne_bytes(), msr)?)
    }
}
