// SPDX-License-Identifier: GPL-2.0

//! What `pmuclock export --text` prints.

use crate::profile;
use anyhow::{ensure, Context, Result};

#[derive(Debug)]
pub struct Line {
    pub ns: u64,
    pub machine: String,
    pub kind: String,
    pub name: String,
    notes: Vec<String>,
}

impl Line {
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes
            .iter()
            .find_map(|note| note.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn number(&self, key: &str) -> Result<u64> {
        Ok(self.signed(key)?.try_into()?)
    }

    pub fn signed(&self, key: &str) -> Result<i64> {
        let value = self
            .note(key)
            .with_context(|| format!("no {key} in {self:?}"))?;
        Ok(value.parse()?)
    }
}

/// `files` has spaces between the names. The names of markers must have none.
pub fn timeline(files: &str) -> Result<Vec<Line>> {
    let line = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace().map(str::to_owned));
        let [time, machine, _cpu, _task, kind, rest @ ..] = &words[..] else {
            anyhow::bail!("a short line: {line}");
        };
        Ok(Line {
            ns: profile::nanoseconds(time)?,
            machine: machine.clone(),
            kind: kind.clone(),
            name: rest
                .first()
                .map_or("", |name| name.trim_matches('"'))
                .into(),
            notes: rest.into(),
        })
    };
    let text = profile::run(&format!("pmuclock export --text {files}"))?;
    let lines: Vec<_> = text.lines().map(line).collect::<Result<_>>()?;
    ensure!(
        lines.is_sorted_by_key(|line| line.ns),
        "the timeline is out of order"
    );
    Ok(lines)
}
