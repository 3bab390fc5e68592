// SPDX-License-Identifier: GPL-2.0

//! A guest's exits, as slices inside its calls and on a track for each vCPU.

use super::{Lane, Phase, Target, Value};
use crate::guests::Vcpus;
use anyhow::Result;
use std::ops::Range;

/// Exports the exits of `cpu` that began after the start of `times`, and no later than its end.
/// `task` is the lane and the name of the guest's task that they interrupted.
pub(super) fn export(
    vcpus: &Vcpus,
    cpu: u32,
    times: Range<u64>,
    (task, command): (Lane, &str),
    target: &mut Target,
) -> Result<()> {
    let (host, Some(tid)) = (&vcpus.host, vcpus.thread(cpu)) else {
        return Ok(());
    };
    for exit in vcpus.recorded(cpu, times) {
        let reason = host.reason(exit.reason);
        let figures = [
            ("host_thread", tid.into()),
            ("exit_ns", exit.ns()),
            ("error_ns", exit.error),
            ("asleep_ns", exit.asleep),
            ("wait_ns", exit.waited),
        ];
        let figures = figures.map(|(name, figure)| (name, Value::Unsigned(figure)));
        let notes = [&figures[..], &[("ip", Value::Address(exit.address))]].concat();
        for lane in [task, Lane::Vcpu(cpu, tid)] {
            let mut add = |ns, phase, category, name: &str, notes: &[(&str, Value)]| {
                let mut entry = target.entry(ns, lane, Some(cpu), phase);
                (entry.command, entry.category) = (command, category);
                (entry.name, entry.notes) = (name, notes);
                (target.sink)(&entry)
            };
            add(exit.start, Phase::Begin, "exit", &reason, &notes)?;
            for wait in host.waits(exit) {
                let holder = host.command(wait.holder);
                let notes = [("host_task", Value::Unsigned(wait.holder.into()))];
                add(wait.start, Phase::Begin, "wait", holder, &notes)?;
                add(wait.end, Phase::End, "wait", holder, &[])?;
            }
            add(exit.end, Phase::End, "exit", &reason, &[])?;
        }
    }
    Ok(())
}
