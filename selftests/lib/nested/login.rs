// SPDX-License-Identifier: GPL-2.0

//! A stand-in for ssh: a command that runs a program in a guest, through a virtio serial port.

use super::Guest;
use crate::{file, process, wait};
use anyhow::{Context, Result};
use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Command,
    thread,
};

/// It names the socket of a guest's port.
const VARIABLE: &str = "PMUCLOCK_LOGIN";
/// The modules that a kernel may need for the port, in order.
const DRIVERS: [&str; 6] = [
    "virtio/virtio",
    "virtio/virtio_ring",
    "virtio/virtio_pci_modern_dev",
    "virtio/virtio_pci_legacy_dev",
    "virtio/virtio_pci",
    "char/virtio_console",
];

/// QEMU's arguments for the port.
pub(super) fn arguments(socket: &Path) -> String {
    format!(
        "-device virtio-serial-pci,max_ports=2 -device virtserialport,chardev=login \
         -chardev socket,id=login,server=on,wait=off,path={}",
        socket.display()
    )
}

/// Call this first in `main`. It never returns if this process is the command.
pub fn relay_if_asked() {
    if let Some(socket) = env::var_os(VARIABLE) {
        process::exit(relay(socket.as_ref()));
    }
}

fn relay(socket: &Path) -> Result<()> {
    let mut port = UnixStream::connect(socket)?;
    writeln!(port, "{}", Vec::from_iter(env::args().skip(1)).join(" "))?;
    let mut input = port.try_clone()?;
    thread::spawn(move || process::exit(pass(io::stdin(), &mut input)));
    pass(port, io::stdout())
}

fn pass(mut from: impl Read, mut to: impl Write) -> Result<()> {
    let mut block = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut block)? {
        to.write_all(&block[..count]).and_then(|()| to.flush())?;
    }
    Ok(())
}

/// Runs the first line that comes through the port. The port is at its end until a host connects.
fn serve() -> Result<()> {
    let name = || {
        file::names("/dev")
            .into_iter()
            .find(|it| it.starts_with("vport") && it.ends_with("p1"))
    };
    wait::until("the port", || Ok(name().is_some()))?;
    let path = format!("/dev/{}", name().context("the port has gone")?);
    let mut port = File::options().read(true).write(true).open(path)?;
    let serve = move || {
        let (mut line, mut byte) = (String::new(), [0]);
        while !line.ends_with('\n') {
            match port.read(&mut byte)? {
                0 => wait::sleep(wait::ms(200)),
                _ => line.push(byte[0].into()),
            }
        }
        let mut command = process::command(line.trim_end());
        command.stdin(port.try_clone()?).stdout(port).status()
    };
    super::agent::keep(thread::spawn(serve));
    Ok(())
}

impl Guest {
    /// Lets one program in, and gives the command for that. The guest needs `Options::login`.
    pub fn login(&mut self) -> Result<String> {
        self.call((), |()| {
            if let Ok(last) = super::agent::take::<thread::JoinHandle<io::Result<_>>>() {
                let ended: io::Result<std::process::ExitStatus> =
                    last.join().ok().context("a panic")?;
                ended?;
            }
            serve()
        })?;
        let (socket, own) = (self.machine.login.display(), env::current_exe()?);
        Ok(format!("env {VARIABLE}={socket} {}", own.display()))
    }

    pub(super) fn load_port_drivers(&mut self) -> Result<()> {
        let own = format!("/lib/modules/{}", file::read("/proc/sys/kernel/osrelease")?);
        let folder = env::var("PMUCLOCK_GUEST_MODULES").unwrap_or(own);
        let paths = DRIVERS
            .iter()
            .flat_map(|it| ["", ".xz"].map(|end| format!("{folder}/kernel/drivers/{it}.ko{end}")));
        for image in paths.filter_map(|path| fs::read(path).ok()) {
            self.call(image, |image| {
                fs::write("driver.ko", image)?;
                process::run(Command::new("busybox").args(["insmod", "driver.ko"]))
            })?;
        }
        Ok(())
    }
}
