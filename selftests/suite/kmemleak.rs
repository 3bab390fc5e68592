// SPDX-License-Identifier: GPL-2.0

//! The last result of a run, where the kernel has kmemleak: no test leaked.
//!
//! A verdict takes two scans and a wait, too long to spend on each test. Each report names the
//! process that allocated, and a test's process bears its name.

use crate::Entry;
use std::sync::OnceLock;
use testlib::prelude::*;

const FILE: &str = "/sys/kernel/debug/kmemleak";
const REPORT: &str = "unreferenced object ";

pub static ENTRY: Entry = Entry {
    group: "kmemleak",
    name: "nothing_leaked",
    test: Test::new(run, &[]),
};

static EARLIER: OnceLock<String> = OnceLock::new();

/// Notes the reports that are not ours, and tells whether the kernel has kmemleak.
pub fn begin() -> Result<bool> {
    if file::exists(FILE) {
        let reports = file::read(FILE)?;
        EARLIER.get_or_init(|| reports);
    }
    Ok(EARLIER.get().is_some())
}

fn run() -> Result<()> {
    // An object is reported once it is five seconds old, and two scans have found it unchanged.
    file::write(FILE, "scan")?;
    wait::sleep(ms(5000));
    file::write(FILE, "scan")?;
    let (earlier, reports) = (EARLIER.get().context("not begun")?, file::read(FILE)?);
    let is_new = |report: &&str| {
        report
            .lines()
            .next()
            .is_some_and(|head| !earlier.contains(head))
    };
    let new = Vec::from_iter(reports.split(REPORT).filter(is_new));
    new.iter()
        .take(10)
        .for_each(|report| note!("{REPORT}{report}"));
    ensure!(new.is_empty(), "{} objects leaked", new.len());
    Ok(())
}
