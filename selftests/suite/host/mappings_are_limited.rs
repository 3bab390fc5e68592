// SPDX-License-Identifier: GPL-2.0

//! The stated limits hold, and a page holds the module for as long as it is mapped.

use nix::sys::mman::{MapFlags, ProtFlags};
use testlib::{
    mapping::Mapping,
    page::{self, Page, BYTES},
    prelude::*,
};

pub const TEST: Test = Test::new(run, &[]);

const LARGEST: usize = 1 << 20;

fn run() -> Result<()> {
    module::load()?;
    let file = page::open()?;
    refused(
        "too long a mapping",
        Mapping::read_only(&file, LARGEST + BYTES),
        &[Errno::EINVAL],
    )?;
    let later = Mapping::new(
        &file,
        BYTES,
        ProtFlags::empty(),
        MapFlags::MAP_SHARED,
        BYTES as i64,
    );
    refused("an offset", later, &[Errno::EINVAL])?;
    let largest = Page(Mapping::read_only(&file, LARGEST)?);
    ensure!(
        largest.header()[page::SLOTS] == 16_383,
        "the header is {:?}",
        largest.header()
    );
    refused(
        "a second mapping of one open",
        Mapping::read_only(&file, BYTES),
        &[Errno::EBUSY],
    )?;
    drop(file);

    let more = [Page::map(BYTES)?, Page::map(BYTES)?, Page::map(BYTES)?];
    refused(
        "a fifth page in one process",
        Page::map(BYTES),
        &[Errno::ENOSPC],
    )?;
    status::expect("host.max_pages", "512")?;
    let files = (4..512).map(|_| page::open()).collect::<Result<Vec<_>>>()?;
    status::expect("host.pages", "512")?;
    refused("one open too many", page::open(), &[Errno::ENOSPC])?;
    drop((files, more));

    status::expect("host.pages", "1")?;
    refused("rmmod", module::unload(), &[Errno::EAGAIN])?;
    drop(largest);
    module::unload()
}
