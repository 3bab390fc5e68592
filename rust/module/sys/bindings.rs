// SPDX-License-Identifier: GPL-2.0

//! What bindgen makes of `helpers.c`, with assertions that the C compiler lays it out alike.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use core::mem::offset_of;
use kernel::prelude::static_assert;

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;
type __kernel_ptrdiff_t = isize;

include!(concat!(
    env!("PMUCLOCK_GENERATED"),
    "/bindings_generated.rs"
));
include!(concat!(env!("PMUCLOCK_GENERATED"), "/layout_generated.rs"));
