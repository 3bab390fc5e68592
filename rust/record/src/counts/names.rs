// SPDX-License-Identifier: GPL-2.0

//! perf's names for hardware events. The generic, cache and raw ones are known here. For any other,
//! the installed perf says what it means, since only perf has the vendors' tables.

use crate::perf::locate::real_perf;
use anyhow::{anyhow, ensure, Context, Result};
use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW};
use pmuclock_core::counts::{Event, MAX_EVENTS};
use pmuclock_formats::{perf::Profile, tracedat::counts::is_fit_name};
use std::process::{Command, Stdio};

/// The names of each generic event, in the order of `enum perf_hw_id`.
const GENERIC: [&str; 10] = [
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
/// In the order of `enum perf_hw_cache_id`.
const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];
/// The accesses and the misses of each operation, in the order of `enum perf_hw_cache_op_id`.
const OPERATIONS: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

/// Each event that the lists of `--count` name, with its name in a report. The one that the clock
/// counts, whose name is `unit`, is left out, since a report has it anyway.
pub fn resolve(lists: &[String], unit: &str) -> Result<Vec<(String, Event)>> {
    let mut events = Vec::<(String, Event)>::new();
    for text in lists.iter().flat_map(|list| split(list)) {
        let event = event(text).with_context(|| format!("cannot count {text:?}"))?;
        let name = column(text);
        // A report takes these two names for the generic events, from which it works out IPC.
        let meant = known(&name).filter(|_| matches!(&*name, "cycles" | "instructions"));
        let other = events.iter().find(|it| it.0 == name).map(|it| it.1);
        ensure!(
            is_fit_name(&name) && other.or(meant).is_none_or(|it| it == event),
            "{text:?} cannot be called {name:?} in a report: name it, as in cpu/event=0x3c,name=mine/"
        );
        if other.is_none() && name != unit {
            events.push((name, event));
        }
    }
    ensure!(
        events.len() <= MAX_EVENTS,
        "--count takes at most {MAX_EVENTS} events beside the clock: count the others in another run"
    );
    Ok(events)
}

/// Splits a list at the commas that are not between slashes, as those in `cpu/a=1,b=2/` are.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c| {
        inside ^= c == '/';
        c == ',' && !inside
    })
}

/// The event's `name=` if it has one, and otherwise its own words, joined by underscores.
fn column(text: &str) -> String {
    let mut terms = text.split(['/', ',']);
    let name = match terms.find_map(|term| term.strip_prefix("name=")) {
        None if text == "cpu-cycles" => "cycles",
        name => name.unwrap_or(text),
    };
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    words.join("_").to_ascii_lowercase()
}

fn event(text: &str) -> Result<Event> {
    let (name, modifiers) = match text.rfind('/') {
        Some(slash) => text.split_at(slash + 1),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    let modifiers = modifiers.trim_start_matches(':');
    ensure!(
        !name.is_empty()
            && !name.contains(['{', '}'])
            && modifiers.chars().all(|c| "uk".contains(c)),
        "name single hardware events as `perf list` does, with no modifier but :u or :k"
    );
    let only = |own, other| modifiers.contains(own) && !modifiers.contains(other);
    Ok(Event {
        exclude_user: only('k', 'u'),
        exclude_kernel: only('u', 'k'),
        ..known(name).map_or_else(|| ask_perf(name), Ok)?
    })
}

fn known(name: &str) -> Option<Event> {
    let generic = |names: &&str| names.split(' ').any(|it| it == name);
    let cache = || {
        let (cache, rest) = (0..).zip(CACHES).find_map(|(index, cache)| {
            Some((index, name.strip_prefix(cache)?.strip_prefix('-')?))
        })?;
        let at = OPERATIONS
            .as_flattened()
            .iter()
            .position(|&it| it == rest)? as u64;
        Some((
            PERF_TYPE_HW_CACHE,
            cache | ((at / 2) << 8) | ((at % 2) << 16),
        ))
    };
    let raw = || {
        let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
        let is_hex = digits.chars().all(|c| c.is_ascii_hexdigit());
        let config = u64::from_str_radix(digits, 16).ok().filter(|_| is_hex)?;
        Some((PERF_TYPE_RAW, config))
    };
    let generic = GENERIC.iter().position(generic);
    let generic = generic.map(|id| (PERF_TYPE_HARDWARE, id as u64));
    let (kind, config) = generic.or_else(cache).or_else(raw)?;
    Some(Event {
        kind,
        config: [config, 0, 0],
        ..Event::default()
    })
}

/// Has perf count the event for a moment, and reads its attributes from the file that perf writes.
fn ask_perf(name: &str) -> Result<Event> {
    let perf = real_perf().context("only perf knows this name: install it, or give rNNNN")?;
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("stat.data");
    let mut command = Command::new(perf);
    command.args(["stat", "record", "-o"]).arg(&path);
    command.arg(format!("--event={name}")).args(["--", "true"]);
    let output = command.stdin(Stdio::null()).output();
    let succeeded = output.context("cannot run perf")?.status.success();
    let profile = Profile::open(&path).ok().filter(|_| succeeded);
    match profile.as_ref().map(|profile| &profile.attrs[..]) {
        Some([attr]) => Ok(Event {
            kind: attr.kind,
            config: attr.config,
            ..Event::default()
        }),
        Some(_) => Err(anyhow!(
            "perf takes it for several events: name one, as PMU/EVENT/"
        )),
        None => Err(anyhow!(
            "perf has no such event on this machine: see `perf list`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(list: &str) -> Result<Vec<(String, Event)>> {
        resolve(&[list.into()], "cycles")
    }

    /// The numbers are those of include/uapi/linux/perf_event.h.
    #[test]
    fn names_mean_what_they_do_to_perf() {
        for (text, name, kind, config) in [
            ("cache-misses", "cache_misses", 0, 3),
            ("branch-misses", "branch_misses", 0, 5),
            ("ref-cycles", "ref_cycles", 0, 9),
            ("branch-load-misses", "branch_load_misses", 3, 0x1_0005),
            ("L1-dcache-stores", "l1_dcache_stores", 3, 0x100),
            ("dTLB-prefetch-misses", "dtlb_prefetch_misses", 3, 0x1_0203),
            ("r01C2", "r01c2", 4, 0x1c2),
        ] {
            let (found, event) = resolved(text).unwrap().remove(0);
            assert_eq!((&*found, event.kind, event.config[0]), (name, kind, config));
        }
        let (name, event) = resolved("cycles:k").unwrap().remove(0);
        assert!(name == "cycles_k" && event.exclude_user && !event.exclude_kernel);
    }

    #[test]
    fn the_clocks_own_event_and_repeats_take_no_counter() {
        let events = resolved("cpu-cycles,r1,r2,cycles,r3,r1,r4").unwrap();
        let names = Vec::from_iter(events.iter().map(|it| &it.0));
        assert_eq!(names, ["r1", "r2", "r3", "r4"]);
    }

    #[test]
    fn a_pmus_terms_stay_together() {
        let names = Vec::from_iter(split("r1,cpu/a=1,b=2/k,cpu/a,name=Mine/").map(column));
        assert_eq!(names, ["r1", "cpu_a_1_b_2_k", "mine"]);
    }

    #[test]
    fn what_cannot_be_counted_as_asked_is_refused() {
        for list in [
            "",
            "r1,",
            "r1:p",
            "sched:sched_switch",
            "{r1,r2}",
            "r1,r2,r3,r4,r5",
        ] {
            assert!(resolved(list).is_err(), "{list}");
        }
    }
}
