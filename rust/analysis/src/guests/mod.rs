// SPDX-License-Identifier: GPL-2.0

//! Joins the recordings of a host and its guests, whose stamps are on one clock.
//!
//! The host's trace is read first, into a list of exits for each thread. A guest's CPU runs nothing
//! during an exit, so each exit lies between two of that CPU's events, and belongs to the call that
//! was open there.

mod arrows;
mod causes;
mod host;
mod vcpus;

pub use arrows::Arrows;
pub use causes::{Causes, Exits, Place, Waits};
pub use host::{Host, Server};
pub use vcpus::Vcpus;

use crate::calls::Method;
use anyhow::{bail, ensure, Context, Result};
use pmuclock_formats::roster::{Member, Roster};
use pmuclock_formats::sync::Timebase;
use pmuclock_formats::tracedat::attachments::{extract, extract_all, Kind};
use pmuclock_formats::tracedat::{Note, TraceDat};
use std::{collections::BTreeSet, fs, path::Path, rc::Rc};
use tempfile::NamedTempFile;

pub struct Guest {
    /// Its place on the command line, from 1.
    pub number: usize,
    /// The command that reached it.
    pub command: String,
    pub hostname: String,
    /// A copy of its recording, which may have attachments of its own.
    pub file: NamedTempFile,
    pub trace: TraceDat,
    pub buffer: usize,
    pub vcpus: Rc<Vcpus>,
    pub causes: Causes,
}

impl Guest {
    /// Its name in the report and the export.
    pub fn name(&self) -> String {
        format!("guest{}:{}", self.number, self.hostname)
    }
}

/// A host's recording, with its guests'.
pub struct Joint {
    pub host: Rc<Host>,
    /// Those whose recordings can be used.
    pub guests: Vec<Guest>,
    /// What is missing, and why. Some of the words are a guest's.
    pub warnings: Vec<String>,
}

impl Joint {
    /// Gives `None` if the file was recorded without guests. `progress` gets the fraction of the
    /// host's trace that has been read.
    pub fn open(path: &Path, gross: bool, progress: impl FnMut(f64)) -> Result<Option<Self>> {
        let Some(roster) = extract(path, Kind::Roster)? else {
            return Ok(None);
        };
        let roster = Roster::parse(&fs::read_to_string(roster)?)?;
        let trace = TraceDat::open(path)?;
        let (note, buffer) = usable(&trace, Timebase::MonoRaw)?;
        let method = Method {
            gross,
            ..Method::default()
        };
        let mut joint = Self {
            host: Host::read(&trace, buffer, &method, progress)?.into(),
            guests: Vec::new(),
            warnings: Vec::new(),
        };
        joint.warn_of_host(&trace, buffer, note, gross);
        let mut files = extract_all(path, Kind::Guest)?.into_iter();
        let mut boots = BTreeSet::from([note.origin.boot_id.clone()]);
        for (number, Member { command, lost }) in (1..).zip(roster.0) {
            let read = || {
                if let Some(why) = lost {
                    bail!(why);
                }
                let file = files.next().context("the file is damaged")?;
                let trace = TraceDat::read_untrusted(file.reopen()?)?;
                let (own, buffer) = usable(&trace, Timebase::KVM_HOST)?;
                let follows = own.origin.kvm_host_epoch == note.origin.host_epoch;
                let is_guest = follows && boots.insert(own.origin.boot_id.clone());
                ensure!(
                    is_guest,
                    "its recording is not that of a guest of this host"
                );
                let notes = [&note.lists.joint, &own.lists.joint];
                let vcpus = Rc::new(Vcpus::pair(&joint.host, notes[1]));
                ensure!(!vcpus.threads.is_empty(), "none of its CPUs {UNPAIRED}");
                let causes = Causes::of(&trace, buffer, &vcpus, &method, notes)?;
                Ok(Guest {
                    number,
                    command: command.clone(),
                    hostname: own.origin.hostname.clone(),
                    file,
                    trace,
                    buffer,
                    vcpus,
                    causes,
                })
            };
            match read() {
                Ok(guest) => joint.add(guest),
                Err(why) => {
                    let warning = format!("the recording lacks guest{number} ({command}): {why:#}");
                    joint.warnings.push(warning);
                }
            }
        }
        Ok(Some(joint))
    }

    fn warn_of_host(&mut self, trace: &TraceDat, buffer: usize, note: &Note, gross: bool) {
        let mut warnings = trace.shortfalls(buffer);
        // The last gap is the end of the recording.
        if let losses @ 1.. = self.host.gaps.len() - 1 {
            warnings.push(format!(
                "events were lost in {losses} places, and the guests' exits and calls there are \
                 left out: use a larger --buffer-kb"
            ));
        }
        if !gross && !self.host.overhead.measured {
            warnings.push(
                "no functions were traced, so the cost of its events is unknown, and is part of \
                 the exits' times"
                    .into(),
            );
        } else if !gross && note.lists.user.hides_calls {
            warnings.push(
                "its calls outside those of --graph were hooked but not recorded, and what that \
                 cost is part of the exits' times: for true times, record without --graph"
                    .into(),
            );
        }
        let warnings = warnings.iter().map(|what| format!("on the host, {what}"));
        self.warnings.extend(warnings);
    }

    fn add(&mut self, guest: Guest) {
        let mut warnings = guest.trace.shortfalls(guest.buffer);
        let cpus = guest.trace.buffers[guest.buffer].cpus();
        let unpaired = Vec::from_iter(cpus.filter(|&cpu| guest.vcpus.thread(cpu).is_none()));
        if !unpaired.is_empty() {
            warnings.push(format!(
                "the CPUs {unpaired:?} are left out, since none {UNPAIRED}"
            ));
        }
        let number = guest.number;
        let warnings = warnings
            .iter()
            .map(|what| format!("in guest{number}, {what}"));
        self.warnings.extend(warnings);
        self.guests.push(guest);
    }
}

const UNPAIRED: &str = "can be matched with a thread of the host, as happens to a CPU that was \
    offline or outside the agent's cpuset, when the host loses events, or when kvm_host is lost";

/// The note and the buffer of a recording that is on `clock` throughout.
fn usable(trace: &TraceDat, clock: Timebase) -> Result<(&Note, usize)> {
    let note = trace.note.as_ref().context("its recording has no note")?;
    let [buffer] = trace.event_buffers()[..] else {
        bail!("its recording holds no events");
    };
    ensure!(
        note.clock == clock.name() && !trace.clock_was_switched(buffer),
        "its recording did not stay on {clock}: record again"
    );
    Ok((note, buffer))
}
