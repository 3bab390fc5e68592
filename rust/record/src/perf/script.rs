// SPDX-License-Identifier: GPL-2.0

//! Runs `perf script`, since only perf knows where each program's symbols are kept.

use super::{locate, MISSING};
use anyhow::{ensure, Context, Result};
use std::{
    io::BufReader,
    path::{self, Path},
    process::{ChildStdout, Command, Stdio},
};

/// Gives what `read` makes of perf's output.
pub fn run<T>(
    profile: &Path,
    options: &[&str],
    read: impl FnOnce(BufReader<ChildStdout>) -> Result<T>,
) -> Result<T> {
    let mut perf = Command::new(locate::real_perf().context(MISSING)?);
    perf.arg("script").args(options);
    perf.arg("-i").arg(path::absolute(profile)?);
    perf.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut perf = perf.spawn().context("cannot run perf")?;
    // If `read` gives up early, it closes the pipe, and that ends perf.
    let result = read(BufReader::new(
        perf.stdout.take().context("perf has no output")?,
    ));
    let (status, result) = (perf.wait()?, result?);
    ensure!(status.success(), "`perf script` ended with {status}");
    Ok(result)
}
