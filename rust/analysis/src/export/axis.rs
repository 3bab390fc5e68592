// SPDX-License-Identifier: GPL-2.0

//! Finds the timeline that some recordings share, or says why there is none.
//!
//! Recordings of one boot share its `CLOCK_MONOTONIC_RAW`. A guest reads its host's as the clock
//! `kvm_host`. A host's module draws a number, its epoch, when it is loaded, so a guest and a host
//! belong together if their recordings have the same epoch.

use super::{Contents, Recording, HOW_TO_RECORD};
use anyhow::{bail, ensure, Context, Result};
use pmuclock_formats::origin::Origin;
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::UNKNOWN_CLOCK;
use std::{collections::HashMap, path::Path};

#[derive(Debug)]
pub struct Axis {
    /// Which clock the timeline's nanoseconds are on, in words for the user.
    pub description: String,
    /// The machines' names. No two are the same.
    pub machines: Vec<String>,
    /// For each recording, its machine, and the clock of that machine that runs with the axis.
    pub(super) places: Vec<(usize, Option<Timebase>)>,
}

struct Facts<'a> {
    path: &'a Path,
    origin: Option<Origin>,
    clock: String,
    counts_nanoseconds: bool,
    /// Its number, if it is a guest that was recorded with its host.
    guest: Option<usize>,
}

impl<'a> Facts<'a> {
    fn of(recording: &'a Recording) -> Result<Self> {
        let (origin, clock, counts_nanoseconds) = match &recording.contents {
            Contents::Trace(trace) => {
                let buffers = trace.event_buffers();
                let mut clocks = buffers.iter().map(|&index| &trace.buffers[index].clock);
                let clock = clocks.next().context("it holds no events")?;
                ensure!(
                    clocks.all(|other| other == clock),
                    "its buffers are on different clocks: part them with trace-cmd split"
                );
                ensure!(
                    !buffers.iter().any(|&index| trace.clock_was_switched(index)),
                    "something switched its clock from {clock} while it was recorded, so its \
                     stamps cannot be trusted: record again"
                );
                let origin = trace.note.as_ref().map(|note| note.origin.clone());
                let first = &trace.buffers[buffers[0]];
                (origin, clock.clone(), first.counts_nanoseconds())
            }
            Contents::Profile(profile, _) => {
                let origin = profile.appendix()?.map(|appendix| appendix.origin);
                (origin, profile.clock_name()?.into(), true)
            }
        };
        Ok(Self {
            path: &recording.path,
            origin,
            clock,
            counts_nanoseconds,
            guest: recording.side.guest,
        })
    }
}

impl Axis {
    /// With `trust`, a recording that does not tell its origin is taken to share the others'
    /// timeline if it is on `mono_raw` or `kvm_host`.
    pub fn of(recordings: &[Recording], trust: bool) -> Result<Self> {
        let facts = |recording| Facts::of(recording).with_context(|| recording.failure());
        let facts: Result<Vec<_>> = recordings.iter().map(facts).collect();
        Self::from_facts(&facts?, trust)
    }

    fn from_facts(all: &[Facts], trust: bool) -> Result<Self> {
        let known = all.iter().filter_map(|f| Some((f, f.origin.as_ref()?)));
        let known = Vec::from_iter(known);
        let epoch = shared_epoch(&known)?;
        let guest = known.iter().find(|(_, o)| o.kvm_host_epoch.is_some());
        if let Some((guest, _)) = guest.filter(|_| epoch.is_none() && known.len() < all.len()) {
            bail!(
                "{} is a guest's and on its own clock, so shares no timeline with a stock tool's \
                 file: record it with --clock kvm_host",
                guest.path.display()
            );
        }
        let (mut machines, mut places) = (Vec::<String>::new(), Vec::new());
        let mut by_key = HashMap::new();
        for facts in all {
            let clock = match &facts.origin {
                Some(origin) if epoch.is_some() && origin.kvm_host_epoch.as_deref() == epoch => {
                    Some(Timebase::KVM_HOST)
                }
                Some(_) => Some(Timebase::MonoRaw),
                None => unknown_origin(facts, all.len() == 1, trust)?,
            };
            let path = facts.path.to_str().unwrap_or("?");
            let origin = facts.origin.as_ref();
            let (key, name) = origin.map_or((path, path), |o| (&o.boot_id, &o.hostname));
            let machine = by_key.entry(key).or_insert_with(|| {
                machines.push(match format!("host:{name}") {
                    _ if clock == Some(Timebase::KVM_HOST) => {
                        let is_free = |n: &usize| {
                            !machines
                                .iter()
                                .any(|it| it.starts_with(&format!("guest{n}:")))
                        };
                        let number = facts.guest.into_iter().chain(1..).find(is_free);
                        format!("guest{}:{name}", number.unwrap_or_default())
                    }
                    taken if machines.contains(&taken) => format!("host:{key}"),
                    free => free,
                });
                machines.len() - 1
            });
            places.push((*machine, clock));
        }
        let has_guest = places.iter().any(|p| p.1 == Some(Timebase::KVM_HOST));
        let description = match places[..] {
            [(_, None)] if all[0].clock == UNKNOWN_CLOCK => {
                "on an unknown clock, and are wrong unless that counts nanoseconds".into()
            }
            [(_, None)] => format!("the trace clock {}", all[0].clock),
            _ if has_guest => "the host's CLOCK_MONOTONIC_RAW".into(),
            _ => "CLOCK_MONOTONIC_RAW".into(),
        };
        Ok(Self {
            description,
            machines,
            places,
        })
    }
}

/// The epoch of the host's timeline, or `None` if one machine's own clock will do.
fn shared_epoch<'a>(known: &[(&Facts, &'a Origin)]) -> Result<Option<&'a str>> {
    let Some(&(first_facts, first)) = known.first() else {
        return Ok(None);
    };
    let other_boot = known.iter().find(|(_, o)| o.boot_id != first.boot_id);
    let on_kvm_host = known
        .iter()
        .any(|(f, _)| f.clock == Timebase::KVM_HOST.name());
    if other_boot.is_none() && !on_kvm_host {
        return Ok(None);
    }
    // A recording is on a host's timeline if it comes from a guest of that epoch, or from the boot
    // that served the epoch. A reload of the host's module changes its epoch, but not its clock.
    let is_on = |origin: &Origin, epoch: &str| {
        let mut same_boot = known.iter().filter(|(_, o)| o.boot_id == origin.boot_id);
        origin.kvm_host_epoch.as_deref() == Some(epoch)
            || same_boot.any(|(_, o)| o.host_epoch.as_deref() == Some(epoch))
    };
    let mut mismatch = None;
    for &(guest, origin) in known {
        let Some(epoch) = origin.kvm_host_epoch.as_deref() else {
            continue;
        };
        let Some(&(stranger, _)) = known.iter().find(|(_, o)| !is_on(o, epoch)) else {
            return Ok(Some(epoch));
        };
        let why = format!(
            "the first follows the host of epoch {epoch}, and the second is neither that host \
             nor its guest (reloading the host's module starts a new epoch)"
        );
        mismatch.get_or_insert((guest, stranger, why));
    }
    let why = "they come from different boots, and neither had kvm_host (see `pmuclock vm-args`)";
    let other = other_boot.map_or(first_facts, |pair| pair.0);
    let (one, other, why) = mismatch.unwrap_or((first_facts, other, why.into()));
    let (one, other) = (one.path.display(), other.path.display());
    bail!("{one} and {other} share no timeline: {why}")
}

/// For a recording that stock tools made, the clock of its machine that runs with the axis.
fn unknown_origin(facts: &Facts, alone: bool, trust: bool) -> Result<Option<Timebase>> {
    let (path, clock) = (facts.path.display(), Timebase::named(&facts.clock));
    match clock {
        Some(clock) if alone && clock.is_pmu() => Ok(Some(Timebase::MonoRaw)),
        Some(Timebase::MonoRaw | Timebase::KVM_HOST) if alone || trust => Ok(clock),
        _ if alone => {
            ensure!(
                facts.counts_nanoseconds,
                "{path} is on the clock {:?}, which does not count nanoseconds: {HOW_TO_RECORD}",
                facts.clock
            );
            Ok(None)
        }
        Some(Timebase::MonoRaw | Timebase::KVM_HOST) => bail!(
            "{path} does not say where it was recorded, so may share no timeline with the others: \
             {HOW_TO_RECORD}, or vouch for it with --trust-clocks"
        ),
        _ => bail!(
            "{path} shares no timeline with the others, since it is on {:?} and does not say where \
             it was recorded: {HOW_TO_RECORD}",
            facts.clock
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each recording is `CLOCK`, or `CLOCK BOOT HOST_EPOCH GUEST_EPOCH` with `-` for no epoch.
    fn axis(recordings: &[&str], trust: bool) -> String {
        let facts = recordings.iter().map(|text| {
            let words = Vec::from_iter(text.split(' '));
            let epoch = |at: usize| Some(words[at].to_owned()).filter(|word| word != "-");
            let origin = words.get(1).map(|&boot| Origin {
                hostname: "n".into(),
                boot_id: boot.into(),
                host_epoch: epoch(2),
                kvm_host_epoch: epoch(3),
            });
            let (path, clock) = (Path::new(text), words[0].into());
            Facts {
                path,
                origin,
                clock,
                counts_nanoseconds: words[0] != "x86-tsc",
                guest: None,
            }
        });
        match Axis::from_facts(&Vec::from_iter(facts), trust) {
            Ok(axis) => {
                let place = |&(machine, clock): &(usize, Option<Timebase>)| {
                    let clock = clock.map_or("own", Timebase::name);
                    format!("{} {clock}", axis.machines[machine])
                };
                Vec::from_iter(axis.places.iter().map(place)).join(", ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_host_and_its_guests_meet_on_the_hosts_clock() {
        let all = [
            "kvm_host b 2 1",
            "pmu_cycles a 1 9",
            "pmu_cycles c 3 1",
            "mono a 4 9",
        ];
        let places = "guest1:n kvm_host, host:n mono_raw, guest2:n kvm_host, host:n mono_raw";
        assert_eq!(axis(&all, false), places);
        assert_eq!(
            axis(&[all[0], all[2]], false),
            "guest1:n kvm_host, guest2:n kvm_host"
        );
        assert_eq!(axis(&[all[2]], false), "host:n mono_raw");
    }

    #[test]
    fn strangers_are_refused() {
        for (recordings, reason) in [
            (["pmu_cycles a 1 -", "pmu_cycles b 2 -"], "different boots"),
            (["pmu_cycles a 1 -", "kvm_host b 2 3"], "host of epoch 3"),
            (["kvm_host a 1 4", "kvm_host a 1 5"], "host of epoch 4"),
            (["pmu_cycles a 1 -", "kvm_host"], "--trust-clocks"),
            (["pmu_cycles a 1 -", "local"], "\"local\""),
        ] {
            let error = axis(&recordings, false);
            assert!(
                error.contains("no timeline") && error.contains(reason),
                "{error}"
            );
        }
        assert!(axis(&["x86-tsc"], true).contains("does not count nanoseconds"));
    }

    #[test]
    fn stock_recordings_need_the_users_word() {
        assert_eq!(axis(&["local"], false), "host:local own");
        let places = "host:mono_raw mono_raw, guest1:kvm_host kvm_host";
        assert_eq!(axis(&["mono_raw", "kvm_host"], true), places);
        assert!(axis(&["mono_raw", "pmu_cycles b 2 1"], true).contains("--clock kvm_host"));
    }
}
