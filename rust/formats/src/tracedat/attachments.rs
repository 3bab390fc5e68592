// SPDX-License-Identifier: GPL-2.0

//! The whole files that a trace.dat may hold, such as a profile or the recordings of guests.
//!
//! Each is a section at the end, which trace-cmd skips because it does not know its id. A section
//! ends with its file's size, a version and the name of its [`Kind`], so they are found backwards.

use super::{bytes::number, write::section, MAGIC};
use anyhow::{ensure, Context, Result};
use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};
use tempfile::NamedTempFile;

const SECTION: u16 = 0x7063;
const VERSION: u64 = 1;
const PREFIX: &[u8] = b"pmuclock-";
const HEADER: u64 = 16;
const TRAILER: u64 = 32;
/// No recording has more, so a damaged or a forged file cannot make the search long.
const MOST: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A perf.data.
    Samples,
    /// What `perf script` printed of those samples on the machine that took them.
    Stacks,
    /// A guest's trace.dat, with attachments of its own.
    Guest,
    /// A [`crate::roster::Roster`].
    Roster,
}

impl Kind {
    fn name(self) -> &'static [u8; 16] {
        match self {
            Self::Samples => b"pmuclock-samples",
            Self::Stacks => b"pmuclock-stacks\0",
            Self::Guest => b"pmuclock-guest\0\0",
            Self::Roster => b"pmuclock-roster\0",
        }
    }
}

/// Adds all of `contents` to a finished trace.dat, or else leaves that as it was.
pub fn attach(mut trace: &File, kind: Kind, mut contents: impl Read + Seek) -> io::Result<()> {
    let (end, size) = (
        trace.seek(SeekFrom::End(0))?,
        contents.seek(SeekFrom::End(0))?,
    );
    let mut write = || {
        contents.rewind()?;
        trace.write_all(&section(SECTION, false, size + TRAILER))?;
        io::copy(&mut contents, &mut trace)?;
        trace.write_all(&[&size.to_le_bytes()[..], &VERSION.to_le_bytes(), kind.name()].concat())
    };
    write().inspect_err(|_| drop(trace.set_len(end)))
}

/// Where the attachments of one kind lie, in the order in which they were added.
fn find(file: &File, kind: Kind) -> Result<Vec<Range<u64>>> {
    let (mut end, mut found) = (file.metadata()?.len(), Vec::new());
    let (mut start, mut trailer) = ([0; MAGIC.len()], [0; TRAILER as usize]);
    if file.read_exact_at(&mut start, 0).is_err() || start != MAGIC {
        return Ok(found);
    }
    for _ in 0..MOST {
        let Some(last) = end.checked_sub(TRAILER) else {
            break;
        };
        file.read_exact_at(&mut trailer, last)?;
        if !trailer[16..].starts_with(PREFIX) {
            break;
        }
        let (size, version) = (number(&trailer[..8]), number(&trailer[8..16]));
        ensure!(
            version == VERSION,
            "it was recorded by a later release of pmuclock: use that one"
        );
        let before = last.checked_sub(size).and_then(|at| at.checked_sub(HEADER));
        end = before.context("its end is damaged: copy or record it again")?;
        found.extend(trailer.ends_with(kind.name()).then_some(last - size..last));
    }
    found.reverse();
    Ok(found)
}

/// Copies the attachments of one kind to temporary files, since perf reads only a file of its own.
/// A file that is not a trace.dat has none.
pub fn extract_all(path: &Path, kind: Kind) -> Result<Vec<NamedTempFile>> {
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let mut file = &File::open(path)?;
    let extents = find(file, kind)?;
    let mut copy = |extent: Range<u64>| {
        let mut copy = NamedTempFile::new()?;
        file.seek(SeekFrom::Start(extent.start))?;
        io::copy(
            &mut file.take(extent.end - extent.start),
            copy.as_file_mut(),
        )?;
        copy.rewind().map(|()| copy)
    };
    let copies: io::Result<_> = extents.into_iter().map(&mut copy).collect();
    copies.context("cannot copy a part of it to a temporary file: set TMPDIR")
}

/// For a kind of which a recording has at most one.
pub fn extract(path: &Path, kind: Kind) -> Result<Option<NamedTempFile>> {
    Ok(extract_all(path, kind)?.pop())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, io::Cursor};

    #[test]
    fn files_come_back_as_they_went_in() {
        let [trace, inner] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        for file in [&trace, &inner] {
            fs::write(file, [MAGIC, &[7; 100]].concat()).unwrap();
        }
        let all = |kind| {
            let copies = extract_all(trace.path(), kind).unwrap();
            Vec::from_iter(copies.iter().map(|copy| fs::read(copy).unwrap()))
        };
        assert!(all(Kind::Samples).is_empty());
        attach(inner.as_file(), Kind::Samples, Cursor::new("the guest's")).unwrap();
        attach(trace.as_file(), Kind::Samples, Cursor::new("the host's")).unwrap();
        attach(trace.as_file(), Kind::Guest, Cursor::new("")).unwrap();
        attach(trace.as_file(), Kind::Guest, inner.as_file()).unwrap();
        assert_eq!(all(Kind::Samples), [b"the host's"]);
        assert_eq!(all(Kind::Guest), [vec![], fs::read(&inner).unwrap()]);

        let whole = fs::read(&trace).unwrap();
        for (from_end, phrase) in [(24, "later release"), (28, "damaged")] {
            let mut bytes = whole.clone();
            bytes[whole.len() - from_end] = 2;
            fs::write(&trace, bytes).unwrap();
            let error = extract(trace.path(), Kind::Samples).unwrap_err();
            assert!(error.to_string().contains(phrase), "{error}");
        }
    }
}
