// SPDX-License-Identifier: GPL-2.0

//! Turns one CPU's stamps into time, through that CPU's sync records.
//!
//! A stamp lies between the last record that is below it and the first that is above it. The times
//! of those two records give its [`Time::bound`], which holds whatever the counter did in between.
//! The time itself is an estimate. On a busy CPU the counter is taken to run steadily. On an idle
//! one it is taken to run only at the end, during the interrupt that woke the CPU.

mod profile;

pub use profile::{explain, Timeline};

use pmuclock_formats::sync::{reason, Record, Timebase};
use std::{collections::VecDeque, error, fmt};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time {
    pub ns: u64,
    /// The true time is no further than this from `ns`.
    pub bound: u64,
}

impl Time {
    pub fn exact(ns: u64) -> Self {
        Self { ns, bound: 0 }
    }
}

/// Why a stamp cannot be converted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    NoRecords,
    BeforeFirst,
    AfterLast,
    /// It lies where this many records are missing.
    Gap(u32),
    /// The records run backward.
    Disordered,
    /// It lies too far behind an earlier stamp.
    Rewound,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoRecords => write!(f, "the CPU has no sync records"),
            Self::BeforeFirst => write!(f, "a stamp comes before the CPU's first sync record"),
            Self::AfterLast => write!(f, "a stamp comes after the CPU's last sync record"),
            Self::Gap(lost) => write!(f, "a stamp lies in a gap of {lost} lost sync records"),
            Self::Disordered => write!(f, "the CPU's sync records run backward"),
            Self::Rewound => write!(f, "the CPU's stamps are far out of order"),
        }
    }
}

impl error::Error for Error {}

/// How many records a converter remembers. A stamp that is older than all of them has no time.
const WINDOW: usize = 512;
/// The speed of a busy CPU's counter is averaged over about this many nanoseconds.
const MEMORY: f64 = 20e6;

/// What a converter keeps of a record, and of the stretch between it and the previous one.
struct Point {
    stamp: u64,
    ns: u64,
    /// The record's true time lies between `earliest` and `latest`.
    earliest: u64,
    latest: u64,
    /// How far the stamps rose in the stretch, less any step.
    counted: u64,
    /// How many nanoseconds each of those counts is taken to have lasted.
    pace: f64,
    fault: Option<Error>,
}

/// Converts one CPU's stamps, in constant memory. They must come roughly in order.
pub struct Converter {
    from: Timebase,
    to: Timebase,
    last: Option<Record>,
    window: VecDeque<Point>,
    /// Whether any record has left `window`.
    forgotten: bool,
    idle: bool,
    busy_ns: f64,
    busy_cycles: f64,
}

impl Converter {
    /// `to` is a clock that counts nanoseconds.
    pub fn new(from: Timebase, to: Timebase) -> Self {
        debug_assert!(!to.is_pmu());
        Self {
            from,
            to,
            last: None,
            window: VecDeque::new(),
            forgotten: false,
            idle: false,
            busy_ns: 0.0,
            busy_cycles: 0.0,
        }
    }

    /// Pushes records from `next` until one lies above `stamp`, or there are no more.
    pub fn read_past<E>(
        &mut self,
        stamp: u64,
        mut next: impl FnMut() -> Result<Option<Record>, E>,
    ) -> Result<(), E> {
        while self.window.back().is_none_or(|last| last.stamp <= stamp) {
            let Some(record) = next()? else { break };
            self.push(record);
        }
        Ok(())
    }

    /// Converts a stamp by the records so far. A greater stamp never gives an earlier time.
    pub fn convert(&self, stamp: u64) -> Result<Time, Error> {
        if self.window.back().ok_or(Error::NoRecords)?.stamp <= stamp {
            return Err(Error::AfterLast);
        }
        let Some(below) = self.window.iter().rposition(|point| point.stamp < stamp) else {
            return Err(match self.forgotten {
                true => Error::Rewound,
                false => Error::BeforeFirst,
            });
        };
        let (start, end) = (&self.window[below], &self.window[below + 1]);
        let mut latest = end.latest;
        for point in self.window.range(below + 1..) {
            point.fault.map_or(Ok(()), Err)?;
            latest = point.latest;
            if point.stamp > stamp {
                break;
            }
        }
        let to_go = end.counted.saturating_sub(stamp - start.stamp);
        let ns = end.ns.saturating_sub((to_go as f64 * end.pace) as u64);
        let ns = ns.max(start.ns);
        let bound = ns.abs_diff(start.earliest).max(latest.abs_diff(ns));
        Ok(Time { ns, bound })
    }

    /// Takes the CPU's next record.
    pub fn push(&mut self, record: Record) {
        let ns = self.to.at(&record);
        // The module reads `mono`, and then the other clocks within `span` nanoseconds of it. On
        // those clocks the span may be up to a tenth longer, because NTP slews `mono`.
        let (before, after) = match self.to {
            Timebase::Mono => (0, record.span),
            _ => [record.span.saturating_add(record.span / 8 + 1); 2].into(),
        };
        let mut point = Point {
            stamp: self.from.at(&record),
            ns,
            earliest: ns.saturating_sub(before),
            latest: ns.saturating_add(after),
            counted: 0,
            pace: 0.0,
            fault: None,
        };
        if let Some(last) = self.last.replace(record) {
            self.measure(&mut point, &last, &record);
        }
        match record.reason {
            reason::IDLE_BEGINS => self.idle = true,
            reason::IDLE_ENDS | reason::SWITCH => self.idle = false,
            _ => {}
        }
        // A counter that stands still makes any number of equal stamps: keep the first and last.
        let mut newest = self.window.iter().rev().take(2);
        if self.window.len() >= 2 && newest.all(|other| other.stamp == point.stamp) {
            point.fault = point.fault.or(self.window.pop_back().and_then(|p| p.fault));
        }
        if self.window.len() == WINDOW {
            self.window.pop_front();
            self.forgotten = true;
        }
        self.window.push_back(point);
    }

    fn measure(&mut self, point: &mut Point, last: &Record, record: &Record) {
        let rise = |clock: Timebase| clock.at(record).checked_sub(clock.at(last));
        let counted = self
            .from
            .count(record)
            .raw
            .checked_sub(self.from.count(last).raw);
        let (Some(counted), Some(ns), Some(_)) = (counted, rise(self.to), rise(self.from)) else {
            point.fault = Some(Error::Disordered);
            return;
        };
        if !record.follows(last) {
            let lost = record.seq.wrapping_sub(last.seq).wrapping_sub(1);
            point.fault = Some(Error::Gap(lost));
            return;
        }
        point.counted = counted;
        point.pace = ns as f64 / counted.max(1) as f64;
        if !self.idle && record.reason != reason::IDLE_ENDS {
            let kept = MEMORY / (MEMORY + ns as f64);
            self.busy_ns = self.busy_ns * kept + ns as f64;
            self.busy_cycles = self.busy_cycles * kept + counted as f64;
        } else if self.from.is_pmu() && self.busy_cycles > 0.0 {
            point.pace = point.pace.min(self.busy_ns / self.busy_cycles);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A converter that has been given records of `(reason, raw, offset, mono)`.
    fn converter(rows: &[(u8, u64, u64, u64)]) -> Converter {
        let mut converter = Converter::new(Timebase::CYCLES, Timebase::Mono);
        let mut record = Record::default();
        for &row in rows {
            (record.reason, record.raw, record.offset, record.mono) = row;
            record.seq += 1;
            converter.push(record);
        }
        converter
    }

    fn time(ns: u64, bound: u64) -> Result<Time, Error> {
        Ok(Time { ns, bound })
    }

    #[test]
    fn a_step_takes_no_time() {
        let cpu = converter(&[(0, 0, 0, 0), (2, 200, 900, 100), (1, 400, 900, 200)]);
        assert_eq!(cpu.convert(50), time(25, 75));
        assert_eq!(cpu.convert(1099), time(100, 100));
        assert_eq!(cpu.convert(1200), time(150, 50));
        assert_eq!(cpu.convert(100), time(50, 50));
    }

    #[test]
    fn an_idle_cpu_counts_at_the_end() {
        let cpu = converter(&[(0, 0, 0, 0), (3, 200, 0, 100), (4, 240, 0, 9000)]);
        assert_eq!(cpu.convert(220), time(8990, 8890));
    }

    #[test]
    fn a_stopped_counter_widens_the_bound() {
        let mut rows = vec![(0, 0, 0, 0)];
        rows.extend((1..2000).map(|tick| (1, 10, 0, tick * 10)));
        rows.push((1, 20, 0, 20_000));
        assert_eq!(converter(&rows).convert(10), time(10, 19_990));
    }

    #[test]
    fn stamps_without_both_neighbours_are_refused() {
        assert_eq!(converter(&[]).convert(1), Err(Error::NoRecords));
        let (mut cpu, mut record) = (converter(&[]), Record::default());
        for (seq, count) in [(0, 10), (1, 20), (5, 30), (6, 40)] {
            (record.seq, record.raw, record.mono) = (seq, count, count);
            cpu.push(record);
        }
        assert_eq!(cpu.convert(5), Err(Error::BeforeFirst));
        assert_eq!(cpu.convert(25), Err(Error::Gap(3)));
        assert_eq!(cpu.convert(35), time(35, 5));
        assert_eq!(cpu.convert(45), Err(Error::AfterLast));
    }

    #[test]
    fn the_bound_holds_whatever_the_counter_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut now, mut records, mut truth) = (Record::default(), vec![], vec![]);
        for _ in 0..20_000 {
            now.seq += 1;
            now.reason = random.u8(0..5);
            now.offset += random.u64(0..5000) * u64::from(matches!(now.reason, 2 | 4));
            records.push(now);
            for _ in 0..random.u8(0..4) {
                let ns = random.u64(0..1000);
                now.mono += ns;
                now.raw += ns * random.u64(0..4);
                truth.push((Timebase::CYCLES.at(&now), now.mono));
            }
        }
        let inside = Timebase::CYCLES.at(&records[0]) + 1..Timebase::CYCLES.at(&records[19_999]);
        let (mut cpu, mut records, mut previous) = (converter(&[]), records.into_iter(), 0);
        for (stamp, ns) in truth.into_iter().filter(|pair| inside.contains(&pair.0)) {
            cpu.read_past(stamp, || anyhow::Ok(records.next())).unwrap();
            let time = cpu.convert(stamp).unwrap();
            assert!(time.ns.abs_diff(ns) <= time.bound && time.ns >= previous);
            previous = time.ns;
        }
    }
}
