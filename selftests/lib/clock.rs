// SPDX-License-Identifier: GPL-2.0

//! The clocks' devices.

use anyhow::{Context, Result};
use nix::time::ClockId;
use std::{fs::File, os::fd::AsRawFd};

pub const CYCLES: &str = "pmu_cycles";
pub const RAW: &str = "pmu_cycles_raw";
pub const INSTRUCTIONS: &str = "pmu_instructions";
pub const KVM_HOST: &str = "kvm_host";
pub const CYCLE_CLOCKS: [&str; 2] = [CYCLES, RAW];

pub struct Device(File);

impl Device {
    pub fn path(name: &str) -> String {
        format!("/dev/pmuclock/{name}")
    }

    pub fn open(name: &str) -> Result<Self> {
        crate::file::open_with(0, Self::path(name)).map(Self)
    }

    pub fn id(&self) -> i32 {
        id_of(&self.0)
    }

    pub fn read(&self) -> Result<u64> {
        read(ClockId::from_raw(self.id()))
    }
}

/// The dynamic clock id that stands for a descriptor.
pub fn id_of(file: &impl AsRawFd) -> i32 {
    (!file.as_raw_fd() << 3) | 3
}

pub fn read(id: ClockId) -> Result<u64> {
    let time = id.now().context("clock_gettime")?;
    Ok(time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64)
}

pub fn nanoseconds() -> u64 {
    read(ClockId::CLOCK_MONOTONIC_RAW).expect("every kernel has CLOCK_MONOTONIC_RAW")
}

/// The TSC or the virtual counter, in order with the code around it.
pub fn counter() -> u64 {
    let value: u64;
    // SAFETY: Linux lets any process read the counter.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("lfence", "rdtsc", "lfence", "shl rdx, 32", "or rax, rdx", out("rax") value, out("rdx") _);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) value);
    }
    value
}
