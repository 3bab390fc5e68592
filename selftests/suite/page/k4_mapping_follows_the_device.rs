// SPDX-License-Identifier: GPL-2.0

//! A program's mapping of the host's page is read-only, and shows that page or zeroes. It gives no counts.

use nix::sys::mman::{MapFlags, ProtFlags};
use std::{fs::File, sync::atomic::Ordering::SeqCst};
use testlib::library::{self, Reader, PAGE};
use testlib::{forged::Forged, mapping::Mapping, page, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem, Need::Pmu]);

const OFFSET: i64 = 1 << 30;
const BYTES: usize = 1 << 20;

fn run() -> Result<()> {
    let forged = Forged::new()?;
    module::load()?;
    let file = file::open_read_write(PAGE)?;
    let map = |bytes, access| Mapping::new(&file, bytes, access, MapFlags::MAP_SHARED, OFFSET);
    let read = ProtFlags::PROT_READ;
    refused("no grant", map(BYTES, read), &[Errno::EACCES])?;
    library::grant(&file, &File::open(Device::path(KVM_HOST))?)?;
    let writable = map(BYTES, ProtFlags::PROT_WRITE);
    refused("a writable mapping", writable, &[Errno::EACCES])?;
    refused("a long mapping", map(2 * BYTES, read), &[Errno::EINVAL])?;

    let mapping = map(BYTES, read)?;
    let expect = |magic: u64| {
        let [first, beyond] = [0, page::BYTES / 8].map(|word| mapping.words()[word].load(SeqCst));
        ensure!([first, beyond] == [magic, 0], "{first:#x} and {beyond:#x}");
        Ok(())
    };
    let magic = forged.header[page::MAGIC];
    expect(magic)?;
    // The child inherits the page, and its parent must lose it too.
    Child::fork(|| {
        expect(magic)?;
        forged.set_bound(false)?;
        expect(0)
    })?
    .join()?;
    expect(0)?;
    forged.set_bound(true)?;
    expect(magic)?;

    let counts = Reader::open(CYCLES)?;
    let slots = Mapping::read_only(&file, 256)?;
    let slot = &slots.words()[16..];
    let empty = slot.iter().all(|word| word.load(SeqCst) == 0);
    ensure!(empty, "the page of kvm_host holds {slot:?}");
    drop((slots, counts, file));
    refused("rmmod", module::unload(), &[Errno::EAGAIN, Errno::EBUSY])?;
    drop(mapping);
    module::unload()
}
