// SPDX-License-Identifier: GPL-2.0

//! `/proc/pmuclock/status`, as Documentation/status.md specifies it. Anyone may read it, so it
//! holds no counts of cycles, and reading it changes nothing.

use crate::attach::Attachment;
use crate::clocks::{self, User};
use crate::pmu::{counters, GuestCycles, Kind, Which};
use crate::pmuclock_core::clocks::ClockId;
use crate::scheduler::Scheduler;
use crate::sys::cpu::CpuId;
use crate::sys::procfs::Show;
use crate::{counts, guest, host, regions, sync, user_page};
use kernel::seq_file::SeqFile;
use kernel::seq_print;
use kernel::sync::Arc;

const FORMAT: u32 = 1;
const TRAPPED: &str =
    "KVM emulates the counter on this CPU, so each read of kvm_host in a guest is a VM exit";

pub(crate) struct Status(pub(crate) Arc<Attachment>);

impl Show for Status {
    fn show(&self, file: &SeqFile) {
        seq_print!(file, "format: {}\n", FORMAT);
        seq_print!(
            file,
            "probes: {}\n",
            if self.0.armed() { "armed" } else { "disarmed" }
        );
        seq_print!(file, "probes.missed: {}\n", self.0.missed());
        show_kernel(file, &self.0);
        let guests = match counters::guests() {
            GuestCycles::Included => "included",
            GuestCycles::Excluded => "excluded",
            GuestCycles::Mediated => "mediated",
        };
        seq_print!(file, "guest_cycles: {}\n", guests);
        seq_print!(
            file,
            "ordering: {}\n",
            if Scheduler::is_hooked() { "on" } else { "off" }
        );
        seq_print!(
            file,
            "user_page: {}\n",
            if user_page::is_on() { "on" } else { "off" }
        );
        for clock in ClockId::ALL {
            show_clock(file, clock);
        }
        show_counters(file);
        show_host(file);
        seq_print!(file, "regions.reported: {}\n", regions::reported());
        show_unload(file);
    }
}

fn show_kernel(file: &SeqFile, attachment: &Attachment) {
    if let Some(error) = attachment.untried() {
        seq_print!(
            file,
            "probes.untried: the load could not use /sys/kernel/tracing (error {})\n",
            -error.to_errno()
        );
    }
    for (feature, why) in attachment.lacks() {
        seq_print!(file, "lacks.{}: {}\n", feature, why);
    }
    if let Some(why) = user_page::obstacle() {
        seq_print!(file, "lacks.direct_reads: {}\n", why);
    }
}

fn show_clock(file: &SeqFile, clock: ClockId) {
    let (name, health) = (clock.name(), clocks::health(clock));
    seq_print!(file, "{}.state: {}\n", name, health.state);
    if let Some(fault) = health.fault {
        seq_print!(file, "{}.reason: {}\n", name, fault);
        seq_print!(file, "{}.remedy: {}\n", name, fault.remedy);
    }
    for (key, user) in [
        ("trace_buffers", User::TraceBuffer),
        ("perf_events", User::PerfEvent),
        ("open_devices", User::OpenDevice),
        ("mappings", User::Mapping),
    ] {
        seq_print!(file, "{}.{}: {}\n", name, key, user.count(clock));
    }
    let Some(kind) = Kind::of(clock) else {
        return guest::inspect(|page| show_page(file, page));
    };
    counters::inspect(Which::Clock(kind), |counters| {
        for counter in counters {
            seq_print!(
                file,
                "{}.cpu{}: {}\n",
                name,
                counter.cpu.number(),
                counter.state().word()
            );
        }
    });
}

fn show_page(file: &SeqFile, page: &guest::Page) {
    if guest::epoch() != 0 {
        seq_print!(file, "kvm_host.epoch: {:016x}\n", guest::epoch());
    }
    // A device that cannot be mapped cached is not taken.
    if page.is_mapped() {
        seq_print!(file, "kvm_host.mapping: cached\n");
    }
    if page.is_counter_trapped() {
        seq_print!(file, "kvm_host.trapped: {}\n", TRAPPED);
    }
    for cpu in CpuId::all() {
        let slot = page.slot_of(cpu);
        let word = match slot {
            _ if !cpu.is_online() => "offline",
            Ok(_) => "synchronised",
            Err(problem) => problem.word(),
        };
        seq_print!(file, "kvm_host.cpu{}: {}\n", cpu.number(), word);
        if let Ok(index) = slot {
            seq_print!(file, "page.cpu{}.slot: {}\n", cpu.number(), index);
        }
    }
}

fn show_host(file: &SeqFile) {
    let (pages, state) = host::state();
    seq_print!(file, "host.state: {}\n", state);
    if host::traps_counters() {
        seq_print!(file, "host.trapped: {}\n", TRAPPED);
    }
    seq_print!(file, "host.epoch: {:016x}\n", host::epoch());
    seq_print!(file, "host.pages: {}\n", pages);
    seq_print!(file, "host.max_pages: {}\n", host::MAX_PAGES);
}

fn show_counters(file: &SeqFile) {
    counters::inspect(Which::Clock(Kind::Cycles), |counters| {
        for counter in counters {
            let cpu = counter.cpu.number();
            if let Some(index) = counter.index() {
                seq_print!(file, "counter.cpu{}.index: {}\n", cpu, index);
            }
            seq_print!(file, "counter.cpu{}.leaps: {}\n", cpu, counter.leaps);
        }
    });
    let leaps = counters::inspect(Which::Clock(Kind::Instructions), |counters| {
        counters.iter().map(|c| u64::from(c.leaps)).sum::<u64>()
    });
    seq_print!(file, "instructions.leaps: {}\n", leaps);
    let state = if counts::is_in_use() { "on" } else { "off" };
    seq_print!(file, "counts: {}\n", state);
}

fn show_unload(file: &SeqFile) {
    if let Some(clock) = ClockId::ALL
        .into_iter()
        .find(|&clock| clocks::is_in_use(clock))
    {
        seq_print!(
            file,
            "unload: refused: {} is in use (a trace buffer or perf event that ended while kprobes were disarmed still counts, until a reboot)\n",
            clock.name()
        );
    } else if host::state().0 != 0 {
        seq_print!(
            file,
            "unload: refused: /proc/pmuclock/vm is open or mapped\n"
        );
    } else if sync::is_enabled() {
        seq_print!(
            file,
            "unload: refused: the event pmuclock:sync is enabled\n"
        );
    } else if regions::is_enabled() {
        seq_print!(
            file,
            "unload: refused: the event pmuclock:region is enabled\n"
        );
    } else {
        seq_print!(file, "unload: allowed\n");
    }
}
