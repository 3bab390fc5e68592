// SPDX-License-Identifier: GPL-2.0

//! Charges each of a guest's exits and waits to the task and the call that it interrupted.

use super::arrows::{Arrows, Matcher};
use super::host::{Exit, Server};
use super::vcpus::Vcpus;
use crate::calls::{Calls, Method, PathId, Paths};
use crate::summary::Distribution;
use anyhow::Result;
use pmuclock_formats::tracedat::graph::Kind;
use pmuclock_formats::tracedat::{joint::Joint, kvm::Reason, Context, Item, TraceDat};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeMap, rc::Rc};

/// What a guest's CPU was running.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Place {
    /// `None` if events were lost.
    pub pid: Option<u32>,
    /// The task's innermost open call, if that was traced.
    pub path: Option<PathId>,
}

/// The exits of one reason from one instruction of one place. All figures are nanoseconds.
#[derive(Default)]
pub struct Exits {
    pub count: u64,
    /// The sum of [`Exit::ns`], its error, and the part of it that was sleep.
    pub ns: u64,
    pub error: u64,
    pub asleep: u64,
    /// The part of `ns` in which the guest had nothing to do. `served` leaves that out.
    pub idle: u64,
    pub served: FxHashMap<Server, i64>,
    /// By the host's task that had the CPU.
    pub waits: BTreeMap<u32, Waits>,
}

#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub count: u64,
    pub ns: u64,
    /// The length of the longest, and when that began.
    pub longest: (u64, u64),
}

impl Waits {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.ns += other.ns;
        self.longest = self.longest.max(other.longest);
    }
}

#[derive(Default)]
pub struct Causes {
    /// The key has the address that the guest had reached.
    pub exits: BTreeMap<(Reason, Place, u64), Exits>,
    pub lengths: BTreeMap<Reason, Distribution>,
    /// What each place ran in the guest. A figure may be below zero, by about its error.
    pub ran: FxHashMap<Place, i64>,
    /// How many exits the recording's own tasks made, which nothing above includes.
    pub recording: u64,
    pub paths: Paths,
    pub arrows: Arrows,
}

#[derive(Default)]
struct Cpu {
    /// The stamp of its latest event, and what it ran after that.
    stamp: u64,
    place: Place,
    context: Context,
    has_lost: bool,
}

impl Causes {
    /// `notes` are the host's and the guest's.
    pub fn of(
        trace: &TraceDat,
        buffer: usize,
        vcpus: &Rc<Vcpus>,
        method: &Method,
        notes: [&Joint; 2],
    ) -> Result<Self> {
        let mut calls = Calls::new(trace, buffer, &vcpus.method(method))?;
        let recorder = trace.recorder().into_iter().filter(|_| !method.gross);
        let recorder = FxHashSet::from_iter(recorder.map(Some));
        let mut cpus = BTreeMap::from_iter(vcpus.threads.keys().map(|&cpu| (cpu, Cpu::default())));
        // The open call of each task that is off its CPU. Idle tasks are told apart by their CPU.
        let mut asleep = FxHashMap::<(u32, Option<u32>), PathId>::default();
        let (mut causes, mut matcher) = (Self::default(), Matcher::new(vcpus, trace, notes));
        let mut events = trace.events_of(&[buffer])?;
        while let Some(item) = events.next()? {
            let kind = calls.decode(&item)?;
            calls.feed_decoded(&item, kind)?;
            let event = match item {
                Item::Event(event) => event,
                Item::Loss(loss) => {
                    cpus.entry(loss.cpu).and_modify(|cpu| cpu.has_lost = true);
                    asleep.clear();
                    continue;
                }
            };
            // Stamps go back only in a forged file, which must not have its exits counted again.
            let Some(cpu) = cpus
                .get_mut(&event.cpu)
                .filter(|cpu| cpu.stamp <= event.stamp)
            else {
                continue;
            };
            let (pid, key) = (event.pid(), |pid| (pid, (pid == 0).then_some(event.cpu)));
            // What lies between two events of an interrupt is not the interrupted call's.
            let context = cpu.context.min(event.context());
            let is_interrupted = |path| context > calls.paths.paths[path as usize].context;
            let place = match cpu.place.pid == Some(pid) {
                _ if cpu.has_lost => Place::default(),
                true if !cpu.place.path.is_some_and(is_interrupted) => cpu.place,
                _ => Place {
                    pid: Some(pid),
                    path: None,
                },
            };
            causes.add(vcpus, (event.cpu, cpu.stamp, event.stamp), place, &recorder);
            let is_whole = vcpus.host.is_whole(cpu.stamp, event.stamp);
            if is_whole && vcpus.span.contains(&event.stamp) && !recorder.contains(&Some(pid)) {
                *causes.ran.entry(place).or_default() += calls.stretch().net;
            }
            let mut after = (pid, calls.path_on(event.cpu).filter(|_| is_whole));
            match kind {
                Kind::Switch { next, .. } => {
                    asleep.extend(after.1.map(|path| (key(pid), path)));
                    after = (next, asleep.remove(&key(next)));
                }
                Kind::Other => drop(matcher.add(&event)),
                _ => {}
            }
            let place = Place {
                pid: Some(after.0),
                path: after.1,
            };
            *cpu = Cpu {
                stamp: event.stamp,
                place,
                context: event.context(),
                has_lost: false,
            };
        }
        for (number, cpu) in cpus {
            causes.add(vcpus, (number, cpu.stamp, u64::MAX), cpu.place, &recorder);
        }
        (causes.paths, causes.arrows) = (calls.paths, matcher.arrows);
        Ok(causes)
    }

    /// Charges `place` with a CPU's exits between two times.
    fn add(
        &mut self,
        vcpus: &Vcpus,
        (cpu, from, to): (u32, u64, u64),
        place: Place,
        recorder: &FxHashSet<Option<u32>>,
    ) {
        for exit in vcpus.recorded(cpu, from..to) {
            // A wait is not the recording's doing, whichever task it holds up.
            let is_own = recorder.contains(&place.pid);
            self.recording += u64::from(is_own);
            if is_own && exit.waited == 0 {
                continue;
            }
            let exits = self
                .exits
                .entry((exit.reason, place, exit.address))
                .or_default();
            for wait in vcpus.host.waits(exit) {
                let ns = wait.end - wait.start;
                let (count, longest) = (1, (ns, wait.start));
                exits
                    .waits
                    .entry(wait.holder)
                    .or_default()
                    .add(Waits { count, ns, longest });
            }
            if !is_own {
                exits.add(exit, vcpus.host.served(exit), place.pid == Some(0));
                self.lengths.entry(exit.reason).or_default().add(exit.ns());
            }
        }
    }
}

impl Exits {
    fn add(&mut self, exit: &Exit, served: &[(Server, i64)], is_idle: bool) {
        self.count += 1;
        self.ns += exit.ns();
        self.error += exit.error;
        self.asleep += exit.asleep;
        // KVM polls for a while before it lets a halted vCPU sleep.
        if is_idle && exit.halted {
            self.idle += exit.ns();
            return;
        }
        for &(server, ns) in served {
            *self.served.entry(server).or_default() += ns;
        }
    }
}
