// SPDX-License-Identifier: GPL-2.0

//! The report. These types are the JSON's schema, and `Display` is the text.

use pmuclock_core::clocks::ClockId;
use pmuclock_record::module::Status;
use serde::Serialize;
use std::{collections::BTreeMap, fmt};

/// Grows when a field goes or changes its meaning, but not when one is added.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub loaded: bool,
    pub clocks: Vec<ClockReport>,
    pub checks: Vec<Check>,
    pub module: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct ClockReport {
    pub name: &'static str,
    pub state: String,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub cpus: BTreeMap<u32, String>,
    pub trace_buffers: u64,
    pub perf_events: u64,
    pub open_devices: u64,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    /// `None` when this machine does not tell.
    pub ok: Option<bool>,
    pub detail: String,
    pub remedy: Option<&'static str>,
}

/// Describes each clock that the loaded module reports.
pub fn clocks(status: &Status) -> Vec<ClockReport> {
    let describe = |clock: ClockId| {
        let text = |key| status.of(clock, key).map(str::to_owned);
        let count = |key| text(key).and_then(|n| n.parse().ok()).unwrap_or(0);
        Some(ClockReport {
            name: clock.name(),
            state: text("state")?,
            reason: text("reason"),
            remedy: text("remedy"),
            cpus: status.cpus(clock),
            trace_buffers: count("trace_buffers"),
            perf_events: count("perf_events"),
            open_devices: count("open_devices"),
        })
    };
    ClockId::ALL.into_iter().filter_map(describe).collect()
}

/// Writes ascending CPU numbers as the kernel does: `0-2,5`.
fn cpu_list(cpus: &[u32]) -> String {
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

fn row(f: &mut fmt::Formatter, mark: &str, name: &str, text: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{mark:<4} {name:<15} {text}")
}

impl fmt::Display for ClockReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = match self.state.as_str() {
            "counting" | "idle" | "synchronised" => "ok",
            "unavailable" => "no",
            _ => "warn",
        };
        match &self.reason {
            Some(reason) => row(f, mark, self.name, format!("{}: {reason}", self.state))?,
            None => row(f, mark, self.name, &self.state)?,
        }
        if let Some(remedy) = &self.remedy {
            row(f, "", "", format!("remedy: {remedy}"))?;
        }
        let mut states = BTreeMap::<&str, Vec<u32>>::new();
        for (&cpu, state) in &self.cpus {
            states.entry(state).or_default().push(cpu);
        }
        if states.len() > 1 {
            for (state, cpus) in states {
                row(f, "", "", format!("CPU {}: {state}", cpu_list(&cpus)))?;
            }
        }
        let users = [
            (self.trace_buffers, "trace buffers"),
            (self.perf_events, "perf events"),
            (self.open_devices, "open devices"),
        ];
        for (count, kind) in users.into_iter().filter(|(count, _)| *count > 0) {
            row(f, "", "", format!("{kind} using it: {count}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for clock in &self.clocks {
            clock.fmt(f)?;
        }
        for check in &self.checks {
            let mark = check.ok.map_or("?", |ok| if ok { "ok" } else { "no" });
            row(f, mark, check.name, &check.detail)?;
            if let Some(remedy) = check.remedy {
                row(f, "", "", format!("remedy: {remedy}"))?;
            }
        }
        for (name, key) in [("guest cycles", "guest_cycles"), ("unload", "unload")] {
            if let Some(value) = self.module.get(key) {
                row(f, "", name, value)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_lists_collapse_runs() {
        assert_eq!(super::cpu_list(&[0, 1, 2, 5, 7, 8]), "0-2,5,7-8");
    }
}
