// SPDX-License-Identifier: GPL-2.0

//! Output files, which appear whole or not at all, and never replace anything.

use anyhow::{ensure, Context, Result};
use std::{
    ffi::CString,
    fs::{File, Permissions},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{self, Path, PathBuf},
    process,
    sync::OnceLock,
};
use tempfile::{NamedTempFile, TempPath};

/// Creates the file `OUTPUT.ROLE-PID`, which is removed when it is dropped. It needs a name until
/// then, because 9p cannot change the size of a file that has none.
pub(crate) fn beside(output: &Path, role: &str, mode: u32) -> Result<NamedTempFile> {
    let context = || format!("cannot create {}", output.display());
    let mut whole = path::absolute(output).with_context(context)?;
    let suffix = format!(".{role}-{}", process::id());
    whole.as_mut_os_string().push(suffix);
    let folder = whole.parent().with_context(context)?;
    tempfile::Builder::new()
        .prefix(whole.file_name().with_context(context)?)
        .rand_bytes(0)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)
        .with_context(context)
}

/// A file under a temporary name, which is removed unless [`Self::commit`] is called.
pub struct Output {
    path: PathBuf,
    partial: TempPath,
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
        let (is_free, name) = (path.symlink_metadata().is_err(), path.display());
        ensure!(is_free, "{name} exists: remove it, or name another output");
        Ok(Self {
            path: path.into(),
            partial: beside(path, "partial", mode)?.into_temp_path(),
        })
    }

    /// Arranges for the file to be removed if SIGINT, SIGTERM or SIGHUP ends the process. Only the
    /// first output of a process can ask for that.
    pub fn interruptible(self) -> Self {
        static PARTIAL: OnceLock<CString> = OnceLock::new();

        extern "C" fn remove_and_end(signal: libc::c_int) {
            // SAFETY: All three are safe in a handler, and the path is a C string.
            unsafe {
                PARTIAL.get().map(|path| libc::unlink(path.as_ptr()));
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }

        // The file exists, so its name has no NUL.
        PARTIAL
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
        let file = File::options().read(true).write(true).open(&self.partial);
        file.with_context(|| format!("cannot open {}", self.partial.display()))
    }

    /// Gives the file its name. If that has been taken meanwhile, both files stay.
    pub fn commit(self) -> Result<()> {
        let Err(failure) = self.partial.persist_noclobber(&self.path) else {
            return Ok(());
        };
        let (path, partial) = (self.path.display(), failure.path.keep()?);
        let partial = partial.display();
        let context = format!("cannot create {path}, so the output is left in {partial}");
        Err(failure.error).context(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn nothing_is_replaced_and_nothing_is_left() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        drop(Output::create(&path).unwrap());
        assert!(Output::create(&dir.path().join("folder/")).is_err());
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);

        let output = Output::create(&path).unwrap();
        let partial = output.partial().to_owned();
        fs::write(&path, "theirs").unwrap();
        assert!(output.commit().is_err() && partial.exists());
        assert!(Output::create(&path).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"theirs");
    }
}
