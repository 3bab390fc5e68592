// SPDX-License-Identifier: GPL-2.0

//! The instructions that differ between architectures. Each file gives the same functions.

#[cfg_attr(CONFIG_ARM64, path = "arm64.rs")]
#[cfg_attr(CONFIG_X86_64, path = "x86_64.rs")]
mod this;

#[cfg_attr(CONFIG_ARM64, path = "arm64_kvm.rs")]
#[cfg_attr(CONFIG_X86_64, path = "x86_64_kvm.rs")]
pub(super) mod kvm;

pub(crate) use this::*;
