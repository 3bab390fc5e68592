// SPDX-License-Identifier: GPL-2.0

//! A hist trigger selects our clocks by `clock=`, and without it takes the instance off them.

use testlib::{prelude::*, sampling::expect_within};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::Tracing("events/ftrace/print/hist")]);

const TRIGGER: &str = "events/ftrace/print/trigger";

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::last())?;
    let instance = Instance::new()?;
    for name in CYCLE_CLOCKS {
        let clock = Device::open(name)?;
        let trigger = format!("hist:keys=common_timestamp:clock={name}");
        instance.write(TRIGGER, &trigger)?;
        instance.expect_clock(name)?;
        let (before, (), after) = (clock.read()?, instance.mark("here")?, clock.read()?);
        let hist = instance.read("events/ftrace/print/hist")?;
        let key = hist
            .split_once("{ common_timestamp:")
            .and_then(|(_, rest)| rest.split('}').next());
        let stamp = key
            .with_context(|| format!("no entry in:\n{hist}"))?
            .trim()
            .parse()?;
        expect_within(before, &[stamp], after).context(name)?;
        instance.write(TRIGGER, &format!("!{trigger}"))?;
    }
    instance.write(TRIGGER, "hist:keys=common_timestamp")?;
    instance.expect_clock("global")?;
    module::unload()
}
