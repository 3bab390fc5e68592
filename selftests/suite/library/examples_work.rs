// SPDX-License-Identifier: GPL-2.0

//! The examples, in Rust and in C, linked with the shared library and with the static one.

use std::{fs, process::Command};
use testlib::{library, prelude::*};

pub const TEST: Test = Test::new(
    run,
    &[Need::Pmu, Need::Program("pmuclock-example-region-c")],
);

fn region(program: &str, tunables: &str, mode: &str, kernel: &Device) -> Result<()> {
    let before = kernel.read()?;
    let text = process::output(Command::new(program).env("GLIBC_TUNABLES", tunables))?;
    let most = kernel.read()? - before;
    note!("{program}: {text}");
    let cycles = text
        .split_once(" cycles")
        .and_then(|(rest, _)| rest.split_whitespace().last());
    let cycles: u64 = cycles.context("no count")?.parse()?;
    ensure!(
        text.contains(mode) && (100_000..most).contains(&cycles),
        "expected {mode}"
    );
    Ok(())
}

/// Expects the header and eight loads, A and B in turn at one address, stamped in order.
fn jit(program: &str, kernel: &Device) -> Result<()> {
    let mut last = kernel.read()?;
    process::output(Command::new(program).args([CYCLES, "1000"]))?;
    let name = file::names(".")
        .into_iter()
        .find(|name| name.starts_with("jit-"));
    let name = name.context("no jitdump")?;
    let dump = fs::read(&name)?;
    fs::remove_file(name)?;
    let word = |at: usize| {
        let bytes = dump.get(at..at + 8).context("cut short")?;
        anyhow::Ok(u64::from_ne_bytes(bytes.try_into()?))
    };
    ensure!(
        word(0)? == (1 << 32) | 0x4a69_5444 && word(32)? == 1 << 32,
        "a bad header"
    );
    let mut at = 40;
    for name in ["function_a\0", "function_b\0"].repeat(4) {
        let (size, stamp) = (word(at)? >> 32, word(at + 8)?);
        ensure!(
            stamp > last && word(at + 32)? == word(72)?,
            "a bad stamp or address"
        );
        ensure!(
            dump[at + 56..].starts_with(name.as_bytes()),
            "expected {name}"
        );
        (at, last) = (at + size as usize, stamp);
    }
    ensure!(at == dump.len() && kernel.read()? > last, "a bad end");
    Ok(())
}

fn run() -> Result<()> {
    module::load()?;
    let (_page, kernel) = (library::direct(CYCLES)?, Device::open(CYCLES)?);
    for program in ["pmuclock-example-region", "pmuclock-example-region-c"] {
        region(program, "", "direct", &kernel)?;
        region(
            program,
            "glibc.pthread.rseq=0",
            "restartable sequences",
            &kernel,
        )?;
    }
    for program in ["pmuclock-example-jit", "pmuclock-example-jit-c"] {
        jit(program, &kernel).context(program)?;
    }
    Ok(())
}
