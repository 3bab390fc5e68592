// SPDX-License-Identifier: GPL-2.0

//! Uprobes on the functions that `--graph PATH:FUNCTION` names.
//!
//! All of them share two trace events, one for entries and one for returns. A number in the event
//! says which function it is, and the note gives the names.

use crate::{elf, instance::Instance, journal::Journal, traps};
use anyhow::{bail, ensure, Context, Result};
use pmuclock_formats::tracedat::marks::{EMPTY_FUNCTIONS, PROBES, PROBE_EVENTS};
use std::{
    collections::{BTreeMap, HashSet},
    env,
    fs::File,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

const DEFINITIONS: &str = "uprobe_events";
/// Older kernels take tens of milliseconds to remove each uprobe.
const MOST: usize = 256;
/// A name must fit in one of the note's markers.
const LONGEST_NAME: usize = 900;

/// Whether a value of `--graph` names a program's function. No kernel function has a colon.
pub fn is_wanted(graph: &str) -> bool {
    graph.contains(':')
}

#[derive(Default)]
pub struct Probes {
    /// Each file, with the offsets and the names of its functions.
    files: Vec<(File, BTreeMap<u64, String>)>,
}

/// A name without a slash is looked for in the current directory, and then in `PATH`.
fn locate(name: &str) -> Option<PathBuf> {
    let search = env::var_os("PATH").filter(|_| !name.contains('/'));
    let elsewhere = search
        .iter()
        .flat_map(env::split_paths)
        .map(|it| it.join(name));
    let mut places = [PathBuf::from(name)].into_iter().chain(elsewhere);
    places.find(|path| path.is_file())
}

/// Both parts may hold colons, so this takes the first division that names a file.
fn divide(graph: &str) -> Result<(PathBuf, &str)> {
    let division = |(at, _)| Some((locate(&graph[..at])?, &graph[at + 1..]));
    graph.match_indices(':').find_map(division).with_context(|| {
        let path = Path::new(graph.split(':').next().unwrap_or_default());
        format!("there is no traceable function {graph:?}, since {path:?} is not a file: give a kernel function, or PATH:FUNCTION")
    })
}

impl Probes {
    /// Looks the functions up. It changes nothing on the machine.
    pub fn find(graphs: &[String]) -> Result<Self> {
        let (mut probes, mut seen) = (Self::default(), HashSet::new());
        for graph in graphs.iter().filter(|graph| is_wanted(graph)) {
            let (path, pattern) = divide(graph)?;
            let context = || format!("cannot trace {pattern:?} in {}", path.display());
            let file = File::open(&path).with_context(context)?;
            let mut functions = elf::functions(&file, pattern).with_context(context)?;
            let metadata = file.metadata()?;
            functions.retain(|&offset, _| seen.insert((metadata.dev(), metadata.ino(), offset)));
            probes.files.push((file, functions));
        }
        let count = seen.len();
        ensure!(
            count <= MOST,
            "--graph matches {count} functions of programs, and {MOST} is the most: name fewer"
        );
        Ok(probes)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Defines the two events, which last as long as the journal. It gives them as `SYSTEM:EVENT`.
    /// Call it before a buffer is made or borrowed, since they can only be removed after that buffer
    /// has let go of them.
    pub fn define(&self, journal: &Journal) -> Result<Vec<String>> {
        let top = Instance::top();
        if self.is_empty() {
            return Ok(Vec::new());
        } else if !top.has(DEFINITIONS) {
            bail!("a program's functions need a kernel with CONFIG_UPROBE_EVENTS: use regions instead");
        }
        let path = top.path.join(DEFINITIONS);
        ensure!(
            !top.has(&format!("events/{PROBES}/{}", PROBE_EVENTS[0])),
            "the events {PROBES} exist already: remove them from {}",
            path.display()
        );
        let (own, empty_functions) = traps::empty_functions()?;
        let mut places = Vec::from_iter((0..).zip(self.all()).map(|(n, it)| (n, it.0, it.1)));
        places.extend([0, 1].map(|n| (EMPTY_FUNCTIONS[n], &own, empty_functions[n])));
        for (kind, event) in ["p", "r"].into_iter().zip(PROBE_EVENTS) {
            journal.will_append(&path, &format!("-:{PROBES}/{event}"))?;
            for (number, file, offset) in &places {
                // The kernel would split a path at its spaces, and the file may have been replaced.
                let place = format!("/proc/self/fd/{}:{offset:#x}", file.as_raw_fd());
                let fields = format!("function=\\{number}:u32 stack=$stack:x64");
                top.append(
                    DEFINITIONS,
                    &format!("{kind}:{PROBES}/{event} {place} {fields}"),
                )?;
            }
        }
        Ok(PROBE_EVENTS.map(|event| format!("{PROBES}:{event}")).into())
    }

    fn all(&self) -> impl Iterator<Item = (&File, u64, &str)> {
        self.files.iter().flat_map(|(file, functions)| {
            functions
                .iter()
                .map(move |(&offset, name)| (file, offset, name.as_str()))
        })
    }

    /// The functions' names for the note, by their numbers.
    pub fn names(&self) -> BTreeMap<u32, String> {
        let fit = |(number, (.., name)): (u32, (_, _, &str))| {
            let mut name = name.replace(char::is_control, "?");
            if let Some((end, _)) = name.char_indices().find(|(at, _)| *at >= LONGEST_NAME) {
                name.replace_range(end.., &format!("...#{number}"));
            }
            (number, name)
        };
        (0..).zip(self.all()).map(fit).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_and_a_function_may_both_hold_colons() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("my app:2");
        File::create(&path).unwrap();
        let graph = format!("{}:app::parse", path.display());
        assert_eq!(divide(&graph).unwrap(), (path, "app::parse"));
        assert!(divide("sh:main").unwrap().0.is_absolute());
        assert!(divide("read_zero:traceoff").is_err());
    }

    #[test]
    fn a_function_is_probed_once_and_their_number_is_limited() {
        let find = |patterns: &[&str]| {
            let graphs = patterns.iter().map(|it| format!("/proc/self/exe:{it}"));
            Probes::find(&Vec::from_iter(graphs))
        };
        let twice = find(&["pmuclock_record::probes::divide", "probes::divide"]);
        assert_eq!(twice.unwrap().names().len(), 1);
        let refusal = find(&["*"]).err().unwrap().to_string();
        assert!(refusal.contains("256 is the most"), "{refusal}");
    }
}
