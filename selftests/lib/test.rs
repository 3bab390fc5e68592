// SPDX-License-Identifier: GPL-2.0

//! What a test or a benchmark declares about itself.

use crate::{
    need::Need,
    sandbox::{Outcome, Sandbox},
};
use anyhow::Result;
use std::time::Duration;

pub struct Test {
    run: fn() -> Result<()>,
    needs: [&'static [Need]; 2],
    timeout: Duration,
    pub disruptive: bool,
}

impl Test {
    pub const fn new(run: fn() -> Result<()>, needs: &'static [Need]) -> Self {
        Self {
            run,
            needs: [needs, &[]],
            timeout: Duration::from_secs(120),
            disruptive: false,
        }
    }

    /// Adds needs of its own to a list that several tests share. Call it once at most.
    pub const fn and(mut self, needs: &'static [Need]) -> Self {
        assert!(self.needs[1].is_empty());
        self.needs[1] = needs;
        self
    }

    pub const fn timeout(mut self, seconds: u64) -> Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Marks a test that disturbs the rest of the machine. It runs only if it or its group is named.
    pub const fn disruptive(mut self) -> Self {
        self.disruptive = true;
        self
    }

    pub fn needs(&self) -> Vec<Need> {
        self.needs.concat()
    }

    /// Runs the test, or skips it if the machine lacks something that it needs.
    pub fn run_in(&self, sandbox: &mut Sandbox, name: &str) -> Result<Outcome> {
        match self.needs().into_iter().find_map(Need::unmet) {
            Some(reason) => Ok(Outcome::Skip(reason)),
            None => sandbox.run(name, self.timeout, self.run),
        }
    }
}
