// SPDX-License-Identifier: GPL-2.0

//! `pmuclock vm-args`: what QEMU needs to show a guest its host's page.

use anyhow::Result;
use pmuclock_core::page;
use pmuclock_record::{say, sysroot};
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// The id of the device in QEMU, and of its memory.
pub(super) const ID: &str = "pmuclock";
pub(super) const FILE: &str = "/proc/pmuclock/vm";
/// The header and each vCPU take a block.
const BLOCK: usize = size_of::<page::Block>();
/// The largest page size of either architecture, so that any host and guest can map it.
const LEAST_BYTES: usize = 64 << 10;
const MOST_VCPUS: i64 = (page::MAX_BYTES / BLOCK - 1) as i64;

#[derive(clap::Args)]
pub struct Args {
    /// Print XML to put inside a libvirt domain's <domain> element
    #[arg(long)]
    libvirt: bool,
    #[command(flatten)]
    page: Page,
}

#[derive(clap::Args)]
pub struct Page {
    /// The most vCPUs that the VM can have, hot-plugged ones included
    #[arg(long, value_name = "N", default_value_t = (LEAST_BYTES / BLOCK - 1) as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_VCPUS))]
    vcpus: u32,
    /// The PCI bus for the device. On q35 and virt, it can be unplugged only from a pcie-root-port
    #[arg(long, value_name = "ID", value_parser = bus)]
    pub(super) bus: Option<String>,
}

/// QEMU's rule for an id, which also keeps it plain text in a shell, JSON and XML.
fn bus(id: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if id.starts_with(|c: char| c.is_ascii_alphabetic()) && id.chars().all(allowed) {
        Ok(id.into())
    } else {
        Err("give the id of a bus or port: a letter, and then letters, digits, '-', '.' or '_'")
    }
}

impl Page {
    /// A PCI device's memory is a power of two.
    pub(super) fn bytes(&self) -> usize {
        let needed = (self.vcpus as usize + 1) * BLOCK;
        needed.next_power_of_two().max(LEAST_BYTES)
    }
}

/// Prints the arguments even if the page is missing. They are usually used in `$(...)`, where empty
/// output would silently start a VM without the page, whereas these make QEMU stop with an error.
pub fn run(args: &Args) -> Result<ExitCode> {
    let backend = format!(
        "memory-backend-file,id=pmuclock,mem-path={FILE},size={}K,share=on,readonly=on",
        args.page.bytes() >> 10
    );
    let bus = args.page.bus.as_deref();
    let text = if args.libvirt {
        libvirt(&backend, bus)
    } else {
        let bus = bus.map(|id| format!(",bus={id}")).unwrap_or_default();
        format!("-object {backend} -device ivshmem-plain,id=pmuclock,memdev=pmuclock{bus}\n")
    };
    io::stdout().write_all(text.as_bytes())?;
    if let Err(error) = sysroot::readable(FILE) {
        let remedy = match error.kind() {
            io::ErrorKind::NotFound => "as root, `modprobe pmuclock` before the VM starts".into(),
            _ => format!("the VMM needs read access: `chgrp kvm {FILE}; chmod 640 {FILE}`"),
        };
        say!("warning: {FILE}: {error} ({remedy})");
    }
    Ok(ExitCode::SUCCESS)
}

/// Passes the arguments through libvirt, whose own `<shmem>` element cannot be read-only. The device
/// is written in JSON, like libvirt's own. Otherwise QEMU would create it before those, and give it
/// a PCI address that libvirt has assigned to one of them.
fn libvirt(backend: &str, bus: Option<&str>) -> String {
    const DEVICE: &str = r#""driver":"ivshmem-plain","id":"pmuclock","memdev":"pmuclock""#;
    let bus = bus.map(|id| format!(r#","bus":"{id}""#));
    let device = format!("{{{DEVICE}{}}}", bus.unwrap_or_default());
    let arguments = ["-object", backend, "-device", &device]
        .map(|argument| format!("  <qemu:arg value='{argument}'/>\n"))
        .concat();
    format!(
        "<qemu:commandline xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>\n\
         {arguments}</qemu:commandline>\n"
    )
}
