// SPDX-License-Identifier: GPL-2.0

//! Nothing can write the page, and only those whom root allows can read it.

use nix::sys::mman::{MapFlags, ProtFlags};
use std::{
    fs::{self, Permissions},
    os::unix::fs::{chown, FileExt, PermissionsExt},
};
use testlib::{
    mapping::Mapping,
    page::{self, Page, BYTES},
    prelude::*,
    process::{as_nobody, NOBODY},
};

pub const TEST: Test = Test::new(run, &[]);

fn run() -> Result<()> {
    module::load()?;
    let file = file::open_read_write(page::FILE)?;
    for flags in [MapFlags::MAP_SHARED, MapFlags::MAP_PRIVATE] {
        let mapping = Mapping::new(&file, BYTES, ProtFlags::PROT_WRITE, flags, 0);
        refused("a writable mapping", mapping, &[Errno::EACCES])?;
    }
    refused(
        "a write",
        file.write_at(&[0], 0).map_err(Into::into),
        &[Errno::EIO, Errno::EINVAL, Errno::ESPIPE],
    )?;
    let page = Page(Mapping::read_only(&file, BYTES)?);
    refused("mprotect", page.0.make_writable(), &[Errno::EACCES])?;
    ensure!(page.header() == page::version_1()[0], "the header changed");

    as_nobody(|| refused("another user's open", page::open(), &[Errno::EACCES]))?;
    chown(page::FILE, None, Some(NOBODY))?;
    fs::set_permissions(page::FILE, Permissions::from_mode(0o640))?;
    as_nobody(|| Page::map(BYTES).map(drop))
}
