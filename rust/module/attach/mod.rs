// SPDX-License-Identifier: GPL-2.0

//! Offering the clocks to ftrace, perf and `clock_gettime`.
//!
//! Linux has no call to register a trace clock or a perf clock, so [`Attachment`] does it with
//! kprobes, and is all that such a call would replace. It fails safely: a probe that is missed
//! may cost an `EINVAL`, a pinned module or the wrong name in `trace_clock`, but a function of ours
//! is only ever handed out together with a module reference.

mod devices;
mod menu;
mod raw;

pub(crate) use devices::Devices;

use crate::sys::kprobe::{Probe, Useless};
use kernel::prelude::*;
use raw::ftrace::{ArmedCheck, Names, Probes, SHOW};
use raw::{perf, selection, trial};

type Hooks = trial::WithTrial<selection::Hooks>;

/// The probes, in groups. A group that does not work on this kernel is left out, with the reason.
pub(crate) struct Attachment {
    names: Result<Names, Useless>,
    ftrace: Result<Probes, Useless>,
    armed: Result<ArmedCheck, Useless>,
    perf: Result<perf::Probes, Useless>,
    /// What kept the load from trying ftrace's probes.
    untried: Option<Error>,
}

/// Makes a group that depends on `first`, or passes on the reason why that one is missing.
fn after<A, B>(
    first: &Result<A, Useless>,
    make: impl FnOnce(&A) -> Result<B, Useless>,
) -> Result<B, Useless> {
    first.as_ref().map_err(|&why| why).and_then(make)
}

impl Attachment {
    pub(crate) fn new() -> Result<Self> {
        let armed = ArmedCheck::new::<Hooks>();
        let ftrace = after(&armed, Probes::new::<Hooks>);
        let mut this = Self {
            names: after(&ftrace, Names::new::<Hooks>),
            ftrace,
            armed,
            perf: perf::Probes::new(),
            untried: None,
        };
        let short = |(_, why)| matches!(why, Useless::Refused(_, error) if error == ENOMEM);
        if this.lacks().any(short) {
            return Err(ENOMEM);
        }
        if !this.armed() {
            pr_err!(
                "not loading: kprobes do not fire (write 1 to /sys/kernel/debug/kprobes/enabled)\n"
            );
            return Err(ENODEV);
        }
        this.check()?;
        for (feature, why) in this.lacks() {
            pr_notice!("without {}: {}\n", feature, why);
        }
        Ok(this)
    }

    /// Uses every probe, and drops the groups in which one does not fire.
    fn check(&mut self) -> Result {
        if let Some(why) = self.perf.as_ref().map_or(Ok(None), |perf| perf.check())? {
            self.perf = Err(why);
        }
        if self.ftrace.is_ok() {
            match trial::run() {
                Ok(None) => {}
                Ok(Some(function)) if function == SHOW => {
                    if self.names.is_ok() {
                        self.names = Err(Useless::Silent(function));
                    }
                }
                Ok(Some(function)) => {
                    self.names = Err(Useless::Silent(function));
                    self.ftrace = Err(Useless::Silent(function));
                }
                Err(error) if error == ENOMEM => return Err(error),
                Err(error) => self.untried = Some(error),
            }
        }
        Ok(())
    }

    /// The features that this kernel does not allow, by their names in the status.
    pub(crate) fn lacks(&self) -> impl Iterator<Item = (&'static str, Useless)> {
        let names = self.names.as_ref().err().filter(|_| self.ftrace.is_ok());
        [
            ("ftrace", self.ftrace.as_ref().err().copied()),
            ("ftrace_names", names.copied()),
            ("perf", self.perf.as_ref().err().copied()),
        ]
        .into_iter()
        .filter_map(|(feature, why)| Some((feature, why?)))
    }

    pub(crate) fn untried(&self) -> Option<Error> {
        self.untried
    }

    /// Whether kprobes fire. If the probe that tests this is missing, they are taken to.
    pub(crate) fn armed(&self) -> bool {
        self.armed.as_ref().map_or(true, ArmedCheck::armed)
    }

    /// How often the kernel had to skip a probe's handler.
    pub(crate) fn missed(&self) -> usize {
        let groups: [&[Probe]; 4] = [
            self.names.as_ref().map_or(&[], |group| group.probes()),
            self.ftrace.as_ref().map_or(&[], |group| group.probes()),
            self.armed.as_ref().map_or(&[], |group| group.probes()),
            self.perf.as_ref().map_or(&[], |group| group.probes()),
        ];
        let missed = groups.into_iter().flatten().map(Probe::missed);
        missed.fold(0, usize::saturating_add)
    }
}
