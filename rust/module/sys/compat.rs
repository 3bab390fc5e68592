// SPDX-License-Identifier: GPL-2.0

//! What differs between the kernel versions that the module builds for.

use core::borrow::Borrow;
use kernel::module_param::ModuleParamAccess;

/// 7.2 has no boolean parameters, and gives a value by reference where 7.3 gives a copy.
pub(crate) fn is_set(parameter: &ModuleParamAccess<u8>) -> bool {
    *Borrow::<u8>::borrow(&parameter.value()) != 0
}
