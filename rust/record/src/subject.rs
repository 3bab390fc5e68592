// SPDX-License-Identifier: GPL-2.0

//! The subject of a trace: which tasks it follows, and for how long.

use super::{
    child::{self, Running},
    instance::{entries, Instance},
    Args,
};
use crate::say;
use anyhow::{ensure, Context, Result};
use nix::{
    errno::Errno,
    poll::{poll, PollFd, PollFlags, PollTimeout},
};
use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, FromRawFd, OwnedFd},
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::{self, Command, ExitStatus},
    time::Duration,
};

const FILTERS: [&str; 2] = ["set_ftrace_pid", "set_event_pid"];
/// The kernel's `PID_NS_INIT_INO`.
const FIRST_NAMESPACE: u64 = 0xefff_fffc;

pub struct Subject<'a> {
    args: &'a Args,
    /// The processes whose end the recording waits for.
    awaited: Vec<OwnedFd>,
    command: Option<Running>,
}

impl<'a> Subject<'a> {
    pub fn new(args: &'a Args) -> Result<Self> {
        let namespace = fs::metadata("/proc/self/ns/pid");
        ensure!(
            namespace.map_or(true, |namespace| namespace.ino() == FIRST_NAMESPACE),
            "ftrace knows tasks by the host's pids, and this is a PID namespace: record from the host"
        );
        child::allow_more_files()?;
        let open = |&pid| process_of(pid).with_context(|| format!("there is no process {pid}"));
        let awaited: Vec<_> = args.pid.iter().map(open).collect::<Result<_>>()?;
        Ok(Self {
            args,
            awaited: if args.is_joint() { Vec::new() } else { awaited },
            command: None,
        })
    }

    /// Switches `events` on for the subject, and runs any command. With `perf`, it runs that instead
    /// and leaves the command to it. The function beside it tells whether perf is ready.
    pub fn start(
        &mut self,
        events: &Instance,
        perf: Option<(Command, impl Fn() -> bool)>,
    ) -> Result<()> {
        let (args, (perf, is_ready)) = (self.args, perf.unzip());
        let mut command = perf.or_else(|| {
            let mut command = Command::new(args.command.first()?);
            command.args(&args.command[1..]);
            Some(command)
        });
        child::check_not_interrupted()?;
        let follows_command = args.follows_tasks() && args.pid.is_empty();
        match &mut command {
            Some(_) if follows_command && is_ready.is_some() => {}
            Some(command) if follows_command => admit(command, events)?,
            _ => {
                let tasks = args.pid.iter().map(|pid| format!("/proc/{pid}/task"));
                let tasks = tasks.flat_map(|directory| entries(directory.as_ref()));
                let tasks = tasks.filter_map(|task| Some(task.file_name()?.to_str()?.to_owned()));
                let tasks = Vec::from_iter(tasks).join(" ");
                ensure!(
                    tasks.is_empty() == args.pid.is_empty(),
                    "the process has ended"
                );
                for filter in events.having(FILTERS) {
                    // Any task may take a vCPU's CPU or cause an exit, so all keep their events.
                    let is_for_all = args.is_joint() && filter == FILTERS[1];
                    events.write(filter, if is_for_all { "" } else { &tasks })?;
                }
                events.write("tracing_on", "1")?;
            }
        }
        if let Some(command) = &mut command {
            let running = self.command.insert(Running::spawn(command)?);
            self.awaited = vec![process_of(running.id())?];
        }
        if let Some(is_ready) = is_ready {
            let has_begun = || is_ready() && events.read("tracing_on").is_ok_and(|on| on == "1");
            let mut perf = [PollFd::new(self.awaited[0].as_fd(), PollFlags::POLLIN)];
            while !has_begun() && poll(&mut perf, 20u8) != Ok(1) {}
            ensure!(has_begun(), "perf ended before the recording began");
        }
        if args.command.is_empty() && !args.is_joint() {
            say!("recording; Ctrl-C ends it");
        }
        Ok(())
    }

    /// The pid of the perf that samples the subject, if there is one.
    pub fn perf(&self) -> Option<u32> {
        self.args
            .perf
            .as_ref()
            .and(self.command.as_ref().map(Running::id))
    }

    /// Ends the recording, and tells whether it is over. It is not if perf has yet to finish.
    pub fn end(&self) -> bool {
        self.command.as_ref().map(Running::interrupt).is_none()
    }

    /// Waits for a while at most, and tells whether the recording is over.
    pub fn wait(&mut self, longest: Duration) -> Result<bool> {
        let first = self.awaited.first();
        let mut first = Vec::from_iter(first.map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)));
        match poll(&mut first, PollTimeout::try_from(longest)?) {
            // perf gets the signal too, and its last samples still need sync records.
            Ok(0) | Err(Errno::EINTR) => Ok(child::interrupted() && self.perf().is_none()),
            Ok(_) => {
                self.awaited.remove(0);
                Ok(self.awaited.is_empty())
            }
            Err(error) => Err(error).context("cannot wait for the process"),
        }
    }

    /// Waits for the command, if there is one.
    pub fn finish(self) -> Result<Option<ExitStatus>> {
        self.command.map(Running::wait).transpose()
    }
}

/// A descriptor that can be read once the whole process of the thread `tid` has ended.
pub fn process_of(tid: u32) -> Result<OwnedFd> {
    let status = fs::read(format!("/proc/{tid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:\t"));
    let pid: libc::pid_t = pid.context("its status has no Tgid")?.parse()?;
    // SAFETY: It takes no pointer.
    match unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } {
        // SAFETY: The descriptor is new, and nothing else owns it.
        descriptor @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
        _ => Err(io::Error::last_os_error().into()),
    }
}

/// Has the new process make itself the subject, just before its exec.
pub fn admit(command: &mut Command, events: &Instance) -> Result<()> {
    let open = |name| {
        let path = events.path.join(name);
        let file = File::options().write(true).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))
    };
    let filters = events.having(FILTERS).map(open);
    let filters = filters.collect::<Result<Vec<_>>>()?;
    let mut switch = open("tracing_on")?;
    let enter = move || {
        let mut pid = [b' '; 16];
        write!(&mut pid[..], "{}", process::id())?;
        for mut filter in &filters {
            filter.write_all(&pid)?;
        }
        switch.write_all(b"1")
    };
    // SAFETY: The closure neither allocates nor locks, so it is safe between fork and exec.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
