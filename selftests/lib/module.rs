// SPDX-License-Identifier: GPL-2.0

//! Loading and unloading the module under test.

use crate::{current::Skip, file, process};
use anyhow::{Context, Result};
use nix::kmod::{delete_module, init_module, DeleteModuleFlags};
use std::{env, ffi::CStr, fs, path::PathBuf, process::Command, sync::OnceLock};

/// The contents of `$PMUCLOCK_KO`.
pub fn image() -> Result<&'static [u8]> {
    static IMAGE: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(image) = IMAGE.get() {
        return Ok(image);
    }
    let path = PathBuf::from(env::var_os("PMUCLOCK_KO").unwrap_or_else(|| "pmuclock.ko".into()));
    let image = fs::read(&path).with_context(|| {
        format!(
            "cannot read {} (set PMUCLOCK_KO to the uncompressed module)",
            path.display()
        )
    })?;
    Ok(IMAGE.get_or_init(|| image))
}

/// The module for guests: `$PMUCLOCK_GUEST_KO` if they run another kernel, and otherwise the same.
pub fn guest_image() -> Result<Vec<u8>> {
    match env::var_os("PMUCLOCK_GUEST_KO") {
        Some(path) => fs::read(path).context("cannot read $PMUCLOCK_GUEST_KO"),
        None => image().map(Vec::from),
    }
}

/// The sandbox unloads it, if the test does not.
pub fn load() -> Result<()> {
    load_with(c"")
}

pub fn load_with(parameters: &CStr) -> Result<()> {
    load_image(image()?, parameters)
}

pub fn load_image(image: &[u8], parameters: &CStr) -> Result<()> {
    init_module(image, parameters).context("loading the module")
}

pub fn unload() -> Result<()> {
    delete_module(c"pmuclock", DeleteModuleFlags::O_NONBLOCK).context("unloading the module")
}

pub fn is_loaded() -> bool {
    file::exists("/sys/module/pmuclock")
}

/// One of the modules in selftests/modules, while it is loaded.
pub struct TestModule(&'static str);

impl TestModule {
    pub fn load(name: &'static str, parameter: &str) -> Result<Self> {
        let folder = env::var("PMUCLOCK_TEST_MODULES");
        let path = format!(
            "{}/{name}.ko",
            folder.context(Skip("needs $PMUCLOCK_TEST_MODULES"))?
        );
        process::output(Command::new("insmod").args([&path, parameter])).map(|_| Self(name))
    }
}

impl Drop for TestModule {
    fn drop(&mut self) {
        let _ = process::output(Command::new("rmmod").arg(self.0));
    }
}
