// SPDX-License-Identifier: GPL-2.0

//! A KVM guest under unmodified QEMU. Its init is this same program, so a test can run a function
//! of its own in there with [`Guest::call`].
//!
//! A boot is slow under emulation: do many things in one.

pub mod agent;
mod initramfs;
pub mod login;
mod machine;
mod mailbox;
mod monitor;
mod moving;
pub mod stamper;
pub mod trips;

use crate::{file, process, wait};
use anyhow::{anyhow, ensure, Context, Result};
use machine::Machine;
use mailbox::{Mailbox, Word};
use monitor::Monitor;
use nix::unistd::Pid;
use serde::{de::DeserializeOwned, Serialize};
use std::{
    io::Write,
    process::{Child, Command},
};

pub use machine::{kernel, Board, Options, QEMU};

/// A running guest with its host's page and the module loaded. It is killed when this is dropped.
pub struct Guest {
    machine: Machine,
    qemu: Child,
    mailbox: Mailbox,
    monitor: Monitor,
}

impl Guest {
    /// The host must have loaded the module.
    pub fn boot(options: Options) -> Result<Self> {
        let machine = Machine::new(options)?;
        let mailbox = Mailbox::create(&machine.mailbox)?;
        let page =
            process::output(Command::new("pmuclock").args(["vm-args", "--bus", machine.bus]))?;
        let (qemu, monitor) = machine.start(&Vec::from_iter(page.split_whitespace()))?;
        let mut guest = Self {
            machine,
            qemu,
            mailbox,
            monitor,
        };
        guest.await_boot()?;
        if options.login {
            guest.load_port_drivers()?;
        }
        Ok(guest)
    }

    fn await_boot(&mut self) -> Result<()> {
        self.await_answer()?;
        self.call((), |()| crate::module::load())
    }

    /// Has the guest's kernel restart the machine, and loads the module again.
    pub fn reboot(&mut self) -> Result<()> {
        self.begin((), |()| agent::reboot())?;
        self.await_boot()
    }

    /// Runs `function(argument)` in the guest's init. See [`agent::keep`] for what must outlast it.
    pub fn call<A, R>(&mut self, argument: A, function: fn(A) -> Result<R>) -> Result<R>
    where
        A: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        self.begin(argument, function)?;
        self.finish()
    }

    /// The first half of [`Self::call`], which leaves the host free meanwhile.
    pub fn begin<A, R>(&mut self, argument: A, function: fn(A) -> Result<R>) -> Result<()>
    where
        A: Serialize + DeserializeOwned,
        R: Serialize + DeserializeOwned,
    {
        self.mailbox.put(&agent::request(argument, function)?)?;
        self.mailbox.set(Word::Answered, 0);
        let doorbell = self.qemu.stdin.as_mut().context("QEMU has no input")?;
        Ok(doorbell.write_all(b"\n")?)
    }

    /// Waits for the function that [`Self::begin`] started, and returns its result.
    pub fn finish<R: DeserializeOwned>(&mut self) -> Result<R> {
        self.await_answer()?;
        let answer: Result<R, String> = serde_json::from_slice(&self.mailbox.take())?;
        let console = || file::read(&self.machine.console).unwrap_or_default();
        answer.map_err(|error| anyhow!("in the guest: {error}\n{}", console().trim_start()))
    }

    fn await_answer(&mut self) -> Result<()> {
        let mut pause = wait::ms(2);
        while self.mailbox.get(Word::Answered) == 0 {
            self.expect_alive()?;
            wait::sleep(pause);
            pause = wait::ms(100).min(pause * 3 / 2);
        }
        Ok(())
    }

    fn expect_alive(&mut self) -> Result<()> {
        let ended = self.qemu.try_wait()?.is_some();
        let console = file::read(&self.machine.console)?;
        let alive = !ended && !console.contains("end Kernel panic");
        ensure!(alive, "the guest stopped:\n{console}");
        Ok(())
    }

    /// Runs a shell script in the guest's /tmp, which must succeed, and gives its output.
    pub fn sh(&mut self, script: &str) -> Result<String> {
        self.call(script.to_owned(), |script| {
            process::output(Command::new("busybox").args(["sh", "-ec", &script]))
        })
    }

    /// The contents of one of the guest's files, of a few megabytes at most.
    pub fn fetch(&mut self, path: &str) -> Result<Vec<u8>> {
        self.call(path.to_owned(), |path| std::fs::read(&path).context(path))
    }

    /// Waits until a key of the guest's status has a value.
    pub fn await_status(&mut self, key: &str, value: &str) -> Result<()> {
        self.call((key.to_owned(), value.to_owned()), |(key, value)| {
            crate::status::wait_for(&key, &value).map(drop)
        })
    }

    /// Runs a command of QEMU's monitor that prints nothing unless it fails.
    pub fn monitor(&mut self, command: &str) -> Result<()> {
        let complaint = self.monitor.run(command)?;
        ensure!(complaint.is_empty(), "{command}: {complaint}");
        Ok(())
    }

    /// What the monitor's `info` says of `topic`.
    pub fn info(&mut self, topic: &str) -> Result<String> {
        self.monitor.run(&format!("info {topic}"))
    }

    /// All that the guest has printed.
    pub fn console(&self) -> Result<String> {
        file::read(&self.machine.console)
    }

    pub fn pid(&self) -> u32 {
        self.qemu.id()
    }

    /// The host's thread that runs a vCPU.
    pub fn thread(&mut self, vcpu: usize) -> Result<Pid> {
        let list = self.info("cpus")?;
        let line = list
            .lines()
            .find(|line| line.contains(&format!("#{vcpu}:")))
            // Older kernels leave no gaps in their numbers for the vCPUs that are absent.
            .or(list.lines().nth(vcpu))
            .unwrap_or_default();
        let id = line
            .split_whitespace()
            .find_map(|word| word.strip_prefix("thread_id="));
        let id = id.with_context(|| format!("no vCPU {vcpu} in:\n{list}"))?;
        Ok(Pid::from_raw(id.parse()?))
    }

    /// Lets a vCPU run on these of the host's CPUs only.
    pub fn pin(&mut self, vcpu: usize, cpus: &[usize]) -> Result<()> {
        crate::cpu::confine(self.thread(vcpu)?, cpus)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
