// SPDX-License-Identifier: GPL-2.0

//! Brings a profile's jitdumps onto `CLOCK_MONOTONIC`, the one clock that `perf inject --jit` takes.

use super::whereabouts::{Place, Whereabouts};
use super::Bounds;
use crate::timeline::{self};
use crate::timeline::{explain, Timeline};
use anyhow::{anyhow, bail, ensure, Context, Result};
use pmuclock_formats::jitdump::{Jitdump, Placement};
use pmuclock_formats::perf::appendix::Appendix;
use pmuclock_formats::perf::{Attr, Profile};
use pmuclock_formats::sync::Timebase;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
};

/// How long after the recording a JIT that began in it may place its first code.
const GRACE_NS: u64 = 10_000_000_000;

/// The jitdumps that a profile names, and whether each was mapped while it was being recorded.
pub type Named = BTreeMap<PathBuf, bool>;

/// A jitdump with its new times.
pub struct Converted {
    pub path: PathBuf,
    pub from: Timebase,
    dump: Jitdump,
    times: Vec<u64>,
}

impl Converted {
    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        self.dump
            .write(out, &self.times)
            .with_context(|| about(&self.path))
    }
}

fn about(path: &Path) -> String {
    format!("the jitdump {path:?} (--no-jit leaves it out)")
}

/// For a profile that cannot be converted: a jitdump that is on another clock, if there is one.
pub fn mismatch(named: &Named, clock: Timebase) -> Option<(&Path, Timebase)> {
    named.keys().find_map(|path| {
        let theirs = Jitdump::open(path).ok()?.clock().ok()??;
        (theirs != clock).then_some((path.as_path(), theirs))
    })
}

pub struct Jit<'a> {
    pub profile: &'a Profile,
    pub appendix: &'a Appendix<'a>,
    pub from: Timebase,
    pub to: Timebase,
    pub bounds: &'a mut Bounds,
    pub warnings: &'a mut Vec<String>,
}

impl Jit<'_> {
    pub fn convert(mut self, named: Named) -> Result<Vec<Converted>> {
        let mut pending = Vec::new();
        for (path, is_new) in named {
            if let Some(dump) = self.read(&path, is_new).with_context(|| about(&path))? {
                pending.push((path, dump));
            }
        }
        let in_cycles = pending
            .iter()
            .filter(|(_, dump)| dump.1 == Timebase::CYCLES);
        let mut placements = in_cycles
            .flat_map(|(_, dump)| dump.2.iter().copied())
            .peekable();
        let threads = match placements.peek() {
            Some(_) => Some(Whereabouts::find(self.profile, placements)?),
            None => None,
        };
        let convert = |(path, (dump, from, placements)): (PathBuf, (_, _, Vec<_>))| {
            let threads = threads.as_ref().filter(|_| from == Timebase::CYCLES);
            let times = self
                .times(from, &placements, threads)
                .with_context(|| about(&path))?;
            Ok(Converted {
                path,
                from,
                dump,
                times,
            })
        };
        pending.into_iter().map(convert).collect()
    }

    /// Gives a jitdump only if it needs new times, and can have them.
    fn read(
        &mut self,
        path: &Path,
        is_new: bool,
    ) -> Result<Option<(Jitdump, Timebase, Vec<Placement>)>> {
        let (from, to) = (self.from, self.to);
        if path
            .metadata()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            self.warnings.push(format!(
                "the jitdump {path:?} is missing, so was not converted"
            ));
            return Ok(None);
        }
        let dump = Jitdump::open(path)?;
        let Some(clock) = dump.clock()? else {
            bail!(
                "it is on the CPU's timestamp counter, and the profile is on {from}: \
                 run the JIT without JITDUMP_USE_ARCH_TIMESTAMP"
            );
        };
        ensure!(
            to == Timebase::Mono,
            "it is on {clock}, and `perf inject --jit` takes no profile on {to}: use --clock mono"
        );
        let placements = dump.placements()?;
        match clock {
            Timebase::Mono => {
                let (start, end) = self.appendix.span(clock);
                let plausible = start..=end.saturating_add(GRACE_NS);
                ensure!(
                    !is_new || placements.first().is_none_or(|first| plausible.contains(&first.stamp)),
                    "it names no clock, which means mono, but its stamps lie outside the recording \
                     on {from}: have the JIT name its clock in the header's flags"
                );
                return Ok(None);
            }
            Timebase::CYCLES if from == clock => ensure!(
                self.profile.attrs.iter().any(Attr::records_switches),
                "it is on {clock}, and the profile has no context switches to tell the CPUs: \
                 record without --no-switch-events"
            ),
            Timebase::KVM_HOST => {}
            _ => bail!(
                "it is on {clock} and the profile is on {from}, so its stamps' CPUs are unknown: \
                 put both on pmu_cycles"
            ),
        }
        Ok(Some((dump, clock, placements)))
    }

    /// What was placed before the recording, or after it, goes at that end.
    fn times(
        &mut self,
        from: Timebase,
        placements: &[Placement],
        threads: Option<&Whereabouts>,
    ) -> Result<Vec<u64>> {
        let mut timeline = Timeline::new(self.appendix, from, self.to);
        let ((first, last), (start, end)) = (self.appendix.span(from), self.appendix.span(self.to));
        let any_cpu = self.appendix.cpus().next().unwrap_or(0);
        let time = |&placement: &Placement| {
            let cpu = match threads.map_or(Place::Cpu(any_cpu), |threads| threads.of(placement)) {
                Place::Cpu(cpu) => cpu,
                Place::BeforeRecording => return Ok(start),
                Place::AfterRecording => return Ok(end),
                Place::Unseen if placement.stamp <= first => return Ok(start),
                Place::Unseen if placement.stamp >= last => return Ok(end),
                Place::Unseen | Place::Unknown => {
                    return Err(anyhow!(
                    "the profile does not tell where thread {} ran at {} on {from}: record every \
                     CPU, in the JIT's PID namespace, with a larger -m if perf lost records",
                    placement.tid,
                    placement.stamp
                ))
                }
            };
            match timeline.convert(cpu, placement.stamp) {
                Ok(time) => Ok(self.bounds.add(time)),
                Err(error) => match error.downcast_ref() {
                    Some(timeline::Error::BeforeFirst) => Ok(start),
                    Some(timeline::Error::AfterLast) => Ok(end),
                    _ => Err(explain(error, cpu)),
                },
            }
        };
        placements.iter().map(time).collect()
    }
}
