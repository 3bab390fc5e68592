// SPDX-License-Identifier: GPL-2.0

//! A model host with two guests, which knows what each exit took. Guest N has one CPU, which the
//! host's thread 100 * N runs on a CPU of its own. Every event costs its tracer [`COST`].

use crate::machine::file::{append, format, tables, Ring, ENTRY, EXIT, MARKER, SWITCH};
use fastrand::Rng;
use pmuclock_formats::roster::{Member, Roster};
use pmuclock_formats::tracedat::attachments::{attach, Kind};
use pmuclock_formats::tracedat::{write::blob32, Measurement, Note, Scheduler};
use std::{fs, io::Cursor, path::Path};

pub const COST: u64 = 20;
pub const CALLS: u64 = 300;
const THIEF: u32 = 50;
const KALLSYMS: &str =
    "ffff000000001000 t work\nffff000000002000 t poke\nffff000000003000 t serve\n\
    ffff000000004000 t __traceiter_probe\n";
const WORK: u64 = 0xffff_0000_0000_1000;
const POKE: u64 = WORK + 0x1000;
const SERVE: u64 = WORK + 0x2000;
const PROBE: u64 = WORK + 0x3000;

const KVM_EXIT: u16 = 400;
const KVM_ENTRY: u16 = 401;
const INJECTION: u16 = 402;
const WAKEUP: u16 = 403;
const MIGRATE: u16 = 404;
const HANDLER: u16 = 405;
const IN_INTERRUPT: u8 = 8;

/// What became of one guest's calls of `work`. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truth {
    pub ran: u64,
    pub exits: u64,
    pub served: u64,
    pub asleep: u64,
    pub stolen: u64,
    pub interrupts: u64,
}

#[derive(Clone)]
pub struct Vcpu {
    is_arm: bool,
    number: u32,
    now: u64,
    pub host: Ring,
    pub guest: Ring,
    pub note: Note,
    pub truth: Truth,
}

fn note(clock: &str, boot_id: &str, cpus: u32) -> Note {
    let mut note = Note {
        clock: clock.into(),
        complete: true,
        ..Note::default()
    };
    (note.origin.hostname, note.origin.boot_id) = ("vm".into(), boot_id.into());
    let cost = Measurement {
        inside: COST as f64,
        outside: COST as f64,
        ..Measurement::default()
    };
    note.lists
        .overhead
        .extend((0..cpus).map(|cpu| ((cpu, 0), cost)));
    note.lists.scheduler = Some(Scheduler {
        switch: 0.5,
        waking: 0.5,
        switch_error: 0.0,
        waking_error: 0.0,
    });
    note
}

impl Vcpu {
    pub fn run(is_arm: bool, is_disturbed: bool, number: u32, random: &mut Rng) -> Self {
        let mut this = Self {
            is_arm,
            number,
            now: 1_000_000,
            host: Ring::default(),
            guest: Ring::default(),
            note: note("kvm_host", &number.to_string(), 1),
            truth: Truth::default(),
        };
        this.note.origin.kvm_host_epoch = Some("e".into());
        this.note.lists.joint.irqs.extend(is_arm.then_some((5, 27)));
        this.on_host(KVM_ENTRY, 0, &[0]);
        // Both guests knock at about the same times.
        for _ in 0..32 {
            let before = this.now + 1;
            this.exit(random, false);
            let knocks = this.note.lists.joint.knocks.entry(0).or_default();
            knocks.insert((before, this.now + 1));
        }
        let start = this.now + 1;
        this.truth = Truth::default();
        for _ in 0..CALLS {
            this.in_guest(ENTRY, 0, &[WORK, 0]);
            for _ in 0..random.u32(..4) {
                this.exit(random, true);
            }
            if is_disturbed {
                this.disturb(random);
            }
            this.in_guest(EXIT, 0, &[WORK, 0, 0, 0]);
        }
        this.note.lists.joint.span = Some(start..this.now + 1);
        // The host's recording goes on for longer.
        this.now += 100_000_000;
        this.on_host(WAKEUP, 0, &[1, 0]);
        this
    }

    fn on_host(&mut self, id: u16, flags: u8, fields: &[u64]) {
        self.now += COST;
        self.host
            .push(self.now, id, flags, 100 * self.number, fields);
    }

    fn in_guest(&mut self, id: u16, flags: u8, fields: &[u64]) {
        self.now += COST;
        self.guest.push(self.now, id, flags, 1, fields);
    }

    /// Has an exit in a call that is the recording's own, one between two events of an interrupt, and
    /// one in an interrupt's hidden call, which returns with the flags of a task as `irq_exit` does.
    fn disturb(&mut self, random: &mut Rng) {
        self.in_guest(ENTRY, 0, &[PROBE, 1]);
        self.exit(random, true);
        self.in_guest(EXIT, 0, &[PROBE, 1, 0, 0]);
        let truth = self.truth;
        self.in_guest(WAKEUP, IN_INTERRUPT, &[2, 0]);
        self.exit(random, true);
        self.in_guest(ENTRY, IN_INTERRUPT, &[PROBE, 1]);
        self.exit(random, true);
        self.in_guest(EXIT, 0, &[PROBE, 1, 0, 0]);
        self.truth = truth;
    }

    /// The guest runs for a while, and then exits.
    fn exit(&mut self, random: &mut Rng, is_traced: bool) {
        let [ran, served] = [(); 2].map(|()| random.u64(100..2000));
        self.now += ran;
        let (tid, cpu) = (100 * self.number, u64::from(self.number - 1));
        // An arm64 host may serve an interrupt of its own before it reports the exit.
        let flags = if self.is_arm && random.bool() {
            IN_INTERRUPT
        } else {
            0
        };
        if flags != 0 {
            self.on_host(HANDLER, flags, &[1]);
            (self.now, self.truth.served) = (self.now + 500, self.truth.served + 500);
        }
        self.on_host(KVM_EXIT, 0, &[2, 0x7b, POKE + 4]);
        self.on_host(ENTRY, 0, &[SERVE, 0]);
        self.now += served;
        if is_traced && random.u8(..4) == 0 {
            let (sleeps, stolen) = (random.bool(), random.u64(1000..50_000));
            self.on_host(SWITCH, 0, &[sleeps.into(), THIEF.into()]);
            if sleeps {
                (self.now, self.truth.asleep) = (self.now + 7000, self.truth.asleep + 7000);
                self.host
                    .push(self.now, WAKEUP, 0, THIEF, &[tid.into(), cpu]);
            }
            (self.now, self.truth.stolen) = (self.now + stolen, self.truth.stolen + stolen);
            self.host.push(self.now, SWITCH, 0, THIEF, &[1, tid.into()]);
        }
        self.on_host(EXIT, 0, &[SERVE, 0, 0, 0]);
        let injects = is_traced && random.u8(..8) == 0;
        if injects {
            self.on_host(INJECTION, 0, &[27, 1]);
        }
        self.on_host(KVM_ENTRY, 0, &[0]);
        if injects {
            self.in_guest(HANDLER, IN_INTERRUPT, &[5]);
            // What lies between two events of interrupts is taken for an interrupt's.
            self.in_guest(WAKEUP, 0, &[2, 0]);
        }
        let truth = &mut self.truth;
        (truth.ran, truth.served) = (truth.ran + ran, truth.served + served);
        (truth.exits, truth.interrupts) = (truth.exits + 1, truth.interrupts + u64::from(injects));
    }

    pub fn bytes(&self) -> Vec<u8> {
        trace(self.is_arm, std::slice::from_ref(&self.guest), &self.note)
    }
}

fn trace(is_arm: bool, rings: &[Ring], note: &Note) -> Vec<u8> {
    let (exit, injection) = match is_arm {
        true => (
            "ret esr_ec vcpu_pc",
            format("vgic_update_irq_pending", INJECTION, "irq level"),
        ),
        false => (
            "isa exit_reason guest_rip",
            format("kvm_inj_virq", INJECTION, "vector"),
        ),
    };
    let names = r#"__print_symbolic(a, { 2, "other" }), __print_symbolic(b, { 0x07b, "io" })"#;
    let exit = String::from_utf8(format("kvm_exit", KVM_EXIT, exit)).unwrap();
    let exit = exit.replace("\"event\"", names).into();
    let scheduler = vec![
        format("sched_switch", SWITCH, "prev_state next_pid"),
        format("sched_wakeup", WAKEUP, "pid target_cpu"),
        format("sched_migrate_task", MIGRATE, "pid dest_cpu"),
    ];
    let systems = [
        (
            "kvm".into(),
            vec![exit, format("kvm_entry", KVM_ENTRY, "pc"), injection],
        ),
        ("sched".into(), scheduler),
        (
            "irq".into(),
            vec![format("irq_handler_entry", HANDLER, "irq")],
        ),
    ];
    let mut file = tables(8, &systems.into(), KALLSYMS);
    file.extend((rings.len() as u32).to_le_bytes());
    file.extend(b"options  \0\x03\0");
    let link = file.len() + 4;
    file.extend([blob32(b"        pmuclock-1-sync\0"), vec![0, 0]].concat());
    append(&mut file, rings, None, 8);

    let mut markers = vec![Ring::default(); rings.len()];
    for text in note.markers() {
        let mut bytes = [&[0; 8], text.as_bytes()].concat();
        bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
        let words = bytes
            .chunks(8)
            .map(|it| u64::from_le_bytes(it.try_into().unwrap()));
        markers[0].push(2, MARKER, 0, 9, &Vec::from_iter(words));
    }
    let offset = file.len() as u64;
    file[link..][..8].copy_from_slice(&offset.to_le_bytes());
    append(&mut file, &markers, None, 8);
    file
}

/// Writes the recording of the host of `vcpus`, with `guests` as what those sent.
pub fn write(path: &Path, vcpus: &[Vcpu], guests: &[Vec<u8>]) {
    let mut note = note("mono_raw", "host", 2);
    note.origin.host_epoch = Some("e".into());
    let rings = Vec::from_iter(vcpus.iter().map(|vcpu| vcpu.host.clone()));
    fs::write(path, trace(vcpus[0].is_arm, &rings, &note)).unwrap();
    let (file, mut roster) = (
        fs::File::options().write(true).open(path).unwrap(),
        Roster::default(),
    );
    for guest in guests {
        attach(&file, Kind::Guest, Cursor::new(guest)).unwrap();
        roster.0.push(Member {
            command: "ssh vm".into(),
            lost: None,
        });
    }
    attach(&file, Kind::Roster, Cursor::new(roster.to_string())).unwrap();
}
