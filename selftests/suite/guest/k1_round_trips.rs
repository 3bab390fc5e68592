// SPDX-License-Identifier: GPL-2.0

//! A guest's stamp lies between its host's on either side, whatever happens to the guest.

use crate::scenarios::{Stage, QUICK};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::TwoCpus])
    .timeout(1800)
    .disruptive();

fn run() -> Result<()> {
    Stage::play(10_000, 1000, QUICK)
}
