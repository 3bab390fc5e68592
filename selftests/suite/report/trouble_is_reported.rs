// SPDX-License-Identifier: GPL-2.0

//! Calls made while the counter is away, or after a hist trigger has taken the clock, are counted
//! as left out, and the report says why.

use testlib::{
    prelude::*,
    trace::{self, work, Recorder, Report, WORK},
};

pub const TEST: Test = Test::new(run, trace::NEEDS)
    .and(&[Need::TwoCpus])
    .timeout(600)
    .disruptive();

fn run() -> Result<()> {
    cpu::pin(cpu::last())?;
    let hogs = pmu::Hogs::new(&[cpu::last()])?;
    module::load()?;
    let recorder = Recorder::of_self(&format!("--graph {WORK} --no-fold --buffer-kb 1024"))?;
    // Spin before and after the calls, so that ticks record whether the counter ran during them.
    let calls = |count| {
        wait::spin(ms(30));
        let done = (0..count).try_for_each(|_| work(&mut [0; 64]));
        wait::spin(ms(30));
        done
    };
    let state = format!("{CYCLES}.cpu{}", cpu::last());
    calls(10)?;
    hogs.set_enabled(true)?;
    status::wait_for(&state, "pmu-full")?;
    calls(200)?;
    hogs.set_enabled(false)?;
    status::wait_for(&state, "counting")?;
    calls(20)?;

    // A switch empties the buffer, so push those calls out to the recorder first.
    let stats = recorder.path(&format!("per_cpu/cpu{}/stats", cpu::last()));
    let (marker, filler) = (recorder.path("trace_marker"), "x".repeat(1000));
    let statistic = |key| anyhow::Ok(file::value(&stats, key)?.parse::<u64>()?);
    let goal = statistic("entries")? + statistic("read events")?;
    wait::until("the recorder to read", || {
        (0..100).try_for_each(|_| file::write(&marker, &filler))?;
        Ok(statistic("read events")? >= goal)
    })?;
    let trigger = recorder.path("events/sched/sched_waking/trigger");
    file::write(trigger, "hist:keys=pid:t=common_timestamp")?;
    (0..5).try_for_each(|_| work(&mut [0; 64]))?;
    let (status, said) = recorder.wait()?;
    ensure!(
        status.code() == Some(1) && said.contains("from pmu_cycles to global"),
        "{said}"
    );

    let report = Report::of("trace.dat")?;
    note!("{}", report.warnings);
    for phrase in [
        "counter stopped on CPU",
        "switched from pmu_cycles to global",
    ] {
        ensure!(report.warnings.contains(phrase), "no word of: {phrase}");
    }
    let row = report.row(WORK)?;
    let right = row["calls"] == 30 && (200..=205).contains(&row["left_out_calls"]);
    ensure!(right && row["min_cycles"] > 0, "{row:?}");
    Ok(())
}
