// SPDX-License-Identifier: GPL-2.0

//! Brings a profile's jitdumps onto `CLOCK_MONOTONIC`, the one clock that `perf inject --jit` takes.

use super::whereabouts::{Place, Whereabouts};
use super::Plan;
use crate::timeline::{self, explain, Timeline};
use anyhow::{bail, ensure, Context, Result};
use pmuclock_formats::jitdump::{Jitdump, Placement};
use pmuclock_formats::perf::Attr;
use pmuclock_formats::sync::Timebase;
use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

/// A JIT that starts during a recording is expected to place its first code no later than this
/// after the recording's end.
const GRACE_NS: u64 = 10_000_000_000;

/// The jitdumps that a profile names, and whether each was mapped while it was being recorded.
pub type Named = BTreeMap<PathBuf, bool>;

/// A jitdump with its new times.
pub struct Converted {
    pub path: PathBuf,
    pub from: Timebase,
    dump: Jitdump,
    placements: Vec<Placement>,
    times: Vec<u64>,
}

impl Converted {
    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        let written = self.dump.write(out, &self.times);
        written.with_context(|| about(&self.path))
    }
}

fn about(path: &Path) -> String {
    format!("the jitdump {path:?} (--no-jit leaves it out)")
}

/// Finds a jitdump that is not on `clock`, to explain why a profile cannot be converted.
pub fn mismatch(named: &Named, clock: Timebase) -> Option<(&Path, Timebase)> {
    named.keys().find_map(|path| {
        let theirs = Jitdump::open(path).ok()?.clock().ok()??;
        (theirs != clock).then_some((path.as_path(), theirs))
    })
}

impl Plan<'_> {
    /// Finds the new times of the jitdumps that need them. Their copies will be in `directory`.
    pub(super) fn add_jitdumps(&mut self, named: Named, directory: &Path) -> Result<()> {
        let mut dumps = Vec::new();
        for (path, is_new) in named {
            dumps.extend(self.read(&path, is_new).with_context(|| about(&path))?);
        }
        let counted = dumps.iter().filter(|dump| dump.from.is_pmu());
        let mut placements = counted.flat_map(|dump| &dump.placements).peekable();
        let threads = match placements.peek() {
            Some(_) => Some(Whereabouts::find(self.profile, placements.copied())?),
            None => None,
        };
        for mut dump in dumps {
            let threads = threads.as_ref().filter(|_| dump.from.is_pmu());
            let times = self.times(dump.from, &dump.placements, threads);
            dump.times = times.with_context(|| about(&dump.path))?;
            let name = dump.path.file_name().unwrap_or_default();
            self.jitdumps.push((directory.join(name), dump));
        }
        Ok(())
    }

    /// Reads a jitdump, and leaves its times empty. Gives `None` if it is missing or on `mono`.
    fn read(&mut self, path: &Path, is_new: bool) -> Result<Option<Converted>> {
        let (from, to) = (self.from, self.to);
        if !path.try_exists()? {
            let warning = format!("the jitdump {path:?} is missing, so was not converted");
            self.warnings.push(warning);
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
            _ if from == clock && clock.has_steps() => ensure!(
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
        Ok(Some(Converted {
            path: path.into(),
            from: clock,
            dump,
            placements,
            times: Vec::new(),
        }))
    }

    /// The time of each placement. One that was made before the recording gets the time of the
    /// recording's start, and one that was made after it gets that of its end.
    fn times(
        &mut self,
        from: Timebase,
        placements: &[Placement],
        threads: Option<&Whereabouts>,
    ) -> Result<Vec<u64>> {
        let mut timeline = Timeline::new(&self.appendix, from, self.to);
        let ((first, last), (start, end)) = (self.appendix.span(from), self.appendix.span(self.to));
        let any_cpu = self.appendix.cpus().next().unwrap_or(0);
        let time = |&placement: &Placement| {
            let cpu = match threads.map_or(Place::Cpu(any_cpu), |threads| threads.of(placement)) {
                Place::Cpu(cpu) => cpu,
                Place::BeforeRecording => return Ok(start),
                Place::AfterRecording => return Ok(end),
                Place::Unseen if placement.stamp <= first => return Ok(start),
                Place::Unseen if placement.stamp >= last => return Ok(end),
                Place::Unseen | Place::Unknown => bail!(
                    "the profile does not tell where thread {} ran at {} on {from}: record every \
                     CPU, in the JIT's PID namespace, with a larger -m if perf lost records",
                    placement.tid,
                    placement.stamp
                ),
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
