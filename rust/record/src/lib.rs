// SPDX-License-Identifier: GPL-2.0

//! Records a trace or a profile, together with what the analysis needs in order to read it. The
//! public modules give access to the machine, and the other commands use them too.

pub mod cpus;
pub mod device;
pub mod latency;
pub mod module;
pub mod output;
pub mod perf;
pub mod sysroot;

mod calibrate;
mod child;
mod copy;
mod counts;
mod disk;
mod elf;
mod files;
mod fold;
mod functions;
mod guests;
mod handover;
mod instance;
mod journal;
mod probes;
mod profile;
mod sampler;
mod setup;
mod shared;
mod stream;
mod subject;
mod sync;
mod tables;
mod top;
mod trace;
mod traps;
mod watch;

pub use guests::agent::serve;
pub use journal::{sweep, tidy, TidyArgs};
pub use sampler::{admit, AdmitArgs};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use pmuclock_formats::sync::Timebase;
use std::{
    ffi::OsString,
    num::{NonZeroU32, NonZeroUsize},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// Prints a line on stderr. Unlike `eprintln!`, it carries on if nobody is listening.
#[macro_export]
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let line = format!("pmuclock: {}\n", format_args!($($argument)*));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }};
}

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Trace this kernel function, or a program's as PATH:FUNCTION, and all that it calls in the
    /// kernel; * matches anything [default: every kernel function, unless -e is given]
    #[arg(short, long, value_name = "FUNCTION")]
    graph: Vec<String>,
    /// Record this trace event, named as for trace-cmd
    #[arg(short, long)]
    event: Vec<String>,
    /// Charge these hardware events to every call too: up to four, named as for perf
    #[arg(long, value_name = "EVENT,...", conflicts_with_all = ["perf", "flight_recorder"])]
    count: Vec<String>,
    /// Trace this process and its new children; a program then only sets the duration
    #[arg(short, long)]
    pid: Vec<u32>,
    /// Trace the whole system while the program runs [default with neither a program nor --pid]
    #[arg(short, long, conflicts_with = "pid")]
    all: bool,
    /// Go on tracing the small, hot functions too, rather than fold them into their callers
    #[arg(long)]
    no_fold: bool,
    /// Record each call's arguments too, for `report --slowest`; this needs Linux 6.15 and BTF
    #[arg(long = "args", conflicts_with = "perf")]
    arguments: bool,
    /// Keep only the latest events that fit the buffers
    #[arg(long, conflicts_with = "perf")]
    flight_recorder: bool,
    /// The size of each CPU's buffer of events [default: 16384, and at most 256 MB in all]
    #[arg(long, value_name = "KB")]
    buffer_kb: Option<u32>,
    /// Record a profile with perf, and give `perf record` these options; with --graph or -e, the
    /// trace holds the profile
    #[arg(long, value_name = "OPTIONS", num_args = 0..=1,
          require_equals = true, default_missing_value = "")]
    perf: Option<OsString>,
    /// The file to write, which must not exist [default: trace.dat, or perf.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The clock of the stamps; with --guest it is mono_raw
    #[arg(long, default_value = "pmu_cycles", conflicts_with = "guest",
          value_parser = PossibleValuesParser::new(Timebase::all().map(Timebase::name))
              .try_map(|name| Timebase::named(&name).ok_or("no such clock")))]
    clock: Timebase,
    /// The size of each CPU's buffer of sync records [default: the kernel's]
    #[arg(long, value_name = "KB")]
    sync_buffer_kb: Option<u32>,
    /// Record a KVM guest too, through this command that runs a program in it, such as 'ssh vm1'
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["count", "flight_recorder"])]
    guest: Vec<OsString>,
    /// What to record in the guests, such as '-g vfs_read -e block'; give it once for all of them,
    /// or once for each
    #[arg(
        long,
        value_name = "OPTIONS",
        requires = "guest",
        allow_hyphen_values = true
    )]
    guest_options: Vec<OsString>,
    /// Run the program in the Nth guest, counting from 1, and not on this host
    #[arg(long, value_name = "N", requires_all = ["guest", "command"])]
    run_in: Option<NonZeroUsize>,
    /// The most that a guest may send
    #[arg(long, value_name = "MB", default_value = "1024", requires = "guest")]
    guest_limit_mb: NonZeroU32,
    /// How long to wait for each of a guest's answers
    #[arg(
        long,
        value_name = "SECONDS",
        default_value = "120",
        requires = "guest"
    )]
    guest_timeout: NonZeroU32,
    /// The program to run, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    /// The events by which a host's and its guests' recordings are joined, where the kernel has them.
    #[arg(skip)]
    joint_events: Vec<&'static str>,
}

impl Args {
    /// Whether this machine is recorded together with its host or its guests.
    fn is_joint(&self) -> bool {
        !self.joint_events.is_empty()
    }

    fn traces_functions(&self) -> bool {
        !self.graph.is_empty() || self.event.is_empty()
    }

    /// The kernel functions that `--graph` names.
    fn kernel_functions(&self) -> Vec<&str> {
        let graphs = self.graph.iter().map(String::as_str);
        graphs.filter(|graph| !probes::is_wanted(graph)).collect()
    }

    /// Whether the kernel's calls are recorded only within those functions. A program's function may
    /// call anything, so with one of those all calls are recorded.
    fn limits_calls(&self) -> bool {
        let is_limit = |graph: &String| graph != "*" && !probes::is_wanted(graph);
        !self.graph.is_empty() && self.graph.iter().all(is_limit)
    }

    /// Whether only some tasks are traced.
    fn follows_tasks(&self) -> bool {
        !(self.pid.is_empty() && (self.all || self.command.is_empty()))
    }

    /// A flight recorder never folds, because it reads no events until its end.
    fn folds(&self) -> bool {
        !self.no_fold && !self.flight_recorder
    }

    fn tracer(&self) -> &'static str {
        match self.traces_functions() {
            true => "function_graph",
            false => "nop",
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match &args.perf {
        _ if !args.guest.is_empty() => guests::record(args),
        Some(options) if args.graph.is_empty() && args.event.is_empty() => {
            anyhow::ensure!(
                args.pid.is_empty() && !args.all && !args.no_fold && args.buffer_kb.is_none(),
                "--pid, --all, --no-fold and --buffer-kb are for a trace: add --graph or -e, or \
                 give perf its own options, as in --perf=-a"
            );
            profile::record(args, options)
        }
        _ => trace::record(args, &mut trace::Alone).map(|end| exit_code(end.status, end.early)),
    }
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn shell_status(status: ExitStatus) -> u8 {
    let signal = status.signal().map(|signal| 128 + signal);
    status.code().or(signal).unwrap_or(1) as u8
}

/// The command's status as a shell would report it, but never 0 for a recording that ended early.
fn exit_code(status: Option<ExitStatus>, ended_early: bool) -> ExitCode {
    ExitCode::from(status.map_or(0, shell_status).max(ended_early.into()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

/// Runs `work` in a new thread, so that its changes of CPU and priority do not reach this one, from
/// which the user's command inherits them.
fn in_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let joined = std::thread::scope(|scope| scope.spawn(work).join());
    joined.map_err(|_| anyhow::anyhow!("a thread panicked"))?
}

/// Gives this thread priority over the traced ones, so that it reads their events before those are
/// overwritten. Its sleeps may last half of `pause` longer than asked, which lets them end at a
/// timer tick instead of raising an interrupt of their own.
fn keep_up(pause: Duration) {
    // SAFETY: It takes no pointer.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread_id(), -20) };
    let _ = nix::sys::prctl::set_timerslack((pause.as_nanos() / 2) as libc::c_ulong);
}
