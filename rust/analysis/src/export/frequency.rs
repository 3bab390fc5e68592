// SPDX-License-Identifier: GPL-2.0

//! A CPU's effective frequency: the cycles that it counted, over the time that passed.

use super::{Entry, Lane, Phase, Target};
use anyhow::{ensure, Result};
use pmuclock_formats::sync::Record;
use pmuclock_formats::sync::Timebase;

/// Shorter stretches are joined, unless a long one follows.
const WINDOW_NS: u64 = 1_000_000;

/// Also checks that a guest's records were all on its host's timeline.
pub(super) fn export(
    cpu: u32,
    records: impl Iterator<Item = Record>,
    target: &mut Target,
) -> Result<()> {
    let Some(clock) = target.clock else {
        return Ok(());
    };
    let track = target.track(0, Lane::Frequency(cpu));
    let mut add = |from: &Record, to: &Record| {
        let ns = clock.at(to).saturating_sub(clock.at(from));
        let mhz = 1000.0 * to.raw.saturating_sub(from.raw) as f64 / ns.max(1) as f64;
        target.sink.add(&Entry {
            ns: clock.at(from),
            track,
            cpu: Some(cpu),
            command: "",
            phase: Phase::Counter(mhz),
            category: "frequency",
            name: "",
            notes: &[],
        })
    };
    // A record's own reads are up to `span` apart, which must stay under 1% of the window.
    let is_precise = |from: &Record, to: &Record| {
        clock.at(to).saturating_sub(clock.at(from)) / 100 > from.span.saturating_add(to.span)
    };
    // The window's first record, and its latest.
    let mut window = None::<(Record, Record)>;
    for record in records {
        ensure!(
            clock != Timebase::KVM_HOST || record.is_synchronised(),
            "kvm_host was unsynchronised while it was recorded, so it is not on the host's timeline: \
             see `pmuclock status` in the guest"
        );
        let (mut start, last) = window.unwrap_or((record, record));
        let is_long = |from: &Record| clock.at(&record).saturating_sub(clock.at(from)) >= WINDOW_NS;
        if is_long(&last) && is_precise(&start, &last) {
            add(&start, &last)?;
            start = last;
        }
        if is_long(&start) && is_precise(&start, &record) {
            add(&start, &record)?;
            start = record;
        }
        window = record.is_counting().then_some((start, record));
    }
    match window {
        Some((start, last)) if is_precise(&start, &last) => add(&start, &last),
        _ => Ok(()),
    }
}
