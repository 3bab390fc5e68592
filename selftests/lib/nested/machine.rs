// SPDX-License-Identifier: GPL-2.0

//! The QEMU that holds a guest.

use super::{agent, initramfs, login, mailbox, monitor::Monitor};
use crate::{file, sandbox};
use anyhow::{Context, Result};
use std::{
    env,
    fs::File,
    os::fd::AsRawFd,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const QEMU: &str = "qemu-system-x86_64";
    pub const EXPRESS: &str = "q35";
    pub const APPEND: &str = "console=ttyS0 tsc=reliable no_timer_check";
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const QEMU: &str = "qemu-system-aarch64";
    pub const EXPRESS: &str = "virt,gic-version=host";
    pub const APPEND: &str = "console=ttyAMA0";
}

pub use arch::QEMU;

/// The guest's command line. It makes any warning fatal; the other options only speed up the boot.
const APPEND: &str = "quiet oops=panic panic_on_warn=1 nowatchdog nokaslr mitigations=off \
    rcupdate.rcu_cpu_stall_suppress=1 rcupdate.rcu_expedited=1 cryptomgr.notests=1 audit=0 \
    init_on_alloc=0 lsm=capability";

/// The image that guests boot, which [`crate::module::guest_image`] must fit.
pub fn kernel() -> PathBuf {
    let running = || {
        let release = file::read("/proc/sys/kernel/osrelease").unwrap_or_default();
        format!("/boot/vmlinuz-{release}").into()
    };
    env::var_os("PMUCLOCK_GUEST_KERNEL").map_or_else(running, PathBuf::from)
}

#[derive(Clone, Copy)]
pub enum Board {
    /// x86's `pc`, with the page on its one bus.
    Pc,
    /// `q35` or `virt`, with the page behind a root port.
    Express,
}

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub board: Board,
    /// As QEMU's `-smp` takes it.
    pub cpus: &'a str,
    /// Programs from `PATH` that the guest gets too. `Guest::sh` needs `busybox`, a static one.
    pub programs: &'a [&'a str],
    /// More arguments for QEMU.
    pub qemu: &'a [&'a str],
    /// Whether it gets the port for `Guest::login`, which needs `busybox`.
    pub login: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            board: match cfg!(target_arch = "x86_64") {
                true => Board::Pc,
                false => Board::Express,
            },
            cpus: "1",
            programs: &[],
            qemu: &[],
            login: false,
        }
    }
}

/// Describes a QEMU without the host's page, so that a migration can start the same machine again.
pub struct Machine {
    arguments: Vec<String>,
    initrd: PathBuf,
    pub console: PathBuf,
    pub mailbox: PathBuf,
    /// The sockets of its serial port for logins, and of a monitor for `pmuclock vm`.
    pub login: PathBuf,
    pub qmp: PathBuf,
    /// The PCI bus that the host's page is plugged into.
    pub bus: &'static str,
}

impl Machine {
    pub fn new(options: Options) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        let [initrd, console, mailbox, login, qmp] =
            ["initramfs", "console", "mailbox", "login", "qmp"]
                .map(|name| sandbox::path(&format!("guest{number}.{name}")));
        initramfs::write(&initrd, options.programs)?;
        let (board, port, bus) = match options.board {
            Board::Pc => ("pc", "", "pci.0"),
            Board::Express => (arch::EXPRESS, "-device pcie-root-port,id=spare", "spare"),
        };
        // QEMU refuses to migrate a guest whose ivshmem device lacks `master=on`.
        let fixed = format!(
            "-M {board} {port} -accel kvm -cpu host -smp {} -m 512M -nodefaults -display none \
             -serial stdio -device ivshmem-plain,memdev=mailbox,master=on \
             -qmp unix:{},server=on,wait=off {}",
            options.cpus,
            qmp.display(),
            if options.login {
                login::arguments(&login)
            } else {
                String::new()
            },
        );
        let backend = format!(
            "memory-backend-file,id=mailbox,share=on,size={},mem-path={}",
            mailbox::BYTES,
            mailbox.display().to_string().replace(',', ",,")
        );
        let append = format!("{} {APPEND} {}=1", arch::APPEND, agent::VARIABLE);
        let arguments = fixed
            .split_whitespace()
            .chain(["-object", &backend, "-append", &append])
            .chain(options.qemu.iter().copied());
        Ok(Self {
            arguments: arguments.map(String::from).collect(),
            initrd,
            console,
            mailbox,
            login,
            qmp,
            bus,
        })
    }

    pub fn start(&self, more: &[&str]) -> Result<(Child, Monitor)> {
        let (monitor, socket) = Monitor::new()?;
        let fd = socket.as_raw_fd();
        let log = File::options()
            .create(true)
            .append(true)
            .open(&self.console)?;
        let qemu = Command::new(QEMU)
            .args(&self.arguments)
            .args(more)
            .args(["-chardev", &format!("socket,id=monitor,fd={fd}")])
            .args(["-mon", "monitor,mode=control"])
            .args(["-kernel".into(), kernel()])
            .args(["-initrd".into(), self.initrd.clone()])
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("running {QEMU}"))?;
        Ok((qemu, monitor))
    }
}
