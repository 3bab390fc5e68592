// SPDX-License-Identifier: GPL-2.0

//! What a running test has: its directory, and a way to say that it cannot run here.

use std::{fmt, path::PathBuf, sync::OnceLock};

pub(crate) static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

/// A file in the test's working directory, which is emptied after it.
pub fn path(name: &str) -> PathBuf {
    DIRECTORY.get().expect("a sandbox exists").join(name)
}

/// The error of a test that finds, as it runs, that this machine cannot hold it.
#[derive(Debug)]
pub struct Skip(pub &'static str);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}
