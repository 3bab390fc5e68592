// SPDX-License-Identifier: GPL-2.0

//! function_graph's choice of functions. All instances share it, so it is borrowed and put back.

use super::instance::{self, TRACEFS};
use crate::sysroot;
use anyhow::{bail, ensure, Context, Result};
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Child,
};

const FILE: &str = "set_graph_function";

/// Takes the old choice from its input, and writes it back when that closes. Its output is the
/// lock, which thus lasts until then.
const JANITOR: &str = r#"
trap '' HUP INT QUIT TERM
old=$(cat)
case $old in *.) printf %s "${old%.}" >"$1" ;; esac
"#;

/// The settings of the same kind that are left as they are, and their values when they do nothing.
const SHARED: [(&str, &str); 3] = [
    ("set_graph_notrace", ""),
    ("max_graph_depth", "0"),
    ("tracing_thresh", "0"),
];

pub struct Choice(Child);

impl Choice {
    /// With no `functions`, every function is traced.
    pub fn set(functions: &[String]) -> Result<Self> {
        let top = sysroot::path(TRACEFS);
        let path = top.join(FILE);
        let lock = instance::lock(&path).with_context(|| {
            format!(
                "cannot open {} (the kernel needs CONFIG_FUNCTION_GRAPH_TRACER)",
                path.display()
            )
        })?;
        let lock =
            lock.context("another pmuclock record is tracing functions: wait for it to end")?;
        let old = names(&path)?;
        if !(old.is_empty() && functions.is_empty()) {
            check_unused(&top)?;
        }
        for (file, idle) in SHARED {
            if names(&top.join(file))?.trim() != idle {
                let file = top.join(file);
                eprintln!(
                    "pmuclock: warning: {} is set, and hides calls",
                    file.display()
                );
            }
        }

        let mut choice = Self(instance::janitor(JANITOR, &path, &[], lock.into())?);
        let input = choice
            .0
            .stdin
            .as_mut()
            .context("the janitor has no input")?;
        input.write_all(format!("{old}.").as_bytes())?;
        File::create(&path)?;
        for function in functions {
            // The kernel would take these for a list, a command or a removal.
            let plain = |c: char| c.is_ascii_graphic() && !matches!(c, ':' | '!');
            let mut file = File::options().append(true).open(&path)?;
            ensure!(
                !function.is_empty()
                    && function.chars().all(plain)
                    && file.write_all(format!("{function}\n").as_bytes()).is_ok(),
                "the kernel has no traceable function {function:?}: \
                 see {TRACEFS}/available_filter_functions"
            );
        }
        Ok(choice)
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

/// The first word of each line that is no comment, one a line.
fn names(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let words = text.lines().filter_map(|line| line.split(' ').next());
    Ok(words
        .filter(|word| !word.starts_with('#'))
        .flat_map(|word| [word, "\n"])
        .collect())
}

fn check_unused(top: &Path) -> Result<()> {
    let instances = fs::read_dir(top.join("instances"))?.flatten();
    for directory in instances.map(|entry| entry.path()).chain([top.into()]) {
        let tracer = directory.join("current_tracer");
        if fs::read_to_string(&tracer).is_ok_and(|name| name.trim() == "function_graph") {
            bail!(
                "function_graph is already in use, and all its users share {FILE}: \
                 wait, or echo nop > {}",
                tracer.display()
            );
        }
    }
    Ok(())
}
