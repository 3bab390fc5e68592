// SPDX-License-Identifier: GPL-2.0

//! The timekeeper's own pairs of a counter value and `CLOCK_MONOTONIC_RAW`, caught with a kprobe.

use crate::{
    cpu,
    tracefs::{Format, Instance, ROOT},
    wait,
};
use anyhow::{ensure, Context, Result};
use std::{fs::File, io::Write};

pub const BTF: &str = "/sys/kernel/btf/vmlinux";

const EVENT: &str = "pmuclock_selftest/timekeeper";

#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub counter: u64,
    pub ns: u64,
}

/// The probe, which is removed when this is dropped.
pub struct Timekeeper(());

/// Appends, since truncating the file would remove everybody's probes.
fn command(text: &str) -> Result<()> {
    let mut file = File::options()
        .append(true)
        .open(format!("{ROOT}/kprobe_events"))?;
    file.write_all(text.as_bytes()).context(text.to_owned())
}

impl Timekeeper {
    pub fn probe() -> Result<Self> {
        let by_name = "counter=tk->tkr_raw.cycle_last seconds=tk->raw_sec \
                       shifted=tk->tkr_raw.xtime_nsec shift=tk->tkr_raw.shift";
        // Kernels before 6.6 cannot name fields, and all have this layout.
        let by_offset = "counter=+72($arg1):u64 seconds=+192($arg1):u64 \
                         shifted=+88($arg1):u64 shift=+84($arg1):u32";
        let names_fields =
            crate::file::read(format!("{ROOT}/README"))?.contains("<argname>[->field");
        let fields = if names_fields { by_name } else { by_offset };
        command(&format!("p:{EVENT} update_vsyscall {fields}"))?;
        Ok(Self(()))
    }

    /// Those of the next tenth of a second.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let (instance, format) = (Instance::on("counter")?, Format::of(EVENT)?);
        instance.enable(EVENT)?;
        (0..10).for_each(|_| wait::sleep(wait::ms(10)));
        instance.write("tracing_on", "0")?;
        let mut snapshots = Vec::new();
        for cpu in cpu::online() {
            for record in instance.records(cpu)? {
                let wide = |name| record.wide_field(format.offset(name)?);
                let shift = record.field(format.offset("shift")?);
                snapshots.push(Snapshot {
                    counter: wide("counter")?,
                    ns: wide("seconds")? * 1_000_000_000 + (wide("shifted")? >> shift),
                });
            }
        }
        ensure!(!snapshots.is_empty(), "the timekeeper never ran");
        Ok(snapshots)
    }
}

impl Drop for Timekeeper {
    fn drop(&mut self) {
        let _ = command(&format!("-:{EVENT}"));
    }
}

/// Has `CLOCK_MONOTONIC` run a twentieth faster, as NTP might, until this is dropped.
pub struct Slew(nix::libc::c_long);

fn adjust_tick(tick: Option<nix::libc::c_long>) -> Result<nix::libc::c_long> {
    // SAFETY: any bits are a valid `timex`, and the call takes no other pointer.
    unsafe {
        let mut request: nix::libc::timex = std::mem::zeroed();
        request.modes = tick.map_or(0, |_| nix::libc::ADJ_TICK);
        request.tick = tick.unwrap_or(0);
        nix::errno::Errno::result(nix::libc::adjtimex(&mut request)).context("adjtimex")?;
        Ok(request.tick)
    }
}

impl Slew {
    pub fn start() -> Result<Self> {
        let old = adjust_tick(None)?;
        adjust_tick(Some(old + old / 20))?;
        Ok(Self(old))
    }
}

impl Drop for Slew {
    fn drop(&mut self) {
        let _ = adjust_tick(Some(self.0));
    }
}

const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0";

/// A clocksource that is not the CPU's counter. `jiffies` is offered under `highres=off nohz=off`.
pub fn other_clocksource() -> Option<&'static str> {
    let available = crate::file::read(format!("{SOURCES}/available_clocksource")).ok()?;
    ["hpet", "acpi_pm", "jiffies"]
        .into_iter()
        .find(|name| available.contains(name))
}

pub fn on_other_clocksource(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let path = format!("{SOURCES}/current_clocksource");
    let usual = crate::file::read(&path)?;
    crate::undo::set(&path, other_clocksource().context("no other clocksource")?)?;
    work()?;
    crate::file::write(&path, &usual)
}
