// SPDX-License-Identifier: GPL-2.0

//! The clock runs on through a migration, and takes the new host's time once nothing uses it.

use crate::scenarios::{migration, Stage};
use testlib::{
    nested::{Board, Options},
    prelude::*,
};

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::TwoCpus])
    .timeout(1800)
    .disruptive();

fn run() -> Result<()> {
    let options = Options {
        board: Board::Express,
        ..Options::default()
    };
    migration(&mut Stage::new(options, 100_000)?)
}
