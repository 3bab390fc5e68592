// SPDX-License-Identifier: GPL-2.0

//! What a host cost its guests. These types are also the JSON of `report --exits`, which
//! Documentation/exits.md specifies.

use crate::report::printable;
use pmuclock_analysis::calls::{PathId, Paths};
use pmuclock_analysis::guests::{self, Host, Joint, Place, Server};
use pmuclock_formats::tracedat::kvm;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, path::Path};

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    kind: &'static str,
    format: u32,
    pub file: String,
    pub warnings: Vec<String>,
    pub guests: Vec<Guest>,
}

#[derive(Serialize)]
pub struct Guest {
    pub name: String,
    pub command: String,
    pub recorded_ns: u64,
    pub vcpus: Vec<Vcpu>,
    pub ran_ns: u64,
    pub exit_ns: u64,
    pub error_ns: u64,
    pub idle_ns: u64,
    pub wait_ns: u64,
    /// The exits of the recorder in the guest, which nothing else here counts.
    pub recording_exits: u64,
    pub reasons: Vec<Reason>,
    pub waits: Vec<Wait>,
}

#[derive(Serialize)]
pub struct Vcpu {
    pub cpu: u32,
    pub host_thread: u32,
}

#[derive(Default, Serialize)]
pub struct Reason {
    pub reason: String,
    pub count: u64,
    pub total_ns: u64,
    pub error_ns: u64,
    pub asleep_ns: u64,
    pub idle_ns: u64,
    pub wait_ns: u64,
    pub median_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    pub causes: Vec<Cause>,
    pub servers: Vec<Served>,
}

/// Where a guest was.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Site {
    pub task: String,
    pub pid: Option<u32>,
    /// The function of its instruction.
    pub function: String,
    /// The innermost traced call, if that is another function.
    pub within: Option<String>,
}

#[derive(Serialize)]
pub struct Cause {
    #[serde(flatten)]
    pub site: Site,
    pub count: u64,
    pub total_ns: u64,
}

#[derive(Serialize)]
pub struct Served {
    pub function: String,
    pub self_ns: u64,
}

#[derive(Serialize)]
pub struct Wait {
    pub host_task: String,
    pub host_pid: u32,
    pub count: u64,
    pub total_ns: u64,
    pub longest_ns: u64,
    pub longest_at_ns: u64,
    /// What was held up, longest first.
    pub victims: Vec<Cause>,
}

impl Report {
    pub fn new(path: &Path, joint: &Joint) -> Self {
        let guests = joint.guests.iter().map(|it| Guest::new(&joint.host, it));
        Self {
            kind: "exits",
            format: FORMAT,
            file: printable(&path.to_string_lossy()),
            warnings: joint.warnings.iter().map(|it| printable(it)).collect(),
            guests: guests.collect(),
        }
    }
}

pub fn function(paths: &Paths, path: PathId) -> &str {
    &paths.functions[paths.paths[path as usize].function as usize].name
}

/// The name of what a host's thread ran outside any traced call.
pub fn untraced(server: Server) -> &'static str {
    match server {
        Server::Vmm => "[VMM]",
        _ => "[host kernel]",
    }
}

pub fn task(guest: &guests::Guest, place: Place) -> &str {
    match place.pid {
        Some(0) => "idle",
        pid => pid.and_then(|pid| guest.trace.command(pid)).unwrap_or("?"),
    }
}

/// On both architectures, the kernel's addresses are the upper half.
pub fn is_kernels(address: u64) -> bool {
    (address as i64) < 0
}

impl Site {
    fn new(guest: &guests::Guest, place: Place, address: u64) -> Self {
        let call = place.path.map(|path| function(&guest.causes.paths, path));
        let function = match call.filter(|_| !is_kernels(address)) {
            Some(own) => own.into(),
            None => guest.trace.symbols.containing(address),
        };
        Self {
            task: printable(task(guest, place)),
            pid: place.pid,
            within: call.filter(|&call| call != function).map(printable),
            function: printable(&function),
        }
    }
}

/// Counts and nanoseconds by site.
type Tally = BTreeMap<Site, (u64, u64)>;

fn count(tally: &mut Tally, site: &Site, count: u64, ns: u64) {
    let sums = tally.entry(site.clone()).or_default();
    *sums = (sums.0 + count, sums.1 + ns);
}

fn causes(tally: Tally) -> Vec<Cause> {
    let cause = |(site, (count, total_ns))| Cause {
        site,
        count,
        total_ns,
    };
    let mut causes = Vec::from_iter(tally.into_iter().map(cause));
    causes.sort_by_key(|cause| Reverse(cause.total_ns));
    causes
}

/// One reason, while its exits are being summed.
#[derive(Default)]
struct Sums<'a> {
    row: Reason,
    sites: Tally,
    servers: BTreeMap<&'a str, i64>,
}

impl Sums<'_> {
    fn finish(self, host: &Host, guest: &guests::Guest, reason: kvm::Reason) -> Option<Reason> {
        let lengths = guest.causes.lengths.get(&reason)?;
        let served = |(function, ns): (&str, i64)| {
            let self_ns = u64::try_from(ns).ok().filter(|&ns| ns > 0)?;
            Some(Served {
                function: printable(function),
                self_ns,
            })
        };
        let mut servers = Vec::from_iter(self.servers.into_iter().filter_map(served));
        servers.sort_by_key(|served| Reverse(served.self_ns));
        Some(Reason {
            reason: printable(&host.reason(reason)),
            median_ns: lengths.percentile(50),
            p90_ns: lengths.percentile(90),
            p99_ns: lengths.percentile(99),
            max_ns: lengths.range().1,
            causes: causes(self.sites),
            servers,
            ..self.row
        })
    }
}

impl Guest {
    fn new(host: &Host, guest: &guests::Guest) -> Self {
        let mut reasons = BTreeMap::<_, Sums>::new();
        let mut holders = BTreeMap::<u32, (guests::Waits, Tally)>::new();
        for (&(reason, place, address), exits) in &guest.causes.exits {
            let (site, sums) = (
                Site::new(guest, place, address),
                reasons.entry(reason).or_default(),
            );
            sums.row.count += exits.count;
            sums.row.total_ns += exits.ns;
            sums.row.error_ns += exits.error;
            sums.row.asleep_ns += exits.asleep;
            sums.row.idle_ns += exits.idle;
            if exits.count > 0 {
                count(&mut sums.sites, &site, exits.count, exits.ns);
            }
            for (&server, ns) in &exits.served {
                let name = match server {
                    Server::Call(path) => function(&host.paths, path),
                    other => untraced(other),
                };
                *sums.servers.entry(name).or_default() += ns;
            }
            for (&holder, &waits) in &exits.waits {
                sums.row.wait_ns += waits.ns;
                let (all, victims) = holders.entry(holder).or_default();
                all.add(waits);
                count(victims, &site, waits.count, waits.ns);
            }
        }
        let reasons = reasons.into_iter();
        let mut reasons =
            Vec::from_iter(reasons.filter_map(|(it, sums)| sums.finish(host, guest, it)));
        reasons.sort_by_key(|row| Reverse(row.total_ns - row.idle_ns));
        let wait = |(host_pid, (all, victims)): (u32, (guests::Waits, Tally))| Wait {
            host_task: printable(host.command(host_pid)),
            host_pid,
            count: all.count,
            total_ns: all.ns,
            longest_ns: all.longest.0,
            longest_at_ns: all.longest.1,
            victims: causes(victims),
        };
        let mut waits = Vec::from_iter(holders.into_iter().map(wait));
        waits.sort_by_key(|wait| Reverse(wait.total_ns));

        let sum = |of: fn(&Reason) -> u64| reasons.iter().map(of).sum();
        let busy = guest.causes.ran.iter().filter(|it| it.0.pid != Some(0));
        let (threads, span) = (guest.vcpus.threads.iter(), &guest.vcpus.span);
        Self {
            name: printable(&guest.name()),
            command: printable(&guest.command),
            recorded_ns: span.end.saturating_sub(span.start),
            vcpus: threads
                .map(|(&cpu, &host_thread)| Vcpu { cpu, host_thread })
                .collect(),
            ran_ns: busy.fold(0i64, |sum, it| sum.saturating_add(*it.1)).max(0) as u64,
            exit_ns: sum(|row| row.total_ns - row.idle_ns),
            error_ns: sum(|row| row.error_ns),
            idle_ns: sum(|row| row.idle_ns),
            wait_ns: waits.iter().map(|wait| wait.total_ns).sum(),
            recording_exits: guest.causes.recording,
            reasons,
            waits,
        }
    }
}
