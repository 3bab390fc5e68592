// SPDX-License-Identifier: GPL-2.0

//! A request passes through the guest's user space and kernel, then the host's kernel and user
//! space, and the export finds the four in that order. The request is a byte on the guest's console.

use std::{fs, io::Write};
use testlib::{
    export::{self, Line},
    nested::{agent, Guest, Options},
    prelude::*,
    profile,
    trace::Recorder,
    tracefs,
};

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::Pmu])
    .and(&[Need::Program("trace-cmd"), Need::Program("busybox")])
    .timeout(1500);

/// Nothing else prints these.
const REQUESTS: [u8; 3] = [1, 2, 6];
/// How the host's kernel sees a write to the serial port.
const EXIT: &str = if cfg!(target_arch = "x86_64") {
    "kvm:kvm_pio"
} else {
    "kvm:kvm_mmio"
};

fn mark(text: String) -> Result<()> {
    file::write(tracefs::path("trace_marker"), &text)
}

fn run() -> Result<()> {
    module::load()?;
    let programs = &["pmuclock", "trace-cmd", "busybox"];
    let mut guest = Guest::boot(Options {
        programs,
        ..Options::default()
    })?;
    guest.await_status("kvm_host.state", "synchronised")?;
    // Saving the kernel's symbols would take minutes under emulation.
    guest.sh("busybox --install -s /bin; mount -o bind /dev/null /proc/kallsyms")?;
    guest.call((), |()| {
        let options = "--clock kvm_host -e syscalls:sys_enter_write --buffer-kb 512 -o guest.dat";
        Recorder::of_self(options).map(agent::keep)
    })?;
    let recorder = Recorder::of_self(&format!("--pid {} -e {EXIT} -o host.dat", guest.pid()))?;

    for request in REQUESTS {
        mark(format!("ready-{request}"))?;
        guest.begin(request, |request| {
            let mut console = file::open_to_write("/dev/console")?;
            mark(format!("sent-{request}"))?;
            Ok(console.write_all(&[request])?)
        })?;
        wait::until("the request", || {
            Ok(guest.console()?.contains(char::from(request)))
        })?;
        mark(format!("served-{request}"))?;
        guest.finish::<()>()?;
    }
    recorder.stop()?;
    guest.call((), |()| agent::take::<Recorder>()?.stop())?;
    fs::write("guest.dat", guest.fetch("guest.dat")?)?;
    drop(guest);

    let lines = export::timeline("guest.dat host.dat")?;
    for request in REQUESTS {
        follow(&lines, request)?;
    }
    profile::run("pmuclock export host.dat guest.dat -o both.pftrace")?;

    // Each load of the module starts a new epoch, so a later recording cannot be merged with these.
    status::wait_for("unload", "allowed")?;
    module::unload()?;
    module::load()?;
    Recorder::of_self("-e sched:sched_switch -o later.dat")?.stop()?;
    profile::refused(
        "pmuclock export --text guest.dat later.dat",
        &["share no timeline", "epoch"],
    )
}

/// A machine, and how to know its line.
type Stage<'a> = (&'a str, &'a dyn Fn(&Line) -> bool);

fn follow(lines: &[Line], request: u8) -> Result<()> {
    let is_marker = |line: &Line, word| line.name == format!("{word}-{request}");
    let has = |line: &Line, key, value: u8| {
        line.number(key)
            .is_ok_and(|found| found == u64::from(value))
    };
    let is_exit = |line: &Line| line.name == EXIT && has(line, "val", request);
    let stages: [Stage; 5] = [
        ("host:", &|line| is_marker(line, "ready")),
        ("guest1:", &|line| is_marker(line, "sent")),
        ("guest1:", &|line| {
            line.name == "syscalls:sys_enter_write" && has(line, "count", 1)
        }),
        ("host:", &is_exit),
        ("host:", &|line| is_marker(line, "served")),
    ];
    let (mut rest, mut times) = (lines.iter(), Vec::new());
    for (stage, (machine, is_it)) in stages.into_iter().enumerate() {
        let line = rest.find(|line| line.machine.starts_with(machine) && is_it(line));
        let line = line
            .with_context(|| format!("request {request} has no stage {stage} after {times:?}"))?;
        times.push(line.ns);
    }
    let since = Vec::from_iter(times[2..].iter().map(|ns| ns - times[1]));
    note!("request {request}: guest kernel, host kernel and host user space after {since:?} ns");
    Ok(())
}
