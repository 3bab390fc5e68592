// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What differs between architectures. Each file gives the same items.
//!
//! A direct read is one restartable sequence, which survives these:
//!
//! - The thread is preempted, moved or signalled: the kernel abandons the sequence.
//! - An interrupt reloads or moves the counter: the module rewrites the slot, and its sequence
//!   count shows that.
//! - The host rewrites its slot, or is unplugged: that slot's sequence count shows it.
//! - An interrupt takes away the right to read counters: the module has the sequence abandoned.
//!
//! Each ends by clearing the thread's pointer to the descriptor, which `dlclose` may unmap.

#[cfg_attr(target_arch = "aarch64", path = "arm64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod this;

pub(crate) use this::*;
