// SPDX-License-Identifier: GPL-2.0

//! A guest's whole file system: this program as /init, the module, and whatever a test asks for.

use crate::{module, process};
use anyhow::{Context, Result};
use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

const DIRECTORY: usize = 0o040_755;
const PROGRAM: usize = 0o100_755;

/// A cpio archive in the `newc` format.
struct Archive {
    file: File,
    directories: BTreeSet<PathBuf>,
}

impl Archive {
    fn entry(&mut self, name: &Path, mode: usize, data: &[u8]) -> Result<()> {
        let name = format!("{}\0", name.display());
        let fields = [0, mode, 0, 0, 1, 0, data.len(), 0, 0, 0, 0, name.len(), 0];
        let fields = fields.map(|field| format!("{field:08x}")).concat();
        for part in [format!("070701{fields}{name}").as_bytes(), data] {
            self.file.write_all(part)?;
            self.file
                .write_all(&[0; 3][..part.len().wrapping_neg() % 4])?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, data: &[u8]) -> Result<()> {
        let parents = Vec::from_iter(path.ancestors().skip(1));
        for parent in parents.into_iter().rev() {
            if self.directories.insert(parent.into()) {
                self.entry(parent, DIRECTORY, &[])?;
            }
        }
        self.entry(path, PROGRAM, data)
    }
}

/// As `ldd` finds them. A static program only prints its help.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let mut command = Command::new(program);
    let output = command.arg("--help").env("LD_TRACE_LOADED_OBJECTS", "1");
    let list = String::from_utf8(output.output()?.stdout)?;
    let paths = list.lines().filter_map(|line| {
        let path = line.split_once(" (0x")?.0.split_whitespace().last()?;
        path.starts_with('/').then(|| path.into())
    });
    Ok(paths.collect())
}

pub fn write(path: &Path, programs: &[&str]) -> Result<()> {
    let mut archive = Archive {
        file: File::create(path)?,
        directories: BTreeSet::new(),
    };
    let mut files = vec![(PathBuf::from("/init"), env::current_exe()?)];
    for &name in programs {
        // An absolute path tells the real perf from the link to `pmuclock`.
        let source = process::find(name).with_context(|| format!("{name} is not in PATH"))?;
        let name = source.file_name().context("a program with no name")?;
        files.push((Path::new("/bin").join(name), source));
    }
    let mut shared = BTreeSet::new();
    for (_, source) in &files {
        shared.extend(libraries(source)?);
    }
    files.extend(shared.into_iter().map(|path| (path.clone(), path)));
    for (name, source) in files {
        archive.add(&name, &fs::read(source)?)?;
    }
    archive.add(Path::new("/pmuclock.ko"), &module::guest_image()?)?;
    archive.entry(Path::new("TRAILER!!!"), 0, &[])
}
