// SPDX-License-Identifier: GPL-2.0

//! The kernel's control files, with errors that name them.

use anyhow::{Context, Result};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// Reads a file, less the white space at its end.
pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let bytes = fs::read(path).with_context(|| format!("reading {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}

/// Writes as a shell's `>` does, but never creates the file.
pub fn write(path: impl AsRef<Path>, text: &str) -> Result<()> {
    let path = path.as_ref();
    let file = File::options().write(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("writing {text:?} to {}", path.display()))
}

pub fn open_to_write(path: impl AsRef<Path>) -> Result<File> {
    open(File::options().write(true), path.as_ref())
}

pub fn open_read_write(path: impl AsRef<Path>) -> Result<File> {
    open(File::options().read(true).write(true), path.as_ref())
}

/// Opens a file for reading, with further flags such as `O_NONBLOCK`.
pub fn open_with(flags: i32, path: impl AsRef<Path>) -> Result<File> {
    let path = path.as_ref();
    open(File::options().read(true).custom_flags(flags), path)
}

fn open(options: &fs::OpenOptions, path: &Path) -> Result<File> {
    let file = options.open(path);
    file.with_context(|| format!("opening {}", path.display()))
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}

/// The names in a directory, sorted. A missing directory has none.
pub fn names(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|e| e.file_name().to_string_lossy().into_owned()));
    names.sort();
    names
}

/// The value in the line `KEY: VALUE` of a file.
pub fn value(path: &str, key: &str) -> Result<String> {
    let text = read(path)?;
    let mut lines = text.lines();
    let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    let value = value.with_context(|| format!("{path} has no {key}:\n{text}"))?;
    Ok(value.into())
}

/// The `[chosen]` word of a menu such as `trace_clock`.
pub fn chosen(menu: &str) -> Option<&str> {
    Some(menu.split_once('[')?.1.split_once(']')?.0)
}
