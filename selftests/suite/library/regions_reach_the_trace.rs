// SPDX-License-Identifier: GPL-2.0

//! Any user's regions are in the trace while their event is enabled, and otherwise make no call.

use crate::Test;
use nix::unistd::{close, setuid, Uid};
use pmuclock::Region;
use std::{ffi::c_char, fs, fs::File};
use testlib::{library::Fallbacks, mapping::Mapping, prelude::*};

pub const TEST: Test = Test::new(run, &[]);

const FILE: &str = "/proc/pmuclock/regions";

extern "C" {
    fn pmuclock_region_begin(name: *const c_char);
    fn pmuclock_region_end(name: *const c_char);
}

/// One region from C inside one from Rust.
fn work(name: &str) {
    let _outer = Region::begin(name);
    // SAFETY: Each name is a string, or null.
    unsafe {
        pmuclock_region_begin(c"inner".as_ptr());
        pmuclock_region_begin(std::ptr::null());
        pmuclock_region_end(c"inner".as_ptr());
    }
}

/// Expects the trace to hold what one call of [`work`] reports, and empties it.
fn expect_work(instance: &Instance, name: &str) -> Result<()> {
    let trace = instance.read("trace")?;
    let events = trace
        .lines()
        .filter_map(|line| line.split_once(" region: "));
    let found = Vec::from_iter(events.map(|(_, fields)| fields));
    let expected = [(1, name), (1, "inner"), (0, "inner"), (0, name)];
    let expected = expected.map(|(begins, name)| format!("begins={begins} name={name}"));
    ensure!(found == expected, "the trace has {found:?}");
    Ok(fs::write(instance.path("trace"), "")?)
}

fn expect_no_calls(when: &str) -> Result<()> {
    let calls = Fallbacks::watch()?;
    (0..100).for_each(|_| work("unseen"));
    ensure!(calls.count()? == 0, "regions made system calls {when}");
    Ok(())
}

fn close_the_librarys_descriptor() -> Result<()> {
    let is_ours = |name: &String| {
        fs::read_link(format!("/proc/self/fd/{name}")).is_ok_and(|path| path.as_os_str() == FILE)
    };
    let name = file::names("/proc/self/fd").into_iter().find(is_ours);
    Ok(close(name.context("no descriptor")?.parse::<i32>()?)?)
}

fn run() -> Result<()> {
    module::load()?;
    let instance = Instance::new()?;
    instance.enable("pmuclock/region")?;
    refused("rmmod", module::unload(), &[Errno::EAGAIN])?;
    let writable = File::options().read(true).write(true).open(FILE)?;
    refused(
        "a writable mapping",
        Mapping::writable(&writable, 8),
        &[Errno::EACCES],
    )?;
    drop(writable);
    Child::fork(|| {
        setuid(Uid::from_raw(65534))?;
        work("first use, as nobody");
        Ok(())
    })?
    .join()?;
    expect_work(&instance, "first use, as nobody")?;

    instance.write("events/pmuclock/region/enable", "0")?;
    work("first use, unseen");
    expect_no_calls("outside a recording")?;
    status::expect("regions.reported", "4")?;
    instance.enable("pmuclock/region")?;
    work("two\nlines");
    expect_work(&instance, "two?lines")?;
    close_the_librarys_descriptor()?;
    work(&"x".repeat(200));
    expect_work(&instance, &"x".repeat(127))?;

    // A program with regions does not keep the module loaded, and outlives it.
    instance.write("events/pmuclock/region/enable", "0")?;
    module::unload()?;
    expect_no_calls("after the unload")?;
    let error = Region::connect().err().context("connected to no module")?;
    ensure!(error.to_string().contains("load or update"), "{error}");
    expect_no_calls("with no module")?;
    module::load()?;
    instance.enable("pmuclock/region")?;
    Region::connect()?;
    work("reloaded");
    expect_work(&instance, "reloaded")
}
