// SPDX-License-Identifier: GPL-2.0

//! What the host needs of KVM, the timekeeper and procfs.

#![allow(unsafe_code)]

#[cfg_attr(CONFIG_ARM64, path = "arm64.rs")]
#[cfg_attr(CONFIG_X86_64, path = "x86_64.rs")]
mod arch;
pub(super) mod file;
pub(super) mod kvm;
pub(super) mod timekeeper;
