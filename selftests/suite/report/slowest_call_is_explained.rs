// SPDX-License-Identifier: GPL-2.0

//! Among many small reads of a pipe, `report --slowest` finds the large one that had to wait. It
//! says when that was, where the cycles went, how long it slept, who woke it, and, where the kernel
//! can record them, what its arguments were.

use nix::{
    time::ClockId,
    unistd::{gettid, pipe, read, write},
};
use std::{sync::mpsc, thread};
use testlib::{clock, prelude::*, profile, trace, tracefs};

pub const TEST: Test = Test::new(run, trace::NEEDS).timeout(300).disruptive();

const SMALL: usize = 8;
const LARGE: usize = 60 << 10;

fn run() -> Result<()> {
    module::load()?;
    cpu::pin(cpu::first())?;
    let has_arguments = file::exists(format!("{}/options/funcgraph-args", tracefs::ROOT));
    if !has_arguments {
        let line = "pmuclock record --args --graph vfs_read -- true";
        profile::refused(line, &["cannot record arguments"])?;
    }
    let options = ["--graph vfs_read", "--graph vfs_read --args"][usize::from(has_arguments)];
    let now = || clock::read(ClockId::CLOCK_MONOTONIC_RAW);
    let ((output, input), mut buffer) = (pipe()?, vec![1; LARGE]);
    let (mut began, mut written, mut ended, mut writer) = (0, 0, 0, 0);
    trace::record("trace.dat", options, || {
        for _ in 0..40 {
            write(&input, &[0; SMALL])?;
            read(&output, &mut buffer[..SMALL])?;
        }
        let (ready, started) = mpsc::channel();
        thread::scope(|scope| {
            let other = scope.spawn(|| {
                cpu::pin(cpu::last())?;
                ready.send(())?;
                wait::sleep(ms(400));
                let time = now()?;
                write(&input, &vec![0; LARGE])?;
                anyhow::Ok((gettid().as_raw(), time))
            });
            started.recv()?;
            began = now()?;
            ensure!(read(&output, &mut buffer)? == LARGE);
            ended = now()?;
            (writer, written) = other.join().ok().context("a thread panicked")??;
            Ok(())
        })
    })?;

    note!(
        "{}",
        profile::run("pmuclock report --slowest vfs_read --calls 3 --limit 12")?
    );
    let json = trace::json("--slowest vfs_read")?;
    let (slowest, typical) = (&json["calls"][0], &json["typical"]);
    let number = |value: &serde_json::Value| value.as_u64().context("a figure is missing");
    let (time, asleep) = (number(&slowest["time_ns"])?, number(&slowest["asleep_ns"])?);
    ensure!(slowest["pid"] == gettid().as_raw() && slowest["cpu"] == cpu::first());
    // An emulated CPU may stall between its sync records, which puts a time's estimate out.
    ensure!(
        time.abs_diff(began) < 20_000_000,
        "it began at {began}, not at {time}"
    );
    let least = (written - began) * 9 / 10;
    ensure!(
        (least..ended - began).contains(&asleep),
        "it slept {asleep} ns, of {}",
        ended - began
    );
    let sleep = &slowest["absences"][0];
    let in_pipe = sleep["function"]
        .as_str()
        .is_some_and(|it| it.contains("pipe_read"));
    ensure!(
        in_pipe && sleep["waker"]["pid"] == writer,
        "{writer} woke it: {sleep}"
    );
    ensure!(sleep["waker"]["cpu"] == cpu::last() && typical["asleep_ns"] == 0);

    let tree = json["tree"].as_array().context("no tree")?;
    let calls_of = |side: &str| {
        let nodes = tree.iter().filter(|node| node["function"] == "schedule");
        nodes
            .filter_map(|node| node[side]["calls"].as_u64())
            .sum::<u64>()
    };
    ensure!(calls_of("slowest") > 0 && calls_of("typical") == 0);

    for (call, size) in [(slowest, LARGE), (typical, SMALL)] {
        let expected = [buffer.as_ptr() as usize, size].map(|number| format!("{number:#x}"));
        let arguments = call["arguments"].as_array().context("no arguments")?;
        match has_arguments {
            true => ensure!(
                arguments.len() == 6 && arguments[1..3] == expected,
                "{call}"
            ),
            false => ensure!(arguments.is_empty(), "{call}"),
        }
        ensure!(
            call["returned"].is_null() || call["returned"] == expected[1],
            "{call}"
        );
    }
    Ok(())
}
