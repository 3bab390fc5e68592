// SPDX-License-Identifier: GPL-2.0

//! The page can be mapped only by the holder of a device, only for reading, and pins the module.

use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags};
use std::{fs::File, io::Read, sync::atomic::Ordering::Relaxed};
use testlib::library::{grant, PAGE};
use testlib::{mapping::Mapping, prelude::*, tracefs};

pub const TEST: Test = Test::new(run, &[Need::Pmu]);

const READ: ProtFlags = ProtFlags::PROT_READ;
const WRITE: ProtFlags = READ.union(ProtFlags::PROT_WRITE);

fn is_hooked() -> Result<bool> {
    let hooked = file::read(tracefs::path("enabled_functions"))?;
    Ok(hooked.contains("perf_event_update_userpage"))
}

fn run() -> Result<()> {
    module::load()?;
    let mut page = file::open_read_write(PAGE)?;
    refused(
        "a read",
        page.read(&mut [0; 8]).context("read"),
        &[Errno::EIO, Errno::EINVAL],
    )?;
    let map = |bytes, access, at| Mapping::new(&page, bytes, access, MapFlags::MAP_SHARED, at);
    refused(
        "a mapping with no grant",
        map(128, READ, 0),
        &[Errno::EACCES],
    )?;
    let path = file::open_with(libc::O_PATH, Device::path(CYCLES))?;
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
    refused("mprotect", mapping.make_writable(), &[Errno::EACCES])?;
    let header = [0, 1, 2, 3].map(|word| mapping.words()[word].load(Relaxed));
    let slots = cpu::list("possible").last().context("no CPU")? + 1;
    ensure!(
        header == [u64::from_le_bytes(*b"PMUCUSER"), 1, slots as u64, 128],
        "{header:x?}"
    );

    drop((page, device, path));
    status::expect("pmu_cycles.mappings", "1")?;
    status::expect("pmu_cycles.open_devices", "0")?;
    status::expect("ordering", "on")?;
    status::expect("user_page", "on")?;
    ensure!(is_hooked()?, "ftrace shows no hook");
    refused("rmmod", module::unload(), &[Errno::EAGAIN, Errno::EBUSY])?;
    drop(mapping);
    status::wait_for("user_page", "off")?;
    wait::until("the hooks to go", || Ok(!is_hooked()?))?;
    module::unload()
}
