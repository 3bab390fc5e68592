// SPDX-License-Identifier: GPL-2.0

//! Where the machine's `/proc`, `/sys`, `/dev`, `/boot` and `/lib` are.

use std::{env, ffi::CString, fs, io, os::unix::ffi::OsStrExt, path::PathBuf};

/// Resolves an absolute path, under `$PMUCLOCK_SYSROOT` if that is set.
pub fn path(absolute: &str) -> PathBuf {
    let mut path = env::var_os("PMUCLOCK_SYSROOT").unwrap_or_default();
    path.push(absolute);
    path.into()
}

/// Reads a text file, less the white space at its end.
pub fn read(absolute: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path(absolute))?)
        .trim_end()
        .to_owned())
}

/// Whether this process could open the file for reading.
pub fn readable(absolute: &str) -> io::Result<()> {
    let path = CString::new(path(absolute).as_os_str().as_bytes())?;
    // SAFETY: `path` is a C string that outlives the call.
    match unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::R_OK, libc::AT_EACCESS) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
