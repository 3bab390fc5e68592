// SPDX-License-Identifier: GPL-2.0

//! Whom a trace follows, and for how long.

use super::{child, instance::Instance, Args};
use anyhow::{ensure, Context, Result};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{self, Command, ExitCode},
    thread,
    time::Duration,
};

const FILTERS: [&str; 2] = ["set_ftrace_pid", "set_event_pid"];
/// The kernel's `PID_NS_INIT_INO`.
const FIRST_NAMESPACE: u64 = 0xefff_fffc;

pub fn check(args: &Args) -> Result<()> {
    let namespace = fs::metadata("/proc/self/ns/pid");
    ensure!(
        namespace.map_or(true, |namespace| namespace.ino() == FIRST_NAMESPACE),
        "ftrace knows tasks by the host's pids, and this is a PID namespace: record from the host"
    );
    args.pid.iter().try_for_each(|&pid| threads(pid).map(drop))
}

fn threads(pid: u32) -> Result<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"));
    let entries = entries.with_context(|| format!("there is no process {pid}"))?;
    let names = entries.flatten().map(|entry| entry.file_name());
    Ok(names
        .map(|name| name.to_string_lossy().into_owned() + "\n")
        .collect())
}

fn is_running(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|text| !(text.contains("\nState:\tZ") && text.contains("\nThreads:\t1\n")))
}

/// Lets `events` record the subject, by giving it back its `cpumask`, and waits for the end.
pub fn follow(args: &Args, events: &Instance, cpumask: &str) -> Result<ExitCode> {
    let mut command = args.command.split_first().map(|(program, arguments)| {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    });
    match &mut command {
        Some(command) if !args.all && args.pid.is_empty() => admit(command, events, cpumask)?,
        _ => {
            let tasks = args.pid.iter().map(|&pid| threads(pid));
            let tasks: String = tasks.collect::<Result<_>>()?;
            for filter in events.having(FILTERS) {
                events.write(filter, &tasks)?;
            }
            events.write("tracing_cpumask", cpumask)?;
        }
    }
    if let Some(command) = &mut command {
        return child::run(command).map(child::exit_code);
    }
    eprintln!("pmuclock: recording; Ctrl-C ends it");
    let running = || args.pid.is_empty() || args.pid.iter().any(|&pid| is_running(pid));
    while !child::interrupted() && running() {
        thread::sleep(Duration::from_millis(100));
    }
    Ok(ExitCode::SUCCESS)
}

/// Has the new process make itself the subject, just before its exec.
fn admit(command: &mut Command, events: &Instance, cpumask: &str) -> Result<()> {
    let open = |name| {
        let path = events.path().join(name);
        let file = File::options().write(true).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))
    };
    let filters = events
        .having(FILTERS)
        .map(open)
        .collect::<Result<Vec<_>>>()?;
    let (mut mask, cpumask) = (open("tracing_cpumask")?, cpumask.to_owned());
    let enter = move || {
        let mut pid = [b' '; 16];
        write!(&mut pid[..], "{}", process::id())?;
        for mut filter in &filters {
            filter.write_all(&pid)?;
        }
        mask.write_all(cpumask.as_bytes())
    };
    // SAFETY: The closure neither allocates nor locks, so it is safe between fork and exec.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
