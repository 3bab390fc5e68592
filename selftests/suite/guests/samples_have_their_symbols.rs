// SPDX-License-Identifier: GPL-2.0

//! A guest's samples have its own stacks and names, though the host has none of its programs. A
//! region of its program stands above its kernel's calls and its host's.

use pmuclock::Region;
use std::{fs::File, hint::black_box, os::unix::fs::FileExt, time::Instant};
use testlib::{export, joint, prelude::*, profile, trace, trace::Recorder};

pub const TEST: Test = Test::new(run, joint::NEEDS).timeout(3000).disruptive();

#[inline(never)]
fn spins_in_the_guest() {
    let start = Instant::now();
    while start.elapsed() < ms(300) {
        (0..100_000).for_each(|turn| _ = black_box(turn));
    }
}

fn run() -> Result<()> {
    module::load()?;
    let mut guest = joint::boot("1", &["/usr/bin/perf"])?;
    let mut record = joint::record(&mut [&mut guest], "joint.dat")?;
    let perf = "-g -e cpu-clock -F 100 -B -N --no-bpf-event";
    record.arg(format!(
        "--guest-options=-p 1 -g pci_read_config --buffer-kb 1024 '--perf={perf}'"
    ));
    let recorder = Recorder::start(record.args(["-e", "sched_switch"]))?;
    guest.call((), |()| {
        spins_in_the_guest();
        // This program has no frame pointers, but the kernel's stacks can be followed.
        trace::work(&mut vec![0; 4 << 20])?;
        let (config, _region) = (
            File::open(joint::config_space()?)?,
            Region::begin("probing"),
        );
        Ok(config.read_exact_at(&mut [0; 2], 0)?)
    })?;
    let said = recorder.stop()?;
    ensure!(!said.contains("warning"), "{said}");
    drop(guest);

    let lines = export::timeline("joint.dat")?;
    let samples = Vec::from_iter(lines.iter().filter(|line| line.kind == "sample"));
    let own = samples
        .iter()
        .filter(|line| line.name.ends_with("spins_in_the_guest"))
        .count();
    note!("{own} of {} samples are in the guest's loop", samples.len());
    ensure!(
        own >= 20
            && samples
                .iter()
                .all(|line| line.machine.starts_with("guest1:"))
    );
    ensure!(
        samples
            .iter()
            .any(|line| line.note("stack").is_some()
                && format!("{line:?}").contains("sys_getrandom")),
        "no sample has a stack"
    );
    let folded = profile::run("pmuclock report --folded joint.dat")?;
    let is_whole = |line: &str| {
        line.contains(";init;probing;pci_read_config;")
            && line.ends_with(char::is_numeric)
            && line.contains("[VMM]")
    };
    ensure!(folded.lines().any(is_whole), "{folded}");
    Ok(())
}
