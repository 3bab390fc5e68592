// SPDX-License-Identifier: GPL-2.0

//! Puts a profile on the wall clock.
//!
//! The records are read twice. The first pass finds every error and the output's layout, so the
//! second only has to write.

mod header;
mod jit;
mod rounds;
mod whereabouts;

use crate::timeline::{explain, Time, Timeline};
use anyhow::{anyhow, bail, ensure, Result};
pub use jit::Converted;
use pmuclock_formats::jitdump::is_named_like_one;
use pmuclock_formats::perf::appendix::Appendix;
use pmuclock_formats::perf::records::{kind, Record};
use pmuclock_formats::perf::{Profile, HOW_TO_RECORD};
use pmuclock_formats::sync::Timebase;
use rounds::Rounds;
use std::{
    collections::HashMap,
    ffi::OsStr,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const NO_CPUS: &str = "its records do not say which CPU they come from (perf's --sample-cpu)";

/// A summary of the error bounds of all the converted times.
pub struct Bounds {
    pub count: u64,
    pub greatest: u64,
    /// How many bounds there are of each length in bits.
    by_bits: [u64; 65],
}

impl Bounds {
    fn add(&mut self, time: Time) -> u64 {
        self.count += 1;
        self.greatest = self.greatest.max(time.bound);
        self.by_bits[64 - time.bound.leading_zeros() as usize] += 1;
        time.ns
    }

    /// A bound that holds for 99% of them.
    pub fn usual(&self) -> u64 {
        let mut left = self.count - self.count / 100;
        let enough = |&count: &u64| {
            left = left.saturating_sub(count);
            left == 0
        };
        let bits = self.by_bits.iter().position(enough).unwrap_or(64);
        self.greatest
            .min(1u64.checked_shl(bits as u32).unwrap_or(u64::MAX))
    }
}

pub struct Options {
    /// [`Timebase::Mono`] or [`Timebase::MonoRaw`].
    pub to: Timebase,
    /// Where the converted jitdumps will be, as an absolute path. `None` leaves them alone.
    pub jit_directory: Option<PathBuf>,
}

/// A callback that is told what fraction of a pass is done.
pub type Progress<'a> = &'a mut dyn FnMut(f64);

/// A conversion that is known to work.
pub struct Plan<'a> {
    pub from: Timebase,
    pub bounds: Bounds,
    pub warnings: Vec<String>,
    /// The converted jitdumps, each with the path by which the new profile names it.
    pub jitdumps: Vec<(PathBuf, Converted)>,
    appendix: Appendix<'a>,
    profile: &'a Profile,
    to: Timebase,
    /// The size of the output's records, and the positions of the `FINISHED_ROUND`s among them.
    data_size: u64,
    rounds: Vec<u64>,
    /// The times of the first sample and the last.
    samples: Option<(u64, u64)>,
}

impl<'a> Plan<'a> {
    pub fn new(profile: &'a Profile, options: &Options, progress: Progress) -> Result<Self> {
        profile.check_rewritable()?;
        let (from, to) = (profile.clock()?, options.to);
        let mut records = profile.records()?;
        let appendix = match profile.appendix()? {
            Some(appendix) if from != to => appendix,
            _ => return Err(why_not(profile, from, to)?),
        };
        let mut timeline = Timeline::new(&appendix, from, to);
        let mut bounds = Bounds {
            count: 0,
            greatest: 0,
            by_bits: [0; 65],
        };
        let (mut rounds, mut samples, mut data_size) = (Rounds::default(), None, 0);
        let (mut named, mut mappings) = (jit::Named::new(), Vec::new());
        while let Some(record) = records.read()? {
            if record.kind == kind::FINISHED_ROUND {
                rounds.finish(data_size);
                progress(records.fraction());
                continue;
            }
            data_size += record.bytes.len() as u64;
            if let Some(path) = jitdump_of(&record) {
                *named.entry(path.into()).or_default() |= record.stamp().is_some();
                let bare = record.with_mapped_file(b"")?.len() - 8;
                mappings.push((path.to_owned(), (record.bytes.len() - bare) as u64));
            }
            if let Some(time) = time_of(&record, &mut timeline)? {
                let ns = bounds.add(time);
                rounds.stamp(ns);
                if record.kind == kind::SAMPLE {
                    let (first, last) = samples.unwrap_or((ns, ns));
                    samples = Some((ns.min(first), ns.max(last)));
                }
            }
        }

        drop(timeline);
        let rounds = rounds.kept();
        let mut plan = Self {
            from,
            bounds,
            warnings: Vec::from_iter(appendix.shortfall()),
            jitdumps: Vec::new(),
            appendix,
            profile,
            to,
            data_size: data_size + (FINISHED_ROUND.len() * rounds.len()) as u64,
            rounds,
            samples,
        };
        if let Some(directory) = &options.jit_directory {
            plan.add_jitdumps(named, directory)?;
        }
        // A mapping's record changes in size when it is made to name the jitdump's copy.
        let renamed = renamed(&plan.jitdumps);
        for (path, old_size) in mappings {
            if let Some(name) = renamed.get(path.as_path()) {
                plan.data_size += (name.len() as u64 + 1).next_multiple_of(8);
                plan.data_size -= old_size;
            }
        }
        Ok(plan)
    }

    pub fn write(&self, out: &mut impl Write, progress: Progress) -> Result<()> {
        let renamed = renamed(&self.jitdumps);
        let mut timeline = Timeline::new(&self.appendix, self.from, self.to);
        let (mut rounds, mut position) = (self.rounds.iter().peekable(), 0);
        self.write_start(out)?;
        let mut records = self.profile.records()?;
        while let Some(mut record) = records.read()? {
            if record.kind == kind::FINISHED_ROUND {
                if rounds.next_if_eq(&&position).is_some() {
                    out.write_all(&FINISHED_ROUND)?;
                }
                progress(records.fraction());
                continue;
            }
            position += record.bytes.len() as u64;
            if let Some(time) = time_of(&record, &mut timeline)? {
                record.set_stamp(time.ns)?;
            }
            match jitdump_of(&record).and_then(|path| renamed.get(path)) {
                Some(name) => out.write_all(&record.with_mapped_file(name)?)?,
                None => out.write_all(record.bytes)?,
            }
        }
        self.write_end(out)
    }
}

const FINISHED_ROUND: [u8; 8] = [kind::FINISHED_ROUND as u8, 0, 0, 0, 0, 0, 8, 0];

fn renamed(jitdumps: &[(PathBuf, Converted)]) -> HashMap<&Path, &[u8]> {
    let names = jitdumps.iter();
    names
        .map(|(new, dump)| (dump.path.as_path(), new.as_os_str().as_bytes()))
        .collect()
}

fn jitdump_of<'a>(record: &'a Record) -> Option<&'a Path> {
    let name = record.mapped_file()?;
    is_named_like_one(name).then(|| Path::new(OsStr::from_bytes(name)))
}

fn time_of(record: &Record, timeline: &mut Timeline) -> Result<Option<Time>> {
    let Some(stamp) = record.stamp() else {
        return Ok(None);
    };
    let Some(cpu) = record.cpu() else {
        bail!("{NO_CPUS}: {HOW_TO_RECORD}");
    };
    let time = timeline.convert(cpu, stamp);
    time.map(Some).map_err(|error| explain(error, cpu))
}

/// The most helpful error for a profile that is already on `to`, or has no sync records.
fn why_not(profile: &Profile, from: Timebase, to: Timebase) -> Result<anyhow::Error> {
    let (mut records, mut named, mut has_cpus) = (profile.records()?, jit::Named::new(), true);
    while let Some(record) = records.read()? {
        has_cpus &= record.stamp().is_none() || record.cpu().is_some();
        named.extend(jitdump_of(&record).map(|path| (path.into(), false)));
    }
    if let Some((path, clock)) = jit::mismatch(&named, from).filter(|_| !from.is_pmu()) {
        bail!("it is on {from}, and its jitdump {path:?} is on {clock}: {HOW_TO_RECORD}");
    }
    ensure!(from != to, "it is on {to} already");
    ensure!(
        has_cpus,
        "it is on {from}, but has no sync records, and {NO_CPUS}: {HOW_TO_RECORD}"
    );
    Ok(anyhow!(
        "it is on {from}, but has no sync records: {HOW_TO_RECORD}"
    ))
}
