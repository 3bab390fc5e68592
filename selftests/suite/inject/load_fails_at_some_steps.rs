// SPDX-License-Identifier: GPL-2.0

//! A quick sample of `load_fails_at_each_step`.

use super::load_fails_at_each_step::{fail_every, NEEDS};
use crate::Test;

pub const TEST: Test = Test::new(|| fail_every(11), NEEDS)
    .timeout(600)
    .disruptive();
