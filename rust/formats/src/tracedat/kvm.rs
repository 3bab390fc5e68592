// SPDX-License-Identifier: GPL-2.0

//! The events that tell when a vCPU was out of its guest, and which interrupts it was given.
//!
//! x86 and arm64 have different ones. A file may come from either, whatever machine reads it.

use super::{Event, Format, Numbers, TraceDat};
use anyhow::{Context, Result};
use std::collections::BTreeMap;

/// The events that a host records beside its guests. No kernel has all of them.
pub const HOST_EVENTS: [&str; 8] = [
    "kvm:kvm_exit",
    "kvm:kvm_entry",
    "kvm:kvm_userspace_exit",
    "kvm:kvm_vcpu_wakeup",
    "kvm:kvm_inj_virq",
    "kvm:vgic_update_irq_pending",
    "sched:sched_wakeup",
    "sched:sched_migrate_task",
];
/// The entries of interrupt handlers. A host records them too, since some kernels take their own
/// interrupts before they report the exit that those caused.
pub const HANDLERS: [&str; 2] = ["irq:irq_handler_entry", "irq_vectors:*_entry"];

/// The value of `isa` for Intel's VMX, whose reasons have flags above their low 16 bits.
const VMX: u64 = 1;
/// `ARM_EXCEPTION_TRAP`, the only kind of exit that has an exception class.
const TRAP: u64 = 2;
/// The GIC's interrupts below this number belong to one CPU.
const FIRST_SHARED: u64 = 32;

/// Why a vCPU left its guest: an index into the tables of `kvm_exit`'s format, and a number in that.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Reason(u8, u32);

/// An interrupt, as a host names it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Interrupt {
    /// On x86, a vector that the current task's vCPU takes as soon as it enters.
    Vector(u64),
    /// On arm64, a line of one vCPU. Such a line is raised by that vCPU's own thread.
    Private(u64),
    /// On arm64, a line that any vCPU of the current task's VM may take.
    Shared(u64),
}

impl Interrupt {
    pub fn of_gic(number: u64) -> Self {
        match number {
            ..FIRST_SHARED => Self::Private(number),
            _ => Self::Shared(number),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum HostEvent {
    /// `address` is where the guest was.
    Exit {
        reason: Reason,
        address: u64,
    },
    Entry,
    /// The vCPU's thread returns to its VMM.
    ToVmm,
    /// The vCPU has been halted until now, whether its thread polled or slept.
    Resumes,
    Injection(Interrupt),
    /// A task has been put in the queue of `cpu`, since it was woken or has been moved.
    Queued {
        pid: u32,
        cpu: u32,
        woken: bool,
    },
}

enum Exit {
    X86(Numbers<3>),
    Arm64(Numbers<3>),
}

pub struct HostLayout {
    exit: Exit,
    entry: u16,
    to_vmm: Option<u16>,
    resumes: Option<u16>,
    vector: Option<Numbers<1>>,
    line: Option<Numbers<2>>,
    woken: Numbers<2>,
    moved: Numbers<2>,
    tables: Vec<BTreeMap<u32, String>>,
}

impl HostLayout {
    pub fn of(trace: &TraceDat) -> Result<Self> {
        let kvm = |name| trace.format_named("kvm", name);
        let needed = |system, name| {
            let format = trace.format_named(system, name);
            format.with_context(|| format!("it lacks the event {system}:{name}"))
        };
        let exit = needed("kvm", "kvm_exit")?;
        let vector = |it: &Format| it.numbers(&["vector"]);
        let line = |it: &Format| it.numbers(&["irq", "level"]);
        Ok(Self {
            exit: match exit.numbers(&["isa", "exit_reason", "guest_rip"]) {
                Ok(fields) => Exit::X86(fields),
                Err(_) => Exit::Arm64(exit.numbers(&["ret", "esr_ec", "vcpu_pc"])?),
            },
            entry: needed("kvm", "kvm_entry")?.id,
            to_vmm: kvm("kvm_userspace_exit").map(|format| format.id),
            resumes: kvm("kvm_vcpu_wakeup").map(|format| format.id),
            vector: kvm("kvm_inj_virq").map(vector).transpose()?,
            line: kvm("vgic_update_irq_pending").map(line).transpose()?,
            woken: needed("sched", "sched_wakeup")?.numbers(&["pid", "target_cpu"])?,
            moved: needed("sched", "sched_migrate_task")?.numbers(&["pid", "dest_cpu"])?,
            tables: tables(&exit.print),
        })
    }

    pub fn decode(&self, event: &Event) -> Result<Option<HostEvent>> {
        let (Exit::X86(exit) | Exit::Arm64(exit)) = &self.exit;
        let queued = |[pid, cpu]: [u64; 2], woken| HostEvent::Queued {
            pid: pid as u32,
            cpu: cpu as u32,
            woken,
        };
        Ok(
            if let Some([kind, number, address]) = exit.read(event.data)? {
                let reason = match (&self.exit, kind) {
                    (Exit::X86(_), VMX) => Reason(0, number as u32 & 0xffff),
                    (Exit::X86(_), _) | (Exit::Arm64(_), TRAP) => Reason(1, number as u32),
                    (Exit::Arm64(_), _) => Reason(0, kind as u32),
                };
                Some(HostEvent::Exit { reason, address })
            } else if event.id() == self.entry {
                Some(HostEvent::Entry)
            } else if Some(event.id()) == self.to_vmm {
                Some(HostEvent::ToVmm)
            } else if Some(event.id()) == self.resumes {
                Some(HostEvent::Resumes)
            } else if let Some(fields) = self.woken.read(event.data)? {
                Some(queued(fields, true))
            } else if let Some(fields) = self.moved.read(event.data)? {
                Some(queued(fields, false))
            } else if let Some([vector]) = read(&self.vector, event)? {
                Some(HostEvent::Injection(Interrupt::Vector(vector)))
            } else if let Some([number, 1]) = read(&self.line, event)? {
                Some(HostEvent::Injection(Interrupt::of_gic(number)))
            } else {
                None
            },
        )
    }

    /// The name that the recorded kernel has for a reason.
    pub fn name(&self, Reason(table, number): Reason) -> String {
        let table = self.tables.get(usize::from(table));
        let name = table.and_then(|table| table.get(&number));
        name.cloned().unwrap_or_else(|| format!("{number:#x}"))
    }
}

fn read<const N: usize>(fields: &Option<Numbers<N>>, event: &Event) -> Result<Option<[u64; N]>> {
    fields.as_ref().map_or(Ok(None), |it| it.read(event.data))
}

/// The tables of a print format's `__print_symbolic`s. An entry is like `{ 0x40 + (3UL), "name" }`.
fn tables(print: &str) -> Vec<BTreeMap<u32, String>> {
    let term = |text: &str| {
        let text = text.trim_matches([' ', '(', ')']);
        let text = text.trim_end_matches(['u', 'U', 'l', 'L']);
        match text.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok(),
            None => text.parse::<i32>().ok().map(|number| number as u32),
        }
    };
    let entry = |text: &str| {
        let (number, name) = text.split_once('}')?.0.split_once(',')?;
        let mut terms = number.split('+');
        let number = terms.try_fold(0u32, |sum, it| Some(sum.wrapping_add(term(it)?)))?;
        Some((number, name.trim().trim_matches('"').into()))
    };
    let calls = print
        .split("__print_")
        .filter(|it| it.starts_with("symbolic"));
    let table = |call: &str| call.split('{').skip(1).filter_map(entry).collect();
    calls.map(table).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernels_names_are_read_from_its_format() {
        let print = r#""%s", (REC->isa == 1) ? __print_symbolic(REC->r & 0xffff, { 10, "CPUID" }) :
            __print_symbolic_u64(REC->r, { 0x040 + 14, "PF excp" }, { (((0x24UL))), "DABT_LOW" },
            { -1, "invalid" }, { UNEXPANDED, "x" }), __print_flags(REC->r, " ", { 10, "FAILED" })"#;
        let tables = super::tables(print);
        let entries = tables.iter().map(|table| format!("{table:x?}"));
        let second = r#"{24: "DABT_LOW", 4e: "PF excp", ffffffff: "invalid"}"#;
        assert_eq!(Vec::from_iter(entries), [r#"{a: "CPUID"}"#, second]);
    }
}
