// SPDX-License-Identifier: GPL-2.0

//! Where the machine's `/proc`, `/sys`, `/dev`, `/boot` and `/lib` are.

use nix::fcntl::{AtFlags, AT_FDCWD};
use nix::unistd::{faccessat, AccessFlags};
use std::{env, fs, io, path::PathBuf};

/// Resolves an absolute path, under `$PMUCLOCK_SYSROOT` if that is set.
pub fn path(absolute: &str) -> PathBuf {
    let mut path = env::var_os("PMUCLOCK_SYSROOT").unwrap_or_default();
    path.push(absolute);
    path.into()
}

/// Reads a text file, less the white space at its end.
pub fn read(absolute: &str) -> io::Result<String> {
    let bytes = fs::read(path(absolute))?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().into())
}

/// Whether this process could open the file for reading.
pub fn readable(absolute: &str) -> io::Result<()> {
    let (mode, flags) = (AccessFlags::R_OK, AtFlags::AT_EACCESS);
    Ok(faccessat(AT_FDCWD, &path(absolute), mode, flags)?)
}
