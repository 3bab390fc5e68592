// SPDX-License-Identifier: GPL-2.0

//! On a kernel with link-time optimisation, each feature either works or is refused with its reason.

use testlib::library::{self, Mode, Reader, Reason};
use testlib::{prelude::*, sampling::expect_within};

pub const TEST: Test = Test::new(run, &[Need::Pmu, Need::File("/proc/config.gz")]).disruptive();

fn lacks(feature: &str) -> bool {
    let why = status::get(&format!("lacks.{feature}"));
    why.inspect(|why| note!("without {feature}: {why}")).is_ok()
}

fn run() -> Result<()> {
    let config = process::output(&mut process::command("zcat /proc/config.gz"))?;
    ensure!(
        config.contains("CONFIG_LTO=y"),
        Skip("needs a kernel with LTO")
    );
    cpu::pin(cpu::first())?;
    module::load()?;
    let (clock, instance) = (Device::open(CYCLES)?, Instance::new()?);
    if lacks("ftrace") {
        ensure!(!instance.offers(CYCLES)? && instance.select(CYCLES).is_err());
        instance.expect_clock("local")?;
    } else {
        instance.select(CYCLES)?;
        let before = clock.read()?;
        instance.mark("now")?;
        expect_within(before, &instance.stamps(cpu::first())?, clock.read()?)?;
    }
    let event = Attr::cpu_clock().clock(clock.id()).on_thread();
    ensure!(event.is_err() == lacks("perf"));
    let reader = Reader::open(CYCLES)?;
    ensure!(lacks("direct_reads"));
    library::expect_mode(&reader, Mode::SystemCall(Reason::NoHooks))?;
    library::expect_agreement(&reader, &clock, 100)?;
    drop((reader, event, instance, clock));
    module::unload()
}
