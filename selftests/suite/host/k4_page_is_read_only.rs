// SPDX-License-Identifier: GPL-2.0

//! Nothing can write the page, and only those whom root allows can read it.

use crate::Test;
use nix::{
    sys::mman::{mprotect, MapFlags, ProtFlags},
    unistd::{setgid, setgroups, setuid, Gid, Uid},
};
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{chown, FileExt, PermissionsExt},
};
use testlib::{
    mapping::Mapping,
    page::{self, Page, BYTES},
    prelude::*,
};

pub const TEST: Test = Test::new(run, &[]);

const NOBODY: u32 = 65534;

fn as_nobody(work: fn() -> Result<()>) -> Result<()> {
    let child = Child::fork(|| {
        setgroups(&[])?;
        setgid(Gid::from_raw(NOBODY))?;
        setuid(Uid::from_raw(NOBODY))?;
        work()
    });
    child?.join()
}

fn run() -> Result<()> {
    module::load()?;
    let file = File::options().read(true).write(true).open(page::FILE)?;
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
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: it could only add to the access of our own mapping.
    let result = unsafe { mprotect(page.0.address(), BYTES, access) };
    refused("mprotect", result.map_err(Into::into), &[Errno::EACCES])?;
    ensure!(page.header() == page::version_1()[0], "the header changed");

    as_nobody(|| refused("another user's open", page::open(), &[Errno::EACCES]))?;
    chown(page::FILE, None, Some(NOBODY))?;
    fs::set_permissions(page::FILE, Permissions::from_mode(0o640))?;
    as_nobody(|| Page::map(BYTES).map(drop))
}
