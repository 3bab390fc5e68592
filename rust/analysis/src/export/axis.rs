// SPDX-License-Identifier: GPL-2.0

//! Finds the timeline that some recordings share, or says why there is none.
//!
//! Recordings of one boot share its `CLOCK_MONOTONIC_RAW`. A guest shares its host's through
//! `kvm_host`, which the two show by having the same epoch.

use super::{Contents, Recording, HOW_TO_RECORD};
use anyhow::{anyhow, bail, ensure, Context, Result};
use pmuclock_formats::origin::Origin;
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::UNKNOWN_CLOCK;
use std::path::Path;

#[derive(Debug)]
pub struct Axis {
    /// What the nanoseconds are.
    pub description: String,
    /// Their names, which all differ.
    pub machines: Vec<String>,
    /// Each recording's machine, and the clock by which that knows the axis.
    pub(super) places: Vec<(usize, Option<Timebase>)>,
}

struct Facts<'a> {
    path: &'a Path,
    origin: Option<Origin>,
    clock: String,
    counts_nanoseconds: bool,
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
                (
                    trace.note.as_ref().map(|note| note.origin.clone()),
                    clock.clone(),
                    trace.buffers[buffers[0]].counts_nanoseconds(),
                )
            }
            Contents::Profile(profile, _) => {
                let origin = profile.appendix()?.map(|appendix| appendix.origin);
                (origin, profile.clock_name()?.into(), true)
            }
        };
        let path = &recording.path;
        Ok(Self {
            path,
            origin,
            clock,
            counts_nanoseconds,
        })
    }
}

impl Axis {
    /// With `trust`, a recording that does not tell its origin is taken to share the others'
    /// timeline if it is on `mono_raw` or `kvm_host`.
    pub fn of(recordings: &[Recording], trust: bool) -> Result<Self> {
        let facts = recordings.iter().map(|recording| {
            Facts::of(recording)
                .with_context(|| format!("cannot export {}", recording.path.display()))
        });
        Self::from_facts(&facts.collect::<Result<Vec<_>>>()?, trust)
    }

    fn from_facts(all: &[Facts], trust: bool) -> Result<Self> {
        let known = Vec::from_iter(
            all.iter()
                .filter_map(|facts| Some((facts, facts.origin.as_ref()?))),
        );
        let epoch = shared_epoch(&known)?;
        let guest = known.iter().find(|(_, o)| o.kvm_host_epoch.is_some());
        if let Some((guest, _)) = guest.filter(|_| epoch.is_none() && known.len() < all.len()) {
            bail!(
                "{} is a guest's and on its own clock, so shares no timeline with a stock tool's \
                 file: record it with --clock kvm_host",
                guest.path.display()
            );
        }
        let (mut machines, mut places) = (Vec::<(&str, String)>::new(), Vec::new());
        for facts in all {
            let clock = match &facts.origin {
                Some(origin) if epoch.is_some() && origin.kvm_host_epoch.as_deref() == epoch => {
                    Some(Timebase::KVM_HOST)
                }
                Some(_) => Some(Timebase::MonoRaw),
                None => unknown_origin(facts, all.len() == 1, trust)?,
            };
            let path = facts.path.to_str().unwrap_or("?");
            let (key, name) = facts
                .origin
                .as_ref()
                .map_or((path, path), |o| (&o.boot_id, &o.hostname));
            let machine = machines
                .iter()
                .position(|machine| machine.0 == key)
                .unwrap_or_else(|| {
                    let role = if clock == Some(Timebase::KVM_HOST) {
                        "guest"
                    } else {
                        "host"
                    };
                    let number = 1 + machines
                        .iter()
                        .filter(|other| other.1.starts_with("guest"))
                        .count();
                    let name = match role {
                        "guest" => format!("guest{number}:{name}"),
                        _ if machines
                            .iter()
                            .any(|other| other.1 == format!("host:{name}")) =>
                        {
                            format!("host:{key}")
                        }
                        _ => format!("host:{name}"),
                    };
                    machines.push((key, name));
                    machines.len() - 1
                });
            places.push((machine, clock));
        }
        let description = match places[..] {
            [(_, None)] if all[0].clock == UNKNOWN_CLOCK => {
                "on an unknown clock, and are wrong unless that counts nanoseconds".into()
            }
            [(_, None)] => format!("the trace clock {}", all[0].clock),
            _ if places
                .iter()
                .any(|place| place.1 == Some(Timebase::KVM_HOST)) =>
            {
                "the host's CLOCK_MONOTONIC_RAW".into()
            }
            _ => "CLOCK_MONOTONIC_RAW".into(),
        };
        Ok(Self {
            description,
            machines: machines.into_iter().map(|machine| machine.1).collect(),
            places,
        })
    }
}

/// The epoch of the host's timeline, or `None` if one machine's own clock will do.
fn shared_epoch<'a>(known: &[(&Facts, &'a Origin)]) -> Result<Option<&'a str>> {
    let Some(&(first_facts, first)) = known.first() else {
        return Ok(None);
    };
    let one_boot = known
        .iter()
        .all(|(_, origin)| origin.boot_id == first.boot_id);
    if one_boot
        && known
            .iter()
            .all(|(facts, _)| facts.clock != Timebase::KVM_HOST.name())
    {
        return Ok(None);
    }
    // The epoch changes when the host's module is reloaded, but its clock goes on.
    let is_on = |origin: &Origin, epoch: &str| {
        let serves = |other: &Origin| other.host_epoch.as_deref() == Some(epoch);
        origin.kvm_host_epoch.as_deref() == Some(epoch)
            || known
                .iter()
                .any(|(_, other)| other.boot_id == origin.boot_id && serves(other))
    };
    let epochs = known
        .iter()
        .filter_map(|(_, origin)| origin.kvm_host_epoch.as_deref());
    let stranger = |epoch| known.iter().find(|(_, origin)| !is_on(origin, epoch));
    if let Some(epoch) = epochs.clone().find(|epoch| stranger(epoch).is_none()) {
        return Ok(Some(epoch));
    }
    let guest = known
        .iter()
        .find_map(|&(facts, origin)| Some((facts, origin.kvm_host_epoch.as_deref()?)));
    let (one, other, why) =
        match guest.and_then(|(facts, epoch)| Some((facts, epoch, stranger(epoch)?))) {
            Some((facts, epoch, (other, _))) => (
                facts,
                *other,
                format!(
                "the first follows the host of epoch {epoch}, and the second is neither that host \
                 nor its guest (reloading the host's module starts a new epoch)"
            ),
            ),
            None => (
                first_facts,
                known
                    .iter()
                    .find(|(_, origin)| origin.boot_id != first.boot_id)
                    .map_or(first_facts, |pair| pair.0),
                "they come from different boots, and neither had kvm_host (see `pmuclock vm-args`)"
                    .into(),
            ),
        };
    Err(anyhow!(
        "{} and {} share no timeline: {why}",
        one.path.display(),
        other.path.display()
    ))
}

/// The clock that stands for the axis in a recording that stock tools made.
fn unknown_origin(facts: &Facts, alone: bool, trust: bool) -> Result<Option<Timebase>> {
    let (path, clock) = (facts.path.display(), Timebase::named(&facts.clock));
    match clock {
        Some(Timebase::CYCLES | Timebase::RAW) if alone => Ok(Some(Timebase::MonoRaw)),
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
            }
        });
        match Axis::from_facts(&Vec::from_iter(facts), trust) {
            Ok(axis) => {
                let place = |&(machine, clock): &(usize, Option<Timebase>)| {
                    format!(
                        "{} {}",
                        axis.machines[machine],
                        clock.map_or("own", Timebase::name)
                    )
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
