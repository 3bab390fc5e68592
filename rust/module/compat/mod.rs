// SPDX-License-Identifier: GPL-2.0

//! What differs between the kernels that the module builds for.
//!
//! `probes.c` asks a kernel's headers what they have, and `compat.h` fills in what they lack.
//! `kernel/` stands in for the `kernel` crate where a kernel does not provide it. This file has the
//! differences between versions of that crate.

use core::borrow::Borrow;
use kernel::module_param::ModuleParamAccess;

/// 7.2 has no boolean parameters, and gives a value by reference where 7.3 gives a copy.
pub(crate) fn is_set(parameter: &ModuleParamAccess<u8>) -> bool {
    *Borrow::<u8>::borrow(&parameter.value()) != 0
}
