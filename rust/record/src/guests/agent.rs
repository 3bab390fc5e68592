// SPDX-License-Identifier: GPL-2.0

//! `pmuclock agent`: records a guest for its host, which speaks through stdin and stdout.

use super::protocol::{self, Order, Reply, Words, GREETING, HEARTBEAT, VERSION};
use crate::instance::entries;
use crate::trace::{self, Partners};
use crate::{child, child::Running, cpus, module::Status, perf, say, subject, sync, sysroot};
use anyhow::{bail, ensure, Context, Result};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use pmuclock::Clock;
use pmuclock_analysis::export::Stacks;
use pmuclock_core::clocks::ClockId;
use pmuclock_formats::tracedat::attachments::{attach, extract, Kind};
use pmuclock_formats::tracedat::{joint::MOST_KNOCKS, kvm, Lists};
use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    iter,
    os::fd::AsFd,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::Instant,
};

/// An order is at most a command line, with four characters for each byte.
const LONGEST_ORDER: u64 = 16 << 20;
const GONE: &str = "the host has gone";

pub fn serve() -> Result<ExitCode> {
    writeln!(io::stdout(), "{GREETING}{VERSION}")?;
    let orders = listen();
    if let Err(error) = record(&orders) {
        let why = format!("{error:#}").chars().take(600).collect();
        reply(&Reply::Failed { why })?;
        return Ok(ExitCode::FAILURE);
    }
    // A workload may outlast a recording that ended early, and the host still wants its status.
    orders.iter().for_each(drop);
    Ok(ExitCode::SUCCESS)
}

fn reply(reply: &Reply) -> Result<()> {
    protocol::send(io::stdout().lock(), reply).context(GONE)
}

/// Starts the threads that read the orders and run the workload. They exist from the start, so that
/// the recording knows them for its own.
fn listen() -> Receiver<Order> {
    let ((tell, orders), (run, commands)) = (mpsc::channel(), mpsc::channel());
    let next = || {
        serde_json::from_slice(&protocol::line(&mut io::stdin().lock(), LONGEST_ORDER).ok()?).ok()
    };
    thread::spawn(move || {
        iter::from_fn(next).try_for_each(|order| match order {
            Order::Run { command } => run.send(command).ok(),
            order => tell.send(order).ok(),
        })
    });
    thread::spawn(move || {
        let status = run_workload(&commands.recv()?).unwrap_or_else(|error| {
            say!("{error:#}");
            127
        });
        reply(&Reply::Ended { status })
    });
    orders
}

/// Its output goes to stderr, since stdout is the connection.
fn run_workload(words: &Words) -> Result<u8> {
    let mut words = words.iter().map(|word| OsStr::from_bytes(word));
    let mut command = Command::new(words.next().context("the command is empty")?);
    command
        .args(words)
        .stdin(Stdio::null())
        .stdout(io::stderr());
    let running = Running::spawn(&mut command)?;
    let ended = subject::process_of(running.id())?;
    let mut ended = [PollFd::new(ended.as_fd(), PollFlags::POLLIN)];
    while poll(&mut ended, PollTimeout::try_from(HEARTBEAT)?) != Ok(1) {
        reply(&Reply::Alive)?;
    }
    running.wait().map(crate::shell_status)
}

fn record(orders: &Receiver<Order>) -> Result<()> {
    let Order::Check {
        options,
        most_bytes,
    } = orders.recv().context(GONE)?
    else {
        bail!("the host spoke out of turn");
    };
    let folder = tempfile::tempdir().context("cannot make a temporary folder: set TMPDIR")?;
    let path = folder.path().join("trace.dat");
    let mut args = protocol::guest_args(&options, &path)?;
    args.joint_events = kvm::HANDLERS.into();
    check()?;
    let mut host = Host {
        orders,
        clock: Clock::open_system_call(ClockId::KvmHost.name())?,
        device: device()?,
        folder: folder.path().into(),
        most_bytes,
        checked: Instant::now(),
    };
    trace::record(&args, &mut host)?;

    let mut file = File::options().read(true).write(true).open(&path)?;
    if let Err(error) = add_stacks(&path, &file) {
        say!("warning: its samples are named by address: {error:#}");
    }
    io::Seek::rewind(&mut file)?;
    let (bytes, mut out) = (file.metadata()?.len(), io::stdout().lock());
    reply(&Reply::File { bytes })?;
    io::copy(&mut file, &mut out)
        .and_then(|_| out.flush())
        .context(GONE)
}

fn check() -> Result<()> {
    ensure!(
        crate::is_root(),
        "recording needs root: log in as root, or end the command with sudo"
    );
    check_synchronised()
}

fn check_synchronised() -> Result<()> {
    let status = Status::read()?.with_context(|| format!("recording {}", crate::module::NEEDED))?;
    match status.state(ClockId::KvmHost) {
        "synchronised" => Ok(()),
        _ => bail!(status.explain(ClockId::KvmHost)),
    }
}

/// The configuration space of the device that holds the page. Reading it makes the vCPU exit.
fn device() -> Result<File> {
    let mut devices = entries("/sys/bus/pci/drivers/pmuclock".as_ref());
    let config = devices.find_map(|device| File::open(device.join("config")).ok());
    config.context("the device of the host's page is not in /sys: mount sysfs")
}

/// Only this guest has its programs' symbols, and the host must not open the files that it names.
fn add_stacks(path: &Path, file: &File) -> Result<()> {
    let Some(profile) = extract(path, Kind::Samples)? else {
        return Ok(());
    };
    let mut text = tempfile::tempfile()?;
    perf::script::run(profile.path(), &Stacks::SCRIPT_OPTIONS, |mut output| {
        Ok(io::copy(&mut output, &mut text)?)
    })?;
    Ok(attach(file, Kind::Stacks, text)?)
}

/// The interrupt controller's number for each of Linux's.
fn irqs() -> impl Iterator<Item = (u64, u64)> {
    entries("/sys/kernel/irq".as_ref()).filter_map(|irq| {
        let own = sysroot::read(irq.join("hwirq").to_str()?).ok()?;
        Some((irq.file_name()?.to_str()?.parse().ok()?, own.parse().ok()?))
    })
}

struct Host<'a> {
    orders: &'a Receiver<Order>,
    clock: Clock,
    device: File,
    folder: PathBuf,
    most_bytes: u64,
    /// When `kvm_host` was last seen to be the host's time.
    checked: Instant,
}

impl Host<'_> {
    fn expect(&self, is_it: fn(&Order) -> bool) -> Result<()> {
        let order = self.orders.recv().context(GONE)?;
        ensure!(is_it(&order), "the host spoke out of turn");
        Ok(())
    }

    /// Makes exits on each CPU at known times, by which a reader finds the host's thread for it.
    fn knock(&self, lists: &mut Lists) -> Result<()> {
        let Self { clock, device, .. } = self;
        crate::in_thread(|| {
            for cpu in crate::instance::Instance::top().cpus() {
                // The move fails if the CPU is offline, or outside this process's cpuset.
                if cpus::move_to(cpu as usize).is_err() {
                    continue;
                }
                let knocks = lists.joint.knocks.entry(cpu).or_default();
                for _ in 0..MOST_KNOCKS / 2 {
                    let before = clock.read()?;
                    device.read_exact_at(&mut [0; 2], 0)?;
                    knocks.insert((before, clock.read()?));
                }
            }
            Ok(())
        })
    }
}

impl Partners for Host<'_> {
    fn connect(&mut self, _: &Path) -> Result<()> {
        let origin = sync::origin()?;
        reply(&Reply::Checked {
            epoch: origin.kvm_host_epoch.unwrap_or_default(),
            boot_id: origin.boot_id,
        })?;
        self.expect(|order| matches!(order, Order::Prepare))
    }

    fn before_start(&mut self, lists: &mut Lists) -> Result<()> {
        lists.recorder.extend(super::threads(std::process::id()));
        if cfg!(target_arch = "aarch64") {
            lists.joint.irqs.extend(irqs());
        }
        reply(&Reply::Prepared)?;
        self.expect(|order| matches!(order, Order::Start))?;
        self.knock(lists)
    }

    fn after_start(&mut self, lists: &mut Lists) -> Result<()> {
        lists.joint.span = Some(self.clock.read()?..u64::MAX);
        reply(&Reply::Started)
    }

    fn is_over(&mut self) -> Result<bool> {
        let sizes = entries(&self.folder).filter_map(|file| Some(file.metadata().ok()?.len()));
        // What is still in the buffers has to fit too.
        ensure!(
            sizes.sum::<u64>() < self.most_bytes / 4 * 3,
            "it came near --guest-limit-mb"
        );
        if self.checked.elapsed() > HEARTBEAT {
            self.checked = Instant::now();
            check_synchronised()?;
        }
        let is_over = !matches!(self.orders.try_recv(), Err(TryRecvError::Empty));
        if is_over {
            child::interrupt();
        }
        Ok(is_over)
    }

    fn before_stop(&mut self, lists: &mut Lists) {
        if let (Some(span), Ok(now)) = (&mut lists.joint.span, self.clock.read()) {
            span.end = now;
        }
    }

    fn after_stop(&mut self, lists: &mut Lists) {
        if let Err(error) = self.knock(lists).and_then(|()| reply(&Reply::Stopped)) {
            say!("warning: {error:#}");
        }
    }
}
