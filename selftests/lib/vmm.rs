// SPDX-License-Identifier: GPL-2.0

//! A VMM on /dev/kvm whose guest has no kernel: each time it runs, it spins and reads its counter.

use crate::{clock::nanoseconds, mapping::Mapping, perf::page_size};
use anyhow::{ensure, Context, Result};
use nix::{
    errno::Errno,
    libc,
    sys::memfd::{memfd_create, MFdFlags},
};
use std::{
    fs::File,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::FileExt,
    },
    sync::atomic::Ordering::Relaxed,
};

pub use arch::hardware_id;

const MEMORY: usize = 64 << 10;
/// Where in its memory the guest finds how often to spin.
const SPINS: u64 = 0x800;

const CREATE_VM: u32 = 0xae01;
const CREATE_VCPU: u32 = 0xae41;
const SET_USER_MEMORY_REGION: u32 = 0x4020_ae46;
const RUN: u32 = 0xae80;

/// Makes a request whose argument is a number.
fn ask(file: &File, request: u32, value: u64) -> Result<i32> {
    assert_eq!(request >> 16, 0, "the request takes a pointer");
    // SAFETY: as asserted, the request takes no pointer.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, value) };
    Errno::result(result).with_context(|| format!("KVM's request {request:#x}"))
}

/// # Safety
///
/// `words` must be the request's structure, and any pointer in it valid for the request.
unsafe fn exchange(file: &File, request: u32, words: &mut [u64]) -> Result<()> {
    // SAFETY: by the caller's promise.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), request as _, words.as_mut_ptr()) };
    Errno::result(result).with_context(|| format!("KVM's request {request:#x}"))?;
    Ok(())
}

fn create(file: &File, request: u32, value: u64) -> Result<File> {
    let descriptor = ask(file, request, value)?;
    // SAFETY: the request made the descriptor, which has no other owner.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

struct Vcpu {
    file: File,
    /// `struct kvm_run`
    shared: Mapping,
}

pub struct Vmm {
    vcpus: Vec<Vcpu>,
    #[cfg_attr(target_arch = "x86_64", allow(dead_code))]
    vm: File,
    _memory: Mapping,
}

/// A read of a vCPU's counter, between two of the host's `CLOCK_MONOTONIC_RAW`.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub before: u64,
    pub counter: u64,
    pub after: u64,
}

impl Vmm {
    /// Has a vCPU for each of KVM's `ids`.
    pub fn new(ids: &[u64]) -> Result<Self> {
        Self::spinning(ids, 1)
    }

    /// Its guest goes round a loop before each read.
    pub fn spinning(ids: &[u64], spins: u32) -> Result<Self> {
        Self::looping(ids, spins, false)
    }

    /// At each turn of the loop, its guest makes an exit that KVM handles by itself.
    pub fn exiting(ids: &[u64], exits: u32) -> Result<Self> {
        Self::looping(ids, exits, true)
    }

    fn looping(ids: &[u64], spins: u32, exit: bool) -> Result<Self> {
        let vm = create(&crate::file::open_read_write("/dev/kvm")?, CREATE_VM, 0)?;
        let image = File::from(memfd_create(c"guest", MFdFlags::MFD_CLOEXEC)?);
        image.set_len(MEMORY as u64)?;
        image.write_all_at(&spins.to_le_bytes(), SPINS)?;
        arch::load(&image, exit)?;
        let memory = Mapping::writable(&image, MEMORY)?;
        let address = memory.address().addr().get() as u64;
        let mut region = [0, arch::BASE, MEMORY as u64, address];
        // SAFETY: it is a `kvm_userspace_memory_region`, of memory that outlives the VM.
        unsafe { exchange(&vm, SET_USER_MEMORY_REGION, &mut region) }?;
        let vcpus = ids.iter().map(|&id| {
            let file = create(&vm, CREATE_VCPU, id)?;
            let shared = Mapping::writable(&file, page_size())?;
            Ok(Vcpu { file, shared })
        });
        let vmm = Self {
            vcpus: vcpus.collect::<Result<_>>()?,
            vm,
            _memory: memory,
        };
        #[cfg(target_arch = "aarch64")]
        vmm.initialise()?;
        Ok(vmm)
    }

    /// Enters the guest, until it has read its counter.
    pub fn enter(&self, index: usize) -> Result<()> {
        let vcpu = &self.vcpus[index];
        ask(&vcpu.file, RUN, 0)?;
        let reason = vcpu.shared.words()[1].load(Relaxed) as u32;
        ensure!(reason == arch::EXIT, "the guest left for reason {reason}");
        Ok(())
    }

    pub fn run(&self, index: usize) -> Result<Reading> {
        let before = nanoseconds();
        self.enter(index)?;
        let after = nanoseconds();
        Ok(Reading {
            before,
            counter: self.reported(index)?,
            after,
        })
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::*;

    pub const BASE: u64 = 0xffff_0000;
    /// `KVM_EXIT_IO`
    pub const EXIT: u32 = 2;

    pub fn hardware_id(id: u64) -> u64 {
        id
    }

    pub fn load(image: &File, exit: bool) -> Result<()> {
        let turn = if exit { [0x0f, 0xa2] } else { [0x66, 0x90] };
        let code: [&[u8]; 7] = [
            &[0x2e, 0x66, 0x8b, 0x36, 0x00, 0x08], // 0: mov esi, cs:[SPINS]
            &turn,                                 // 1: cpuid, or nop
            &[0x66, 0x4e],                         //    dec esi
            &[0x75, 0xfa],                         //    jnz 1
            &[0x0f, 0x31],                         //    rdtsc
            &[0xe6, 0x10],                         //    out 0x10, al
            &[0xeb, 0xee],                         //    jmp 0
        ];
        image.write_all_at(&code.concat(), 0)?;
        // The reset vector: jmp 0.
        Ok(image.write_all_at(&[0xe9, 0x0d, 0x00], 0xfff0)?)
    }

    impl Vmm {
        pub(super) fn reported(&self, index: usize) -> Result<u64> {
            const GET_REGS: u32 = 0x8090_ae81;
            let mut registers = [0; 18];
            // SAFETY: it is a `kvm_regs`.
            unsafe { exchange(&self.vcpus[index].file, GET_REGS, &mut registers) }?;
            Ok((registers[3] << 32) | (registers[0] & 0xffff_ffff))
        }

        /// Makes every vCPU's counter `offset` more than the host's, after any scaling. It returns
        /// the most by which the true offset may fall short, which on x86 is always 0.
        pub fn set_offset(&self, offset: u64) -> Result<u64> {
            const SET_DEVICE_ATTR: u32 = 0x4018_aee1;
            self.vcpus.iter().try_for_each(|vcpu| {
                let mut attribute = [0, 0, (&raw const offset).expose_provenance() as u64];
                // SAFETY: it is a `kvm_device_attr` for `KVM_VCPU_TSC_OFFSET`, which reads a `u64`.
                unsafe { exchange(&vcpu.file, SET_DEVICE_ATTR, &mut attribute) }
            })?;
            Ok(0)
        }

        /// Whether the CPU can scale the TSC.
        pub fn can_scale(&self) -> Result<bool> {
            const CHECK_EXTENSION: u32 = 0xae03;
            const TSC_CONTROL: u64 = 60;
            Ok(ask(&self.vm, CHECK_EXTENSION, TSC_CONTROL)? != 0)
        }

        pub fn khz(&self, index: usize) -> Result<u64> {
            const GET_TSC_KHZ: u32 = 0xaea3;
            Ok(ask(&self.vcpus[index].file, GET_TSC_KHZ, 0)? as u64)
        }

        pub fn set_khz(&self, index: usize, khz: u64) -> Result<()> {
            const SET_TSC_KHZ: u32 = 0xaea2;
            ask(&self.vcpus[index].file, SET_TSC_KHZ, khz).map(drop)
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::*;

    pub const BASE: u64 = 0;
    /// `KVM_EXIT_MMIO`
    pub const EXIT: u32 = 6;

    /// KVM puts sixteen vCPUs in a cluster.
    pub fn hardware_id(id: u64) -> u64 {
        ((id / 16) << 8) | (id % 16)
    }

    pub fn load(image: &File, exit: bool) -> Result<()> {
        let turn = if exit { 0xd400_0002 } else { 0xd503_201f };
        let code: [u32; 10] = [
            0x1800_4005, // 0: ldr w5, SPINS
            0x52b0_0000, // 1: mov w0, SMCCC_VERSION
            turn,        //    hvc 0, or nop
            0x7100_04a5, //    subs w5, w5, 1
            0x54ff_ffa1, //    b.ne 1
            0xd503_3fdf, //    isb
            0xd53b_e040, //    mrs x0, cntvct_el0
            0xd2a2_0001, //    mov x1, 0x10000000
            0xf900_0020, //    str x0, [x1]
            0x17ff_fff7, //    b 0
        ];
        Ok(image.write_all_at(&code.map(u32::to_le_bytes).concat(), 0)?)
    }

    impl Vmm {
        pub(super) fn initialise(&self) -> Result<()> {
            const PREFERRED_TARGET: u32 = 0x8020_aeaf;
            const VCPU_INIT: u32 = 0x4020_aeae;
            let mut target = [0; 4];
            // SAFETY: it is a `kvm_vcpu_init`, which both requests take.
            unsafe {
                exchange(&self.vm, PREFERRED_TARGET, &mut target)?;
                let mut vcpus = self.vcpus.iter();
                vcpus.try_for_each(|vcpu| exchange(&vcpu.file, VCPU_INIT, &mut target))
            }
        }

        pub(super) fn reported(&self, index: usize) -> Result<u64> {
            const MMIO_DATA: usize = 5;
            Ok(self.vcpus[index].shared.words()[MMIO_DATA].load(Relaxed))
        }

        /// Makes every vCPU's counter `offset` more than the host's. It returns the most by which
        /// the true offset may fall short. Before Linux 6.4, KVM cannot be given an offset: it
        /// takes a value for the counter, and subtracts the host's counter a moment later.
        pub fn set_offset(&self, offset: u64) -> Result<u64> {
            const CHECK_EXTENSION: u32 = 0xae03;
            const COUNTER_OFFSET: u64 = 227;
            const SET_COUNTER_OFFSET: u32 = 0x4010_aeb5;
            const SET_ONE_REG: u32 = 0x4010_aeac;
            const TIMER_CNT: u64 = 0x6030_0000_0013_df1a;
            if ask(&self.vm, CHECK_EXTENSION, COUNTER_OFFSET)? != 0 {
                let mut request = [offset.wrapping_neg(), 0];
                // SAFETY: it is a `kvm_arm_counter_offset`.
                return unsafe { exchange(&self.vm, SET_COUNTER_OFFSET, &mut request) }.map(|()| 0);
            }
            let before = crate::clock::counter();
            let value = before.wrapping_add(offset);
            let mut request = [TIMER_CNT, (&raw const value).expose_provenance() as u64];
            // SAFETY: it is a `kvm_one_reg`, for a register of 64 bits.
            unsafe { exchange(&self.vcpus[0].file, SET_ONE_REG, &mut request) }?;
            Ok(crate::clock::counter() - before)
        }
    }
}
