// SPDX-License-Identifier: GPL-2.0

//! The profile that a trace.dat holds if it was recorded with `--perf` too.
//!
//! It is a whole perf.data, in a last section that trace-cmd skips because it does not know its id.
//! The section ends with the profile's size, a version and [`END`], so it is found from the file's
//! end.

use super::{bytes::number, write::section, MAGIC};
use anyhow::{ensure, Context, Result};
use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::Path,
};
use tempfile::NamedTempFile;

const SECTION: u16 = 0x7063;
const VERSION: u64 = 1;
const END: &[u8; 16] = b"pmuclock-samples";
const TRAILER: u64 = 32;

/// Adds `profile` to a finished trace.dat, or else leaves that as it was.
pub fn embed(mut trace: &File, mut profile: &File) -> io::Result<()> {
    let (end, size) = (trace.seek(SeekFrom::End(0))?, profile.metadata()?.len());
    let mut write = || {
        profile.rewind()?;
        trace.write_all(&section(SECTION, false, size + TRAILER))?;
        io::copy(&mut profile, &mut trace)?;
        trace.write_all(&[&size.to_le_bytes()[..], &VERSION.to_le_bytes(), END].concat())
    };
    write().inspect_err(|_| drop(trace.set_len(end)))
}

/// Copies the profile to a temporary file, since perf reads only a file of its own. It gives `None`
/// if `path` is not a trace.dat, or holds no profile.
pub fn extract(path: &Path) -> Result<Option<NamedTempFile>> {
    let length = match path.metadata() {
        Ok(metadata) if metadata.is_file() && metadata.len() >= TRAILER => metadata.len(),
        _ => return Ok(None),
    };
    let (mut file, end) = (File::open(path)?, length - TRAILER);
    let (mut start, mut trailer) = ([0; MAGIC.len()], [0; TRAILER as usize]);
    file.read_exact(&mut start)?;
    file.read_exact_at(&mut trailer, end)?;
    if start != MAGIC || !trailer.ends_with(END) {
        return Ok(None);
    }
    let (size, version) = (number(&trailer[..8]), number(&trailer[8..16]));
    ensure!(
        version == VERSION,
        "its samples were recorded by a later release of pmuclock: use that one"
    );
    ensure!(
        size <= end,
        "its samples are damaged: copy or record it again"
    );
    file.seek(SeekFrom::Start(end - size))?;
    let copy = NamedTempFile::new()
        .and_then(|mut copy| io::copy(&mut file.take(size), copy.as_file_mut()).map(|_| copy));
    copy.map(Some)
        .context("cannot copy its samples to a temporary file: set TMPDIR")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_profile_comes_back_as_it_went_in() {
        let [trace, profile] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        fs::write(&trace, [MAGIC, &[7; 100]].concat()).unwrap();
        fs::write(&profile, "PERFILE2, and so on").unwrap();
        assert!(extract(trace.path()).unwrap().is_none());
        embed(trace.as_file(), profile.as_file()).unwrap();
        let copy = extract(trace.path()).unwrap().unwrap();
        assert_eq!(fs::read(&copy).unwrap(), fs::read(&profile).unwrap());

        let whole = fs::read(&trace).unwrap();
        for (from_end, phrase) in [(24, "later release"), (28, "damaged")] {
            let mut bytes = whole.clone();
            bytes[whole.len() - from_end] = 2;
            fs::write(&trace, bytes).unwrap();
            let error = extract(trace.path()).unwrap_err().to_string();
            assert!(error.contains(phrase), "{error}");
        }
    }
}
