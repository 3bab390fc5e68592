// SPDX-License-Identifier: GPL-2.0

//! Finds the host's thread for each of a guest's CPUs.
//!
//! On each CPU, the guest read its host's clock, made an exit, and read the clock again, many times
//! over. Its thread was in the guest at each reading, and out of it between the two. Since the
//! readings are exact, no other thread fits them all, however busy it is.

use super::host::{Exit, Host};
use crate::calls::{Away, Hosted, Method};
use pmuclock_formats::tracedat::joint::Joint;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
};

/// Fewer knocks than this might fit a thread by chance.
const ENOUGH: usize = 16;

pub struct Vcpus {
    pub host: Rc<Host>,
    /// The thread of each CPU that has been paired.
    pub threads: BTreeMap<u32, u32>,
    /// When the guest was being recorded.
    pub span: Range<u64>,
}

/// The exits that began after `from`, and no later than `to`.
fn between(exits: &[Exit], from: u64, to: u64) -> &[Exit] {
    let rest = &exits[exits.partition_point(|exit| exit.start <= from)..];
    let count = rest.iter().take_while(|exit| exit.start <= to).count();
    &rest[..count]
}

fn fits(exits: &[Exit], (before, after): (u64, u64)) -> bool {
    let [first, next] = [before, after].map(|time| exits.partition_point(|it| it.start <= time));
    let is_in_guest = |later: usize, time| exits[..later].last().is_none_or(|it| it.end <= time);
    first < next && is_in_guest(first, before) && is_in_guest(next, after)
}

impl Vcpus {
    pub fn pair(host: &Rc<Host>, guest: &Joint) -> Self {
        let thread = |(&cpu, knocks): (&u32, &BTreeSet<(u64, u64)>)| {
            let seen = knocks
                .iter()
                .filter(|knock| host.is_whole(knock.0, knock.1));

            let mut fitting = host
                .threads
                .iter()
                .filter(|(_, exits)| seen.clone().all(|&it| fits(exits, it)));
            match (fitting.next(), fitting.next()) {
                (Some((&tid, _)), None) if seen.clone().count() >= ENOUGH => Some((cpu, tid)),
                _ => None,
            }
        };
        let mut threads = BTreeMap::from_iter(guest.knocks.iter().filter_map(thread));
        // Only a forged note gives one thread to two CPUs, which would multiply the work.
        let mut taken = BTreeSet::new();
        threads.retain(|_, tid| taken.insert(*tid));
        Self {
            host: host.clone(),
            threads,
            span: guest.span.clone().unwrap_or(0..0),
        }
    }

    pub fn thread(&self, cpu: u32) -> Option<u32> {
        self.threads.get(&cpu).copied()
    }

    fn exits(&self, cpu: u32) -> Option<&[Exit]> {
        Some(&self.host.threads[self.threads.get(&cpu)?])
    }

    /// A CPU's exits that began after the start of `times` and no later than its end, if they
    /// reach into the guest's recording.
    pub fn recorded(&self, cpu: u32, times: Range<u64>) -> impl Iterator<Item = &Exit> {
        let exits = between(self.exits(cpu).unwrap_or_default(), times.start, times.end);
        let span = self.span.clone();
        exits
            .iter()
            .filter(move |it| it.end > span.start && it.start < span.end)
    }

    /// `method`, for the guest's own calls.
    pub fn method(self: &Rc<Self>, method: &Method) -> Method {
        Method {
            host: Some(self.clone()),
            ..method.clone()
        }
    }
}

impl Hosted for Vcpus {
    fn away(&self, cpu: u32, from: u64, to: u64) -> Option<Away> {
        let exits = self.exits(cpu).filter(|_| self.host.is_whole(from, to))?;
        let mut away = Away::default();
        for exit in between(exits, from, to) {
            away.gross += exit.end - exit.start + exit.margin.0;
            away.gross_error += exit.margin.1;
            away.exits += 1;
            away.exit_ns += exit.ns();
            away.exit_error += exit.error;
            away.wait_ns += exit.waited;
        }
        Some(away)
    }
}
