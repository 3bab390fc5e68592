// SPDX-License-Identifier: GPL-2.0

//! A percentage on the terminal, for work that takes long enough to need one.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

/// The percentage is erased from the terminal when this is dropped.
pub struct Progress {
    what: &'static str,
    /// When to draw next, if there is a terminal.
    due: Option<Instant>,
    drawn: bool,
}

impl Progress {
    pub fn new(what: &'static str) -> Self {
        let due = io::stderr()
            .is_terminal()
            .then(|| Instant::now() + Duration::from_millis(500));
        Self {
            what,
            due,
            drawn: false,
        }
    }

    pub fn show(&mut self, fraction: f64) {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            eprint!("\r{} {:3.0}%", self.what, 100.0 * fraction);
            (self.due, self.drawn) = (Some(Instant::now() + Duration::from_millis(100)), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            eprint!("\r\x1b[K");
        }
    }
}
