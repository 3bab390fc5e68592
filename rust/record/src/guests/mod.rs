// SPDX-License-Identifier: GPL-2.0

//! `pmuclock record --guest`: a host's recording, with those of its guests attached.
//!
//! The host starts first and stops last, so that it has every exit of the guests' recordings.

pub mod agent;
mod link;
mod protocol;

use crate::instance::{entries, Instance};
use crate::trace::{self, Partners};
use crate::{child, child::Running, output, say, subject, sync, Args};
use anyhow::{bail, ensure, Context, Result};
use link::{Limits, Link, Stage};
use nix::poll::{poll, PollFd, PollFlags};
use pmuclock_formats::roster::{Member, Roster};
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::attachments::{attach, Kind};
use pmuclock_formats::tracedat::{kvm, Lists, TraceDat};
use protocol::{Order, Words};
use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufRead, BufReader},
    os::fd::{AsFd, OwnedFd},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};
use tempfile::TempPath;

const MOST_GUESTS: usize = 256;

pub fn record(args: &Args) -> Result<ExitCode> {
    let mut guests = Guests::new(args)?;
    let mut own = args.clone();
    (own.clock, own.command) = (Timebase::MonoRaw, Vec::new());
    own.joint_events = [&kvm::HOST_EVENTS[..], &kvm::HANDLERS].concat();
    if own.pid.is_empty() && !own.all {
        own.pid.clone_from(&guests.vmms);
    }
    let ending = trace::record(&own, &mut guests)?;
    let path = args.output.as_deref().unwrap_or(Path::new("trace.dat"));
    say!("wrote {}", path.display());
    let status = match (guests.workload.take(), guests.runner) {
        (Some((running, _)), _) => crate::shell_status(running.wait()?),
        (None, Some(index)) => guests.links[index].state().status.unwrap_or(1),
        (None, None) => 0,
    };
    Ok(status
        .max((ending.early || guests.lacks_some).into())
        .into())
}

struct Guests<'a> {
    args: &'a Args,
    /// Each guest's command, and its options.
    wanted: Vec<(Vec<OsString>, Words)>,
    links: Vec<Link>,
    /// The files that take the guests' recordings until those are attached.
    parts: Vec<TempPath>,
    /// The processes that have mapped a page for a guest.
    vmms: Vec<u32>,
    /// The index of the guest that runs the workload.
    runner: Option<usize>,
    /// The workload, if it runs here, and a descriptor that can be read once it has ended.
    workload: Option<(Running, OwnedFd)>,
    /// When the present step began.
    since: Instant,
    is_launched: bool,
    lacks_some: bool,
}

fn split(option: &str, value: &OsStr) -> Result<Words> {
    let words = shlex::bytes::split(value.as_bytes());
    words.with_context(|| format!("{option} {value:?} has an unclosed quote"))
}

fn vmms() -> Vec<u32> {
    let pids = entries("/proc".as_ref());
    let pids = pids.filter_map(|path| path.file_name()?.to_str()?.parse().ok());
    let has_page = |pid: &u32| {
        let maps = File::open(format!("/proc/{pid}/maps")).map(BufReader::new);
        let mut lines = maps
            .into_iter()
            .flat_map(|it| it.split(b'\n').map_while(Result::ok));
        lines.any(|line| line.ends_with(b"/pmuclock/vm"))
    };
    pids.filter(has_page).collect()
}

fn threads(pid: u32) -> Vec<u32> {
    let tasks = format!("/proc/{pid}/task");
    let tid = |path: std::path::PathBuf| path.file_name()?.to_str()?.parse().ok();
    entries(tasks.as_ref()).filter_map(tid).collect()
}

impl<'a> Guests<'a> {
    /// Checks the command line. It runs nothing.
    fn new(args: &'a Args) -> Result<Self> {
        let (count, options) = (args.guest.len(), &args.guest_options);
        ensure!(
            count <= MOST_GUESTS,
            "{MOST_GUESTS} guests are the most: record fewer"
        );
        ensure!(
            options.len() <= 1 || options.len() == count,
            "there are {count} guests and {} of --guest-options: give it once, or once for each",
            options.len()
        );
        let runner = args.run_in.map(|number| number.get() - 1);
        ensure!(
            runner.is_none_or(|index| index < count),
            "--run-in counts the guests from 1, and there are {count}"
        );
        let mut wanted = Vec::new();
        for (index, command) in args.guest.iter().enumerate() {
            let words = split("--guest", command)?;
            ensure!(
                !words.is_empty(),
                "--guest needs a command, such as 'ssh vm1'"
            );
            let own = options.get(index).or(options.first());
            let own = own.map_or(Ok(Vec::new()), |it| split("--guest-options", it))?;
            protocol::guest_args(&own, "trace.dat".as_ref())?;
            wanted.push((words.into_iter().map(OsString::from_vec).collect(), own));
        }
        Ok(Self {
            args,
            wanted,
            links: Vec::new(),
            parts: Vec::new(),
            vmms: vmms(),
            runner,
            workload: None,
            since: Instant::now(),
            is_launched: false,
            lacks_some: false,
        })
    }

    fn tell(&mut self, order: fn() -> Order) {
        self.links.iter().for_each(|link| link.send(order()));
        self.since = Instant::now();
    }

    /// Waits until every guest has reached `stage` or is lost. A signal ends the wait, though
    /// not the one that ended the recording.
    fn reach(&mut self, stage: Stage) {
        let signals = if stage > Stage::Prepared {
            child::signals()
        } else {
            0
        };
        for link in &mut self.links {
            link.reach(stage, self.since, signals);
        }
    }

    /// Until the recording has begun, nothing is lost by stopping for a guest that its user can mend.
    fn check_ready(&self) -> Result<()> {
        child::check_not_interrupted()?;
        let lost = |link: &Link| link.state().lost.is_some();
        let is_hopeless =
            self.links.iter().all(lost) || self.runner.is_some_and(|it| lost(&self.links[it]));
        let reason = |link: &Link| {
            let state = link.state();
            let why = state
                .lost
                .as_ref()
                .filter(|_| is_hopeless || state.refused)?;
            Some(format!("{} is not ready: {why}", link.name()))
        };
        let reasons = Vec::from_iter(self.links.iter().filter_map(reason));
        ensure!(reasons.is_empty(), reasons.join("\npmuclock: "));
        Ok(())
    }

    /// Runs the workload, now that every guest is being recorded.
    fn launch(&mut self) -> Result<()> {
        self.is_launched = true;

        for link in &self.links {
            if let Some(why) = &link.state().lost {
                say!("warning: going on without {}: {why}", link.name());
            }
        }
        self.since = Instant::now();
        match (self.runner, self.args.command.split_first()) {
            (Some(index), _) => {
                let words = self.args.command.iter();
                let command = words.map(|word| word.as_bytes().into()).collect();
                self.links[index].send(Order::Run { command });
            }
            (None, Some((program, arguments))) => {
                let running = Running::spawn(Command::new(program).args(arguments))?;
                let ended = subject::process_of(running.id())?;
                self.workload = Some((running, ended));
            }
            (None, None) => say!("recording; Ctrl-C ends it"),
        }
        Ok(())
    }

    /// Attaches a guest's recording if it is a whole one.
    fn keep(link: &Link, file: &File) -> Result<()> {
        let state = link.state();
        if state.stage < Stage::Delivered {
            bail!(state.lost.clone().unwrap_or_default());
        }
        let trace = TraceDat::read_untrusted(link.file.try_clone()?);
        let trace = trace.context("what it sent is no recording")?;
        ensure!(trace.note.is_some(), "what it sent has no note");
        attach(file, Kind::Guest, &link.file).context("its recording cannot be stored")
    }
}

impl Partners for Guests<'_> {
    fn connect(&mut self, output: &Path) -> Result<()> {
        ensure!(
            !self.vmms.is_empty(),
            "no VM on this host has opted in: see `pmuclock vm attach --help`"
        );
        ensure!(
            Instance::top().has("events/kvm/kvm_exit"),
            "this kernel has no event kvm:kvm_exit: record on the host of the guests"
        );
        let limits = Limits {
            bytes: u64::from(self.args.guest_limit_mb.get()) << 20,
            patience: Duration::from_secs(self.args.guest_timeout.get().into()),
        };
        for (number, (words, options)) in (1..).zip(&self.wanted) {
            let name = format!("guest{number}");
            let (file, path) = output::beside(output, &name, 0o600)?.into_parts();
            self.parts.push(path);
            let link = Link::open(name, words, file, limits)?;
            link.send(Order::Check {
                options: options.clone(),
                most_bytes: limits.bytes,
            });
            self.links.push(link);
        }
        self.since = Instant::now();
        self.reach(Stage::Checked);
        let (epoch, mut boots) = (sync::origin()?.host_epoch, BTreeSet::new());
        for link in &self.links {
            let mut state = link.state();
            let why = if state.stage < Stage::Checked {
                continue;
            } else if epoch.as_ref() != Some(&state.epoch) {
                "its kvm_host follows another host, or an earlier load of this host's module: \
                 record on its own host, and see `pmuclock status` in the guest"
            } else if !boots.insert(state.boot_id.clone()) {
                "it is the same machine as an earlier guest: name each once"
            } else {
                continue;
            };
            (state.lost, state.refused) = (Some(why.into()), true);
        }
        self.check_ready()?;
        self.tell(|| Order::Prepare);
        Ok(())
    }

    fn before_start(&mut self, lists: &mut Lists) -> Result<()> {
        self.reach(Stage::Prepared);
        for &pid in &self.vmms {
            let tids = threads(pid).into_iter();
            lists.joint.vmms.extend(tids.map(|tid| (tid, pid)));
        }
        lists.recorder.extend(threads(std::process::id()));
        self.check_ready()
    }

    fn after_start(&mut self, _: &mut Lists) -> Result<()> {
        self.tell(|| Order::Start);
        Ok(())
    }

    /// The guests' start is awaited here, because the recorder folds functions between two calls.
    fn is_over(&mut self) -> Result<bool> {
        if !self.is_launched {
            let (since, mut links) = (self.since, self.links.iter_mut());
            if !links.all(|link| link.is_settled(Stage::Started, since)) {
                return Ok(false);
            }
            self.launch()?;
        }
        Ok(match (self.runner, &self.workload) {
            (Some(index), _) => self.links[index].has_run(self.since),
            (None, Some((_, ended))) => {
                poll(&mut [PollFd::new(ended.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1)
            }
            (None, None) => false,
        })
    }

    fn before_stop(&mut self, _: &mut Lists) {
        self.tell(|| Order::Stop);
        self.reach(Stage::Stopped);
        self.since = Instant::now();
    }

    fn finish(&mut self, file: &File) -> Result<()> {
        self.reach(Stage::Delivered);
        let mut roster = Roster::default();
        for (link, command) in self.links.iter_mut().zip(&self.args.guest) {
            let lost = Self::keep(link, file).err();
            let lost = lost.map(|why| format!("{why:#}").replace(char::is_control, "?"));
            if let Some(why) = &lost {
                say!("warning: the recording lacks {}: {why}", link.name());
                self.lacks_some = true;
                link.give_up(why.clone());
            }
            let _ = link.file.set_len(0);
            let command = command.to_string_lossy().into();
            roster.0.push(Member { command, lost });
        }
        let text = io::Cursor::new(roster.to_string());
        attach(file, Kind::Roster, text).context("the recording lacks its guests")
    }
}
