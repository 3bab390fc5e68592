// SPDX-License-Identifier: GPL-2.0

//! `rmmod` is refused while any instance has the event enabled, and allowed as soon as none has.

use testlib::{prelude::*, sync};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

fn run() -> Result<()> {
    module::load()?;
    let instances = [Instance::new()?, Instance::new()?];
    instances.iter().try_for_each(sync::start)?;
    for instance in instances {
        refused("rmmod", module::unload(), &[Errno::EWOULDBLOCK])?;
        ensure!(
            status::get("unload")?.contains("pmuclock:sync"),
            "the status does not say why"
        );
        drop(instance);
    }
    status::expect("unload", "allowed")?;
    module::unload()
}
