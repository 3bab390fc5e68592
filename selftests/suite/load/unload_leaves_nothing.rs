// SPDX-License-Identifier: GPL-2.0

//! After use and `rmmod`, the machine looks as it did before the load.

use testlib::{prelude::*, traffic};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::File(KPROBES)]);

const KPROBES: &str = "/sys/kernel/debug/kprobes/list";

fn survey() -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for dir in [
        "/dev",
        "/proc",
        "/sys/class",
        "/sys/module",
        "/sys/devices/virtual",
    ] {
        let ours = file::names(dir)
            .into_iter()
            .filter(|name| name.contains("pmuclock"));
        lines.extend(ours.map(|name| format!("{dir}/{name}")));
    }
    for path in [
        "/proc/devices",
        "/sys/devices/system/cpu/hotplug/states",
        KPROBES,
        "/sys/kernel/tracing/enabled_functions",
        "/sys/kernel/tracing/trace_clock",
    ] {
        let text = file::read(path)?;
        lines.extend(text.lines().map(|line| format!("{path}: {line}")));
    }
    for cpu in [cpu::first(), cpu::last()] {
        lines.push(format!(
            "CPU {cpu} has {} free counters",
            pmu::free_counters(cpu)?
        ));
    }
    Ok(lines)
}

fn run() -> Result<()> {
    let before = survey()?;
    module::load()?;
    for name in CYCLE_CLOCKS {
        let _device = Device::open(name)?;
        traffic::event_on(name)?;
        Instance::on(name)?.mark("used")?;
    }
    ensure!(survey()? != before, "the survey does not see the module");
    module::unload()?;
    let after = survey()?;
    let changed = |line: &&String| !(before.contains(line) && after.contains(line));
    ensure!(
        after == before,
        "changed: {:#?}",
        Vec::from_iter(before.iter().chain(&after).filter(changed))
    );
    Ok(())
}
