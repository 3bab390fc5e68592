// SPDX-License-Identifier: GPL-2.0

//! Tells the real perf from whatever would lead back to this command.
//!
//! Comparing paths or inodes would miss a copy, another release and a wrapper script, and two
//! of those would run each other for ever. So each is known by the words in its first page.

use std::{
    env,
    fs::File,
    io::Read,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

const MARK: [u8; 16] = *b"pmuclock perf\0\0\0";
const MARK_LEN: usize = 13;

#[repr(C)]
struct ElfNote {
    name_size: u32,
    description_size: u32,
    kind: u32,
    name: [u8; 16],
}

/// Linkers put notes in a program's first page.
#[used]
#[link_section = ".note.pmuclock"]
static NOTE: ElfNote = ElfNote {
    name_size: MARK_LEN as u32 + 1,
    description_size: 0,
    kind: 0,
    name: MARK,
};

/// The first `perf` in `PATH` that is not ours.
pub fn real_perf() -> Option<PathBuf> {
    candidates().into_iter().find(|path| !is_ours(path))
}

/// Whether typing `perf` runs this command.
pub fn link_comes_first() -> bool {
    candidates().first().is_some_and(|path| is_ours(path))
}

fn candidates() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let executable = |path: &PathBuf| {
        let metadata = path.metadata();
        metadata.is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&path)
        // An empty entry means the current directory, and a bare name would be searched for again.
        .map(|dir| Path::new(".").join(dir).join("perf"))
        .filter(executable)
        .collect()
}

fn is_ours(path: &Path) -> bool {
    let mut page = Vec::with_capacity(4096);
    match File::open(path).and_then(|file| file.take(4096).read_to_end(&mut page)) {
        Ok(_) => page.windows(MARK_LEN).any(|w| w == &MARK[..MARK_LEN]),
        // Installed execute-only.
        Err(_) => {
            let identity = |path: &Path| path.metadata().ok().map(|m| (m.dev(), m.ino()));
            identity(path) == identity(Path::new("/proc/self/exe"))
        }
    }
}
