// SPDX-License-Identifier: GPL-2.0

//! Keeping perf throttled: every CPU samples faster than the kernel allows, so that the kernel stops
//! that event in its interrupt and starts it again at each tick.

use crate::{cpu, file, perf::Attr, perf::Event, process, process::Child, wait};
use anyhow::{Context, Result};
use std::io::{Read, Write};

pub const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
/// If samples at that rate would take more than this share of a CPU, the kernel lowers it. At zero,
/// nothing can change it.
pub const SHARE: &str = "/proc/sys/kernel/perf_cpu_time_max_percent";
const PERIOD: u64 = 500_000;

/// Without PerfMonV2, an event that overflows again while it is being throttled stays silent until it is
/// reloaded.
fn reload(event: &Event) -> Result<()> {
    event.set_enabled(false).and(event.set_enabled(true))
}

/// The limit is put back when this is dropped. It outlasts any one test, so no journal holds it.
pub struct Throttle {
    /// The events are a child's, or every test would inherit them, and the right to read counters.
    holder: Option<Child>,
    limit: String,
    share: String,
}

impl Throttle {
    /// Returns once every CPU has been seen to be throttled.
    pub fn begin() -> Result<Self> {
        let mut this = Self {
            holder: None,
            limit: file::read(LIMIT)?,
            share: file::read(SHARE)?,
        };
        file::write(SHARE, "99")?;
        file::write(LIMIT, "250")?;
        let (mut ready, mut tell) = process::pipe()?;
        this.holder = Some(Child::fork(move || {
            let mut events = Vec::new();
            for cpu in cpu::online() {
                cpu::pin(cpu)?;
                let event = Attr::cycles().period(PERIOD).on_cpu(cpu)?;
                let (mut ring, mut seen) = (event.ring()?, 0);
                wait::until("perf is throttled", || {
                    reload(&event)?;
                    wait::spin(wait::ms(100));
                    seen += ring.throttles()?;
                    Ok(seen > 2)
                })?;
                events.push(event);
            }
            tell.write_all(&[0])?;
            loop {
                wait::sleep(wait::ms(500));
                events.iter().try_for_each(reload)?;
            }
        })?);
        ready
            .read_exact(&mut [0])
            .context("perf cannot be throttled")?;
        Ok(this)
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.holder = None;
        let _ = file::write(LIMIT, &self.limit);
        let _ = file::write(SHARE, &self.share);
    }
}
