// SPDX-License-Identifier: GPL-2.0

//! The module's own status, as Documentation/status.md specifies it.

use crate::sysroot;
use anyhow::{bail, Context, Result};
use pmuclock_core::clocks::ClockId;
use std::{collections::BTreeMap, io};

const FILE: &str = "/proc/pmuclock/status";
pub const NEEDED: &str =
    "needs the pmuclock module: load it (modprobe pmuclock), or see `pmuclock status`";

pub struct Status(pub BTreeMap<String, String>);

impl Status {
    /// Gives `None` when the module is not loaded.
    pub fn read() -> Result<Option<Self>> {
        match sysroot::read(FILE) {
            Ok(text) => Self::parse(&text).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {FILE}")),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let pairs = text.lines().filter_map(|line| line.split_once(": "));
        let status = Self(pairs.map(|(k, v)| (k.into(), v.into())).collect());
        match status.get("format") {
            Some("1") => Ok(status),
            other => bail!(
                "{FILE} has format {}, and this command reads format 1: \
                 install the command and the module from one release",
                other.unwrap_or("(none)")
            ),
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn of(&self, clock: ClockId, key: &str) -> Option<&str> {
        self.get(&format!("{}.{key}", clock.name()))
    }

    pub fn state(&self, clock: ClockId) -> &str {
        self.of(clock, "state").unwrap_or("unavailable")
    }

    /// Each CPU's state on `clock`.
    pub fn cpus(&self, clock: ClockId) -> BTreeMap<u32, String> {
        let prefix = format!("{}.cpu", clock.name());
        let cpu = |key: &str| key.strip_prefix(&prefix)?.parse().ok();
        let entries = self.0.iter();
        entries
            .filter_map(|(key, state)| Some((cpu(key)?, state.clone())))
            .collect()
    }

    /// `CLOCK is STATE: REASON (REMEDY)`.
    pub fn explain(&self, clock: ClockId) -> String {
        let mut line = format!("{} is {}", clock.name(), self.state(clock));
        if let Some(reason) = self.of(clock, "reason") {
            line += &format!(": {reason}");
        }
        if let Some(remedy) = self.of(clock, "remedy") {
            line += &format!(" ({remedy})");
        }
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_hold_colons_and_unknown_lines_are_skipped() {
        let status = Status::parse("format: 1\nnews\nunload: refused: in use").unwrap();
        assert_eq!(status.get("unload"), Some("refused: in use"));
    }

    #[test]
    fn cpus_belong_to_their_clock_and_sort_by_number() {
        let text = "format: 1\npmu_cycles.cpu10: a\npmu_cycles.cpu2: b\npmu_cycles_raw.cpu3: c";
        let cpus = Status::parse(text).unwrap().cpus(ClockId::Cycles);
        assert_eq!(Vec::from_iter(cpus.into_keys()), [2, 10]);
    }

    #[test]
    fn other_formats_are_refused() {
        assert!(Status::parse("format: 2").is_err());
        assert!(Status::parse("").is_err());
    }
}
