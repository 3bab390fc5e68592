// SPDX-License-Identifier: GPL-2.0

//! The page can be mapped only by the holder of a device, only for reading, and pins the module.

use crate::Test;
use nix::libc;
use nix::sys::mman::{mmap, mprotect, munmap, MapFlags, ProtFlags};
use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt};
use testlib::library::{grant, PAGE};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

const READ: ProtFlags = ProtFlags::PROT_READ;
const WRITE: ProtFlags = READ.union(ProtFlags::PROT_WRITE);

fn is_hooked() -> Result<bool> {
    let hooked = file::read(format!("{}/enabled_functions", testlib::tracefs::ROOT))?;
    Ok(hooked.contains("perf_event_update_userpage"))
}

fn run() -> Result<()> {
    module::load()?;
    let mut page = File::options().read(true).write(true).open(PAGE)?;
    refused(
        "a read",
        page.read(&mut [0; 8]).context("read"),
        &[Errno::EIO, Errno::EINVAL],
    )?;
    // SAFETY: A new mapping disturbs no other.
    let map = |bytes: usize, access, offset| {
        Ok(unsafe {
            mmap(
                None,
                bytes.try_into()?,
                access,
                MapFlags::MAP_SHARED,
                &page,
                offset,
            )
        }?)
    };
    refused(
        "a mapping with no grant",
        map(128, READ, 0),
        &[Errno::EACCES],
    )?;
    let path = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(Device::path(CYCLES))?;
    for other in [&path, &File::open("/dev/null")?, &page] {
        refused("another file", grant(&page, other), &[Errno::EBADF])?;
    }
    status::expect("user_page", "off")?;

    let device = File::open(Device::path(CYCLES))?;
    grant(&page, &device)?;
    refused("a second grant", grant(&page, &device), &[Errno::EBUSY])?;
    refused("a writable mapping", map(128, WRITE, 0), &[Errno::EACCES])?;
    refused("a long mapping", map(1 << 24, READ, 0), &[Errno::EINVAL])?;
    refused("a far mapping", map(128, READ, 1 << 24), &[Errno::EINVAL])?;
    refused("the host's page", map(128, READ, 1 << 30), &[Errno::EINVAL])?;
    let mapping = map(128, READ, 0)?;
    // SAFETY: The mapping is ours, and begins with four words.
    let (writable, header) = unsafe {
        (
            mprotect(mapping, 128, WRITE),
            mapping.cast::<[u64; 4]>().read(),
        )
    };
    refused("mprotect", writable.context("mprotect"), &[Errno::EACCES])?;
    let slots = cpu::list("possible").last().context("no CPU")? + 1;
    ensure!(
        header == [u64::from_le_bytes(*b"PMUCUSER"), 1, slots as u64, 128],
        "{header:x?}"
    );

    drop((page, device, path));
    for (key, value) in [
        ("pmu_cycles.mappings", "1"),
        ("pmu_cycles.open_devices", "0"),
        ("ordering", "on"),
        ("user_page", "on"),
    ] {
        status::expect(key, value)?;
    }
    ensure!(is_hooked()?, "ftrace shows no hook");
    refused("rmmod", module::unload(), &[Errno::EAGAIN, Errno::EBUSY])?;
    // SAFETY: Nothing refers to it.
    unsafe { munmap(mapping, 128) }?;
    status::wait_for("user_page", "off")?;
    wait::until("the hooks to go", || Ok(!is_hooked()?))?;
    module::unload()
}
