// SPDX-License-Identifier: GPL-2.0

//! The loaded module's clocks, for the report.

use super::report::ClockReport;
use pmuclock_core::clocks::ClockId;
use pmuclock_record::module::Status;

pub fn describe(status: &Status) -> Vec<ClockReport> {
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
