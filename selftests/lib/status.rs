// SPDX-License-Identifier: GPL-2.0

//! /proc/pmuclock/status, as Documentation/status.md specifies it.

use crate::{file, wait};
use anyhow::{ensure, Context, Result};
use std::time::Duration;

pub const FILE: &str = "/proc/pmuclock/status";

pub fn get(key: &str) -> Result<String> {
    file::value(FILE, key)
}

pub fn number(key: &str) -> Result<u64> {
    get(key)?
        .parse()
        .with_context(|| format!("{key} in the status"))
}

/// perf's number for the counter that the module has on `cpu`.
pub fn counter_index(cpu: usize) -> Result<u64> {
    number(&format!("counter.cpu{cpu}.index"))
}

pub fn expect(key: &str, expected: &str) -> Result<()> {
    let value = get(key)?;
    ensure!(
        value == expected,
        "{key} is {value}, not {expected}:\n{}",
        file::read(FILE)?
    );
    Ok(())
}

/// Expects the same of both cycle clocks: `key` is `state`, `cpu1` or the like.
pub fn expect_both(key: &str, expected: &str) -> Result<()> {
    let expect = |clock| expect(&format!("{clock}.{key}"), expected);
    crate::clock::CYCLE_CLOCKS.into_iter().try_for_each(expect)
}

pub fn wait_for(key: &str, expected: &str) -> Result<Duration> {
    let waited = wait::until(&format!("{key}: {expected}"), || Ok(get(key)? == expected));
    waited.with_context(|| file::read(FILE).unwrap_or_default())
}

/// Expects that the status gives a reason and a remedy for `clock`, and returns the reason.
pub fn explanation(clock: &str) -> Result<String> {
    let reason = get(&format!("{clock}.reason"))?;
    let remedy = get(&format!("{clock}.remedy"))?;
    ensure!(
        !reason.is_empty() && !remedy.is_empty(),
        "{clock} is not explained"
    );
    crate::note!("{clock}: {reason} ({remedy})");
    Ok(reason)
}
