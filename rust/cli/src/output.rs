// SPDX-License-Identifier: GPL-2.0

//! Output files, which appear whole or not at all, and never replace anything.

use anyhow::{bail, Context, Result};
use std::{
    ffi::CString,
    fs::{self, File, OpenOptions},
    io,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::{self, Path, PathBuf},
    process,
    sync::OnceLock,
};

/// A file under a temporary name, which is removed unless [`Self::commit`] is called.
pub struct Output {
    path: PathBuf,
    partial: PathBuf,
    keep: bool,
}

impl Output {
    /// Fails at once if `path` is taken or cannot be made.
    pub fn create(path: &Path) -> Result<Self> {
        Self::with_mode(path, 0o666)
    }

    /// For a file that holds kernel addresses, which only its owner may read.
    pub fn create_private(path: &Path) -> Result<Self> {
        Self::with_mode(path, 0o600)
    }

    fn with_mode(path: &Path, mode: u32) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            bail!(
                "{} exists: remove it, or name another output",
                path.display()
            );
        }
        let context = || format!("cannot create {}", path.display());
        let mut partial = path::absolute(path).with_context(context)?.into_os_string();
        partial.push(format!(".partial-{}", process::id()));
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&partial);
        file.with_context(context)?;
        Ok(Self {
            path: path.into(),
            partial: partial.into(),
            keep: false,
        })
    }

    /// Has SIGINT, SIGTERM and SIGHUP remove the file as they end the process. It serves the first
    /// output that asks.
    pub fn interruptible(self) -> Self {
        static DOOMED: OnceLock<CString> = OnceLock::new();

        extern "C" fn remove_and_end(signal: libc::c_int) {
            // SAFETY: All three are safe in a handler, and the path is a C string.
            unsafe {
                DOOMED.get().map(|path| libc::unlink(path.as_ptr()));
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }

        // The file exists, so its name has no NUL.
        DOOMED
            .get_or_init(|| CString::new(self.partial.as_os_str().as_bytes()).unwrap_or_default());
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: The handler does only what is safe in one. An ignored signal stays so.
            unsafe {
                if libc::signal(signal, libc::SIG_IGN) != libc::SIG_IGN {
                    libc::signal(signal, remove_and_end as *const () as usize);
                }
            }
        }
        self
    }

    /// The temporary name, for another program to write to. It is absolute.
    pub fn partial(&self) -> &Path {
        &self.partial
    }

    /// Opens what is under the temporary name now, to read and write.
    pub fn open(&self) -> Result<File> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .open(&self.partial);
        file.with_context(|| format!("cannot open {}", self.partial.display()))
    }

    /// Gives the file its name. If that has been taken meanwhile, both files stay.
    pub fn commit(mut self) -> Result<()> {
        self.keep = true;
        rename_new(&self.partial, &self.path).with_context(|| {
            let (path, partial) = (self.path.display(), self.partial.display());
            format!("cannot create {path}, so the output is left in {partial}")
        })
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if !self.keep {
            let _ = fs::remove_file(&self.partial);
        }
    }
}

/// An empty file that has no name any more, and had one that starts with `prefix`.
pub fn nameless(prefix: &Path) -> Result<File> {
    let mut path = prefix.as_os_str().to_owned();
    path.push(format!(".spool-{}", process::id()));
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path);
    file.and_then(|file| fs::remove_file(&path).map(|()| file))
        .with_context(|| format!("cannot create {}", Path::new(&path).display()))
}

fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let [old, new] = [from, to].map(|path| CString::new(path.as_os_str().as_bytes()));
    let (old, new, here) = (old?, new?, libc::AT_FDCWD);
    // SAFETY: Both paths are C strings that outlive the call.
    if unsafe {
        libc::renameat2(
            here,
            old.as_ptr(),
            here,
            new.as_ptr(),
            libc::RENAME_NOREPLACE,
        )
    } == 0
    {
        return Ok(());
    }
    match io::Error::last_os_error() {
        // NFS and 9p lack the flag.
        error if error.raw_os_error() == Some(libc::EINVAL) => {
            fs::hard_link(from, to).and_then(|()| fs::remove_file(from))
        }
        error => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_replaced_and_nothing_is_left() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        drop(Output::create(&path).unwrap());
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);

        let output = Output::create(&path).unwrap();
        let partial = output.partial().to_owned();
        fs::write(&path, "theirs").unwrap();
        assert!(output.commit().is_err() && partial.exists());
        assert!(Output::create(&path).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"theirs");
    }
}
