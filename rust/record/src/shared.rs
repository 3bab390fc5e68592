// SPDX-License-Identifier: GPL-2.0

//! The settings of function_graph that all instances share. They are borrowed and put back.

use super::{
    instance::{entries, names, Instance, TRACEFS},
    journal::Journal,
};
use crate::sysroot;
use anyhow::{bail, ensure, Context, Result};
use std::{collections::BTreeSet, fs, path::PathBuf};

const CHOICE: &str = "set_graph_function";
const EXCLUDED: &str = "set_graph_notrace";
const ENABLED: &str = "/proc/sys/kernel/ftrace_enabled";
/// Each of these settings hides some calls unless it is 0.
const LIMITS: [&str; 2] = ["max_graph_depth", "tracing_thresh"];

/// Has function_graph trace `functions` and all that they call, or with none, everything. Gives the
/// names that they match. Without `only`, it traces everything all the same.
pub fn borrow(journal: &Journal, functions: &[&str], only: bool) -> Result<BTreeSet<String>> {
    let top = Instance::top();
    let list = |file| anyhow::Ok(Vec::from_iter(names(&top.read(file)?)).join("\n"));
    let chosen = list(CHOICE).context("the kernel needs CONFIG_FUNCTION_GRAPH_TRACER")?;
    let excluded = list(EXCLUDED)?;
    journal.claim("is tracing functions")?;
    let is_limited = |file| top.read(file).is_ok_and(|value| value != "0");
    if !(chosen.is_empty() && excluded.is_empty() && functions.is_empty())
        || LIMITS.into_iter().any(is_limited)
    {
        if let Some(tracer) = users().next() {
            bail!(
                "function_graph is already in use, and all its users share {CHOICE} and its \
                 limits: wait, or echo nop > {}",
                tracer.display()
            );
        }
    }
    journal.borrow(&sysroot::path(ENABLED), "1")?;
    for file in LIMITS {
        journal.borrow(&top.path.join(file), "0")?;
    }
    // The kernel shows an empty list as a comment that starts with `####`.
    let ours = functions.last().filter(|_| only).unwrap_or(&"####");
    for (file, old, sign) in [(EXCLUDED, excluded, "####"), (CHOICE, chosen, ours)] {
        let path = top.path.join(file);
        journal.will_restore(&path, &old, &[(path.clone(), vec![sign.into()])])?;
        top.write(file, "")?;
    }
    for function in functions {
        // The kernel would take these for a list, a command, a removal or a number of a function.
        let is_plain = |c: char| c.is_ascii_graphic() && !matches!(c, ':' | '!');
        ensure!(
            function.starts_with(|c: char| !c.is_ascii_digit())
                && function.chars().all(is_plain)
                && top.append(CHOICE, function).is_ok(),
            "the kernel has no traceable function {function:?}: \
             see {TRACEFS}/available_filter_functions"
        );
    }
    let matched = names(&top.read(CHOICE)?).map(Into::into).collect();
    if !only {
        top.write(CHOICE, "")?;
    }
    Ok(matched)
}

/// Each setting's name, and its present value.
pub fn state() -> Vec<(&'static str, String)> {
    let top = Instance::top();
    let files = LIMITS.into_iter().chain([CHOICE, EXCLUDED]);
    let mut state = Vec::from_iter(files.map(|file| (file, top.read(file).unwrap_or_default())));
    state.push((ENABLED, sysroot::read(ENABLED).unwrap_or_default()));
    state
}

/// The `current_tracer` of each buffer that runs function_graph.
pub fn users() -> impl Iterator<Item = PathBuf> {
    let top = Instance::top().path;
    let buffers = entries(&top.join("instances")).chain([top]);
    let tracers = buffers.map(|directory| directory.join("current_tracer"));
    tracers.filter(|tracer| fs::read(tracer).is_ok_and(|name| name == b"function_graph\n"))
}
