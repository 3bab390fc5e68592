// SPDX-License-Identifier: GPL-2.0

//! The report of a recording that has guests.

mod model;
mod paths;
mod text;

use super::{failed, printable, table, Args, Outcome, Recording, Source};
use crate::progress::Progress;
use anyhow::{bail, ensure, Context, Result};
use model::Report;
use pmuclock_analysis::calls::Method;
use pmuclock_analysis::guests::{Guest, Joint};
use std::path::Path;

/// Gives `None` for a recording that has no guests.
pub fn open(path: &Path, gross: bool) -> Result<Option<Joint>> {
    let mut progress = Progress::new("reading the host");
    let joint = Joint::open(path, gross, |done| progress.show(done));
    let joint = joint.with_context(|| failed(path))?;
    match joint {
        Some(joint) if joint.guests.is_empty() => {
            bail!(
                "{}: {}",
                failed(path),
                printable(&joint.warnings.join("; "))
            )
        }
        joint => Ok(joint),
    }
}

/// Takes out the guest of this number. It need not be given if there is only one.
pub fn choose(mut joint: Joint, number: Option<usize>) -> Result<(Guest, Vec<String>)> {
    joint
        .guests
        .retain(|guest| number.is_none_or(|it| it == guest.number));
    ensure!(
        joint.guests.len() < 2,
        "it has several guests, and this is for one: add --guest N, or use --exits"
    );
    let warnings = Vec::from_iter(joint.warnings.iter().map(|it| printable(it)));
    let guest = joint.guests.pop().with_context(|| {
        let lacks = warnings.iter().map(|it| format!("; {it}"));
        format!("it has no such guest{}", String::from_iter(lacks))
    })?;
    Ok((guest, warnings))
}

impl Args {
    pub(super) fn of_guests(&self, mut joint: Joint) -> Result<Outcome> {
        let is_for_one = self.json || self.csv || self.slowest.is_some() || self.counter.is_some();
        if !self.exits && (self.diff.is_some() || is_for_one) {
            let guest = choose(joint, self.guest).with_context(|| failed(&self.file))?;
            return self.of_calls(Source::Guest(guest.into()));
        }
        if self.guest.is_some() {
            let host = joint.host.clone();
            let (guest, warnings) =
                choose(joint, self.guest).with_context(|| failed(&self.file))?;
            let guests = vec![guest];
            joint = Joint {
                host,
                guests,
                warnings,
            };
        }
        let report = Report::new(&self.file, &joint);
        let bytes = if self.draws_paths() {
            self.draw(&paths::tree(&joint, report))
        } else if self.exits {
            self.remark("", &report.warnings);
            self.show(&report, text::csv, text::table)?
        } else {
            let mut text = text::heading(&report);
            for (guest, figures) in joint.guests.iter().zip(&report.guests) {
                text += &text::overview(figures, self.rows());
                text += &self.calls_of(guest)?;
            }
            text.into()
        };
        Ok((bytes, None))
    }

    fn calls_of(&self, guest: &Guest) -> Result<String> {
        let note = guest.trace.note.iter();
        let method = guest.vcpus.method(&Method {
            gross: self.gross,
            folded: note.flat_map(|it| it.lists.folded.clone()).collect(),
            host: None,
        });
        let name = guest.name();
        if guest.causes.paths.functions.is_empty() {
            return Ok(
                "\nNo calls were traced in it. `pmuclock report --exits` has its exits.\n".into(),
            );
        }
        Ok(
            match Recording::read(name.as_ref(), &guest.trace, None, method) {
                Ok(recording) => {
                    let mut report = recording.report(&recording.summary);
                    super::columns::sort(&mut report, self.sort.as_deref())?;
                    format!("\n{}", table::report(&report, self.rows()))
                }
                Err(error) => format!("\nWarning: {}.\n", printable(&format!("{error:#}"))),
            },
        )
    }
}
