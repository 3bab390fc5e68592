// SPDX-License-Identifier: GPL-2.0

//! A guest's stamps are right at once after its host has been suspended to RAM, and never go back.

use crate::scenarios::{Stage, SUSPEND};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::TwoCpus, Need::SuspendToRam])
    .timeout(1800)
    .disruptive();

fn run() -> Result<()> {
    Stage::play(100, 1000, SUSPEND)
}
