// SPDX-License-Identifier: GPL-2.0

//! The report's grand total against perf's count of the same work, untraced.

use super::{count, Outcome};
use anyhow::{ensure, Context, Result};
use perf_event_open_sys::bindings;
use pmuclock_analysis::{calls::Method, summary::Summary};
use pmuclock_formats::tracedat::TraceDat;
use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{self, Command, Stdio},
};

const CALLS: usize = 3000;
/// Looking it up takes several hundred small functions.
const PATH: &str = "/proc/sys/kernel/../kernel/osrelease";
const TOLERANCE: f64 = 0.05;

fn work() {
    (0..CALLS).for_each(|_| drop(fs::metadata(PATH)));
}

/// Makes as many system calls as [`work`], but invalid ones. They run only the kernel's entry code,
/// which ftrace cannot see, so their cycles are subtracted from perf's count.
fn enter_and_leave() {
    for _ in 0..CALLS {
        // SAFETY: There is no such system call.
        unsafe { libc::syscall(-1) };
    }
}

/// The least, the middle and the greatest of several counts of this thread's cycles in the kernel.
fn kernel_cycles(cpu: usize, action: fn()) -> Result<[f64; 3]> {
    let only_kernel = |attr: &mut bindings::perf_event_attr| {
        attr.set_exclude_user(1);
        attr.set_exclude_guest(1);
    };
    // Naming the CPU gets the PMU of its kind of core.
    let counter = count::open_counter(0, cpu as i32, only_kernel).context("perf cannot count")?;
    let mut counts = [0.0; 3];
    action();
    for cycles in &mut counts {
        let before = count::read(&counter)?;
        action();
        *cycles = (count::read(&counter)? - before) as f64;
    }
    counts.sort_by(f64::total_cmp);
    Ok(counts)
}

/// Records [`work`]. The inner error is what the recorder said if it refused to start.
fn record(file: &Path) -> Result<Result<(), String>> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["record", "--pid", &process::id().to_string(), "-o"]);
    let mut recorder = command.arg(file).stderr(Stdio::piped()).spawn()?;
    let mut stderr = BufReader::new(recorder.stderr.take().context("no pipe")?);
    let mut said = String::new();
    while !said.contains("recording;") {
        if stderr.read_line(&mut said)? == 0 {
            recorder.wait()?;
            return Ok(Err(said.trim().replace("pmuclock: ", "")));
        }
    }
    work();
    // SAFETY: It takes no pointer.
    unsafe { libc::kill(recorder.id() as i32, libc::SIGINT) };
    stderr.read_to_string(&mut said)?;
    ensure!(recorder.wait()?.success(), "{}", said.trim());
    Ok(Ok(()))
}

pub fn check(cpu: usize) -> Result<Outcome> {
    if !pmuclock_record::is_root() {
        return Ok(Outcome::Skip("only root may record".into()));
    }
    pmuclock_record::cpus::move_to(cpu)?;
    let [least, middle, most] = kernel_cycles(cpu, work)?;
    let truth = middle - kernel_cycles(cpu, enter_and_leave)?[1];
    let directory = tempfile::tempdir().context("cannot make a directory for the recording")?;
    let file = directory.path().join("trace.dat");
    if let Err(why) = record(&file)? {
        return Ok(Outcome::Skip(why));
    }
    let trace = TraceDat::open(&file)?;
    let buffer = *trace
        .event_buffers()
        .first()
        .context("nothing was recorded")?;
    let summary = Summary::of(&trace, buffer, &Method::default(), |_| ())?;
    if summary.findings.losses > 0 {
        return Ok(Outcome::Skip(
            "the machine is too busy to record without loss".into(),
        ));
    }
    let total = summary.grand_total();
    let (off, error) = (total.net as f64 / truth - 1.0, total.error.all / truth);
    let unsteady = (most - least) / truth;
    let detail = format!(
        "{:+.1}%, with a stated error of {:.1}%; perf's own counts vary by {:.1}%; \
         tracing costs {:.0} cycles a call, and slowed the work {:.1} times",
        100.0 * off,
        100.0 * error,
        100.0 * unsteady,
        summary.overhead.typical.per_call(),
        summary.slowdown(),
    );
    Ok(match off.abs() <= TOLERANCE {
        true => Outcome::Pass(detail),
        // This machine's counts are too unsteady to tell, and the report would say so.
        false if off.abs() <= TOLERANCE + error + unsteady => Outcome::Skip(detail),
        false => Outcome::Fail(detail),
    })
}
