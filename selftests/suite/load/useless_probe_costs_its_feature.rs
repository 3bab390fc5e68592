// SPDX-License-Identifier: GPL-2.0

//! On a kernel that lacks a probed function, or never calls it, the module loads without that one
//! feature and says why. The test makes such a kernel by changing the name that the module asks for.

use testlib::{prelude::*, traffic};

pub const TEST: Test = Test::new(run, &[Need::Pmu]).timeout(600);

const FEATURES: [&str; 3] = ["ftrace", "ftrace_names", "perf"];

/// Each probed function, and the feature that needs it.
const PROBES: [(&str, &str); 8] = [
    ("perf_event_alloc", "perf"),
    ("security_perf_event_free", "perf"),
    ("tracing_clock_show", "ftrace_names"),
    ("tracing_set_clock", "ftrace"),
    ("ring_buffer_set_clock", "ftrace"),
    ("ring_buffer_record_enable", "ftrace"),
    ("ring_buffer_free", "ftrace"),
    ("ring_buffer_normalize_time_stamp", "ftrace"),
];

/// A function that can be probed but never runs, like the spare copy of one that was inlined.
const NEVER_CALLED: &str = "kernel_halt";

/// The module's image, with the string `old` changed to `new`. The first match is the right one,
/// since the module's constants come before the names of its symbols.
fn renamed(old: &str, new: &str) -> Result<Vec<u8>> {
    let (mut image, old) = (module::image()?.to_vec(), format!("{old}\0"));
    let place = image
        .windows(old.len())
        .position(|text| text == old.as_bytes());
    let name = &mut image[place.context("the module does not name it")?..][..old.len()];
    name.fill(0);
    name[..new.len()].copy_from_slice(new.as_bytes());
    Ok(image)
}

fn expect_only(lacking: Option<&str>) -> Result<()> {
    for feature in FEATURES {
        let why = status::get(&format!("lacks.{feature}")).ok();
        ensure!(
            why.is_some() == (lacking == Some(feature)),
            "{feature}: {why:?}"
        );
    }
    Device::open(CYCLES)?.read()?;
    let perf = traffic::use_perf(CYCLES);
    ensure!(perf.is_ok() == (lacking != Some("perf")), "perf: {perf:?}");
    let instance = Instance::new()?;
    let selected = instance.select(CYCLES);
    ensure!(
        selected.is_ok() == (lacking != Some("ftrace")),
        "ftrace: {selected:?}"
    );
    let named = !lacking.is_some_and(|feature| feature.starts_with("ftrace"));
    ensure!(
        instance.offers(CYCLES)? == named,
        "{}",
        instance.read("trace_clock")?
    );
    drop(instance);
    wait::until("the module to unload", || Ok(module::unload().is_ok())).map(drop)
}

fn run() -> Result<()> {
    module::load()?;
    ensure!(
        status::get("probes.untried").is_err(),
        "the load did not try its probes"
    );
    expect_only(None)?;
    for (function, feature) in PROBES {
        for (stand_in, phrase) in [("no_such", "no function"), (NEVER_CALLED, "did not fire")] {
            let loaded = module::load_image(&renamed(function, stand_in)?, c"");
            // If this probe does not fire, the module takes it that all kprobes are disarmed.
            if (function, stand_in) == (PROBES[7].0, NEVER_CALLED) {
                refused("loading", loaded, &[Errno::ENODEV])?;
                continue;
            }
            loaded?;
            let why = status::get(&format!("lacks.{feature}"))?;
            ensure!(why.contains(phrase), "{function}: {why}");
            expect_only(Some(feature)).with_context(|| format!("{function} as {stand_in}"))?;
        }
    }
    let left = testlib::tracefs::product_instances();
    ensure!(left.is_empty(), "the loads left {left:?}");
    Ok(())
}
