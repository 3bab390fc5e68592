// SPDX-License-Identifier: GPL-2.0

//! As `k1_round_trips`, but with far more round trips, a reboot and a second guest.

use crate::scenarios::{Stage, QUICK, SLOW};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::TwoCpus])
    .timeout(3600)
    .disruptive();

fn run() -> Result<()> {
    Stage::play(100_000, 100_000, &[QUICK, SLOW].concat())
}
