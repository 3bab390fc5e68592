// SPDX-License-Identifier: GPL-2.0

//! What a test declares about itself.

use std::{fmt, time::Duration};
use testlib::prelude::*;

pub struct Test {
    pub run: fn() -> Result<()>,
    pub needs: &'static [Need],
    pub timeout: Duration,
    pub disruptive: bool,
}

impl Test {
    pub const fn new(run: fn() -> Result<()>, needs: &'static [Need]) -> Self {
        Self {
            run,
            needs,
            timeout: Duration::from_secs(120),
            disruptive: false,
        }
    }

    pub const fn timeout(mut self, seconds: u64) -> Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// The rest of the machine would notice, so it runs only when it or its group is named.
    pub const fn disruptive(mut self) -> Self {
        self.disruptive = true;
        self
    }
}

pub struct Entry {
    pub group: &'static str,
    pub name: &'static str,
    pub test: Test,
}

impl Entry {
    pub fn matches(&self, word: &str) -> bool {
        word == self.group || word == self.name || word == self.to_string()
    }

    pub fn describe(&self) -> String {
        let mark = if self.test.disruptive {
            " disruptive"
        } else {
            ""
        };
        format!("{:<42} {:?}{mark}", self.to_string(), self.test.needs)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.group, self.name)
    }
}
