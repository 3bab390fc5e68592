// SPDX-License-Identifier: GPL-2.0

//! Each kind of user alone holds the module, the status names it, and it lets go at once.

use testlib::{prelude::*, traffic};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn held_by<T>(user: T, key: &str) -> Result<T> {
    refused(
        &format!("rmmod with {key}"),
        module::unload(),
        &[Errno::EWOULDBLOCK],
    )?;
    ensure!(status::number(key)? > 0, "{key} is 0");
    ensure!(
        status::get("unload")?.starts_with("refused: "),
        "the status allows unloading"
    );
    Ok(user)
}

fn reload() -> Result<()> {
    status::expect("unload", "allowed")?;
    module::unload()?;
    module::load()
}

fn run() -> Result<()> {
    module::load()?;
    for name in CYCLE_CLOCKS {
        drop(held_by(
            Device::open(name)?,
            &format!("{name}.open_devices"),
        )?);
        reload()?;

        let buffers = format!("{name}.trace_buffers");
        let instance = held_by(Instance::on(name)?, &buffers)?;
        instance.select("local")?;
        reload()?;
        instance.select(name)?;
        drop(held_by(instance, &buffers)?);
        reload()?;

        // The event outlives the device's descriptor, and its ring outlives its own.
        let events = format!("{name}.perf_events");
        let event = traffic::event_on(name)?;
        let ring = held_by(event, &events)?.ring()?;
        drop(held_by(ring, &events)?);
        reload()?;
    }
    Ok(())
}
