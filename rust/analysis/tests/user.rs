// SPDX-License-Identifier: GPL-2.0

//! Regions and uprobed functions, in traces whose every cycle is written down by the test.

#[allow(dead_code)]
mod machine;

use machine::file::Ring;
use pmuclock_analysis::calls::{Method, TrapCost};
use pmuclock_analysis::summary::Summary;
use pmuclock_formats::tracedat::marks::{MarkLayout, Trap, EMPTY_FUNCTIONS, PROBES};
use pmuclock_formats::tracedat::write::{self, Compressor, Part, Spool, Table};
use pmuclock_formats::tracedat::{graph::Layout, Measurement, Note, TraceDat};
use std::{collections::BTreeMap, os::unix::fs::FileExt};

/// An event's id is its index here. Every field takes 8 bytes.
const EVENTS: [(&str, &str, &str); 6] = [
    ("ftrace", "funcgraph_entry", "func depth"),
    ("ftrace", "funcgraph_exit", "func depth calltime rettime"),
    ("ftrace", "print", "ip buf[]"),
    ("pmuclock", "region", "begins name"),
    (PROBES, "entry", "function stack"),
    (PROBES, "exit", "function stack"),
];
const KERNEL: [&str; 13] = [
    "sys_ioctl",
    "fdget",
    "sys_read",
    "irq",
    "lock_vma_under_rcu",
    "handle_mm_fault",
    "special_mapping_fault",
    "vdso_fault",
    "notify_die",
    "uprobe_pre_sstep_notifier",
    "uprobe_post_sstep_notifier",
    "uprobe_notify_resume",
    "fpregs_assert_state_consistent",
];
const CALL: Measurement = Measurement {
    inside: 700.0,
    outside: 800.0,
    error: 0.0,
    spread: 0.0,
};
/// What entering the kernel takes for a region and for a uprobe. Leaving it takes half as much.
const ENTERING: [u64; 2] = [100, 400];

/// One task on one CPU.
#[derive(Default)]
struct Script {
    ring: Ring,
    now: u64,
    depth: u64,
    /// The flags of its events, which say whether they are an interrupt's.
    flags: u8,
}

impl Script {
    fn work(&mut self, cycles: u64) -> &mut Self {
        self.now += cycles;
        self
    }

    fn event(&mut self, id: u16, fields: &[u64]) {
        // Linux 6.12 gives a uprobe's event the flags of an NMI.
        let flags = if id >= 4 { 0xff } else { self.flags };
        self.ring.push(self.now, id, flags, 7, fields);
    }

    /// A traced call that takes 50 cycles besides `body`.
    fn call(&mut self, name: &str, body: impl FnOnce(&mut Self)) -> &mut Self {
        let address = 0x1000 * (1 + KERNEL.iter().position(|it| *it == name).unwrap() as u64);
        let depth = self.depth;
        self.work(CALL.outside as u64).event(0, &[address, depth]);
        self.depth += 1;
        body(self.work(50));
        self.depth -= 1;
        self.work(CALL.inside as u64)
            .event(1, &[address, depth, 0, 0]);
        self
    }

    fn visit(&mut self, entering: u64, body: impl FnOnce(&mut Self)) -> &mut Self {
        body(self.work(entering));
        self.call("fpregs_assert_state_consistent", |_| ())
            .work(entering / 2)
    }

    /// Each region's ioctl takes an interrupt, if `interrupted`.
    fn region(&mut self, begins: bool, name: &str, interrupted: bool) -> &mut Self {
        let name = name
            .bytes()
            .rfold(0, |word, byte| (word << 8) | u64::from(byte));
        self.visit(ENTERING[0], |it| {
            it.call("sys_ioctl", |it| {
                it.call("fdget", |_| ());
                if interrupted {
                    it.flags = 8;
                    it.call("irq", |_| ()).flags = 0;
                }
                it.work(900).event(3, &[begins.into(), name]);
            });
        })
    }

    fn begin(&mut self, name: &str) -> &mut Self {
        self.region(true, name, false)
    }

    fn end(&mut self, name: &str) -> &mut Self {
        self.region(false, name, false)
    }

    fn trap(&mut self, notifier: &str, body: impl FnOnce(&mut Self)) -> &mut Self {
        self.visit(ENTERING[1], |it| {
            it.call("notify_die", |it| _ = it.call(notifier, |_| ()));
            it.call("uprobe_notify_resume", body);
        })
    }

    /// A function with an odd number begins with an instruction that is single-stepped.
    fn enter(&mut self, function: u64, stack: u64) -> &mut Self {
        self.trap("uprobe_pre_sstep_notifier", |it| {
            it.event(4, &[function, stack])
        });
        if function % 2 == 1 {
            self.trap("uprobe_post_sstep_notifier", |_| ());
        }
        self
    }

    fn leave(&mut self, function: u64, stack: u64) -> &mut Self {
        self.trap("uprobe_pre_sstep_notifier", |it| {
            it.event(5, &[function, stack + 8])
        })
    }

    fn trace(&self, note: &Note) -> TraceDat {
        let mut notes = Ring::default();
        for text in note.markers() {
            let mut bytes = format!("{:8}{text}", "").into_bytes();
            bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
            let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
            notes.push(1, 2, 0, 1, &Vec::from_iter(bytes.chunks(8).map(word)));
        }
        let mut systems = BTreeMap::<_, Vec<_>>::new();
        for (id, (system, name, fields)) in EVENTS.into_iter().enumerate() {
            let mut text = format!("name: {name}\nID: {id}\n");
            for (offset, field) in (8..).step_by(8).zip(fields.split(' ')) {
                let size = if field.ends_with(']') { 0 } else { 8 };
                text += &format!("field:char {field}; offset:{offset}; size:{size}; signed:0;\n");
            }
            systems.entry(system.into()).or_default().push(text.into());
        }
        let page = b"field: u64 timestamp; offset:0; size:8; signed:0;\n\
            field: local_t commit; offset:8; size:8; signed:1;\n\
            field: char data; offset:16; size:4080; signed:0;\n";
        let symbol = |(name, number)| format!("{number:x}000 T {name}\n");
        let symbols = String::from_iter(KERNEL.iter().zip(1u32..).map(symbol));
        let mut spool = Spool::new(tempfile::tempfile().unwrap()).unwrap();
        let mut compressor = Compressor::default();
        for (table, bytes) in [
            (Table::PageLayout, write::page_layout(page, b"#\n")),
            (Table::OtherEvents, write::systems(&systems)),
            (Table::Symbols, write::blob32(symbols.as_bytes())),
        ] {
            spool
                .add(&compressor.table(table, &bytes).unwrap())
                .unwrap();
        }
        for (number, name, ring) in [(0, "", &self.ring), (1, "pmuclock-1-sync", &notes)] {
            spool
                .add(&Part::buffer(number, name, "mono", 4096))
                .unwrap();
            for mut page in ring.pages.clone() {
                page.resize(4096, 0);
                spool
                    .add(&compressor.pages(number, 0, &page).unwrap())
                    .unwrap();
            }
        }
        let file = tempfile::tempfile().unwrap();
        let finished = spool.finish(&|bytes, at| file.write_all_at(bytes, at), 4096);
        finished.map(|()| TraceDat::read(file).unwrap()).unwrap()
    }
}

/// What the recorder's method makes of twenty empty rounds.
fn measured(round: impl Fn(&mut Script)) -> Measurement {
    let mut script = Script::default();
    (0..20).for_each(|_| round(&mut script));
    let trace = script.trace(&Note::default());
    let layout = Layout::of(|system, name| trace.format_named(system, name)).unwrap();
    let marks = MarkLayout::of(|system, name| trace.format_named(system, name).cloned()).unwrap();
    let mut cost = TrapCost::new(&layout, &marks, &trace.symbols);
    let pages = script.ring.pages.iter().map(Vec::as_slice);
    cost.add_batch(7, pages).unwrap();
    cost.measure(CALL, Some).unwrap()
}

fn note() -> Note {
    let mut note = Note {
        clock: "mono".into(),
        complete: true,
        ..Note::default()
    };
    note.lists.overhead.insert((0, 0), CALL);
    let user = &mut note.lists.user;
    user.functions = [(0, "f".into()), (1, "ns::g(int)".into())].into();
    let [emulated, stepped] = EMPTY_FUNCTIONS.map(u64::from);
    let costs = [
        measured(|it| _ = it.begin("a").end("a")),
        measured(|it| _ = it.enter(emulated, 64).leave(emulated, 64)),
        measured(|it| _ = it.enter(stepped, 64).leave(stepped, 64)),
    ];
    let keys = Trap::ALL.map(|trap| ("ns".into(), trap, 0));
    user.costs.extend(keys.into_iter().zip(costs));
    note
}

fn summary(script: &Script, note: &Note, gross: bool) -> Summary {
    let method = Method {
        gross,
        ..Method::default()
    };
    Summary::of(&script.trace(note), 0, &method, |_| ()).unwrap()
}

/// Each row's name, calls, self and total, in the order in which they were first called.
fn rows(script: &Script) -> String {
    let summary = summary(script, &note(), false);
    let rows = summary.paths.functions.iter().zip(&summary.functions);
    let rows = rows.filter(|(_, it)| it.calls > 0).map(|(function, it)| {
        let (own, total) = (it.own.net, it.total.cycles.net);
        format!("{} {} {own} {total}", function.name, it.calls)
    });
    Vec::from_iter(rows).join(", ")
}

#[test]
fn traps_are_in_no_row_and_the_kernels_calls_lie_beneath() {
    let mut script = Script::default();
    script.begin("outer").work(1000).enter(0, 96).work(200);
    script
        .enter(1, 64)
        .work(30)
        .call("sys_read", |_| ())
        .leave(1, 64);
    // The program's own ioctl begins just as a region's does.
    script
        .leave(0, 96)
        .call("sys_ioctl", |it| _ = it.call("fdget", |_| ()));
    script.region(false, "outer", true);
    assert_eq!(
        rows(&script),
        "sys_ioctl 1 50 100, fdget 1 50 50, outer 1 1000 1380, f 1 200 280, \
         ns::g(int) 1 30 80, sys_read 1 50 50, irq 1 50 50"
    );
}

#[test]
fn gross_figures_keep_the_traps() {
    let mut script = Script::default();
    let begun = script.begin("a").now;
    // From mark to mark lies the end of one ioctl and the start of the next, which make a whole one.
    script.work(1000).end("a");
    let summary = summary(&script, &note(), true);
    assert_eq!(summary.grand_total().net, 1000 + begun);
    let region = summary.functions.iter().find(|it| it.calls > 0).unwrap();
    assert_eq!(region.total.wall_ns, 1000 + begun);
}

#[test]
fn what_never_ends_is_a_part_of_what_does() {
    let mut script = Script::default();
    script
        .end("stray")
        .begin("a")
        .work(10)
        .begin("b")
        .work(20)
        .end("a")
        .end("b");
    assert_eq!(rows(&script), "a 1 30 30");

    // The inner call of `f` is left by a longjmp, so the return is the outer call's.
    let mut script = Script::default();
    script
        .enter(0, 96)
        .work(10)
        .enter(0, 64)
        .work(20)
        .leave(0, 96);
    assert_eq!(rows(&script), "f 1 30 30");
}

#[test]
fn recursion_beyond_the_kernels_limit_keeps_its_cycles() {
    let mut script = Script::default();
    (0..64).for_each(|depth| _ = script.enter(0, 9000 - 16 * depth).work(1));
    (0..2000).for_each(|_| _ = script.enter(0, 64).work(1));
    (0..64)
        .rev()
        .for_each(|depth| _ = script.leave(0, 9000 - 16 * depth));
    assert_eq!(rows(&script), "f 64 2064 2064");
}

#[test]
fn a_name_cannot_take_another_row() {
    let mut script = Script::default();
    for name in ["fdget", "f", "", "a\nb"] {
        script.begin(name).work(5).end(name);
    }
    let expected = "fdget[region] 1 5 5, f[region] 1 5 5, [region] 1 5 5, a?b 1 5 5";
    assert_eq!(rows(&script), expected);
}

#[test]
fn hooks_that_left_no_record_are_in_the_error() {
    let (mut script, mut note) = (Script::default(), note());
    script.begin("a").work(9000).end("a");
    let error = |note: &Note| summary(&script, note, false).grand_total().error.all;
    assert!(error(&note) < 100.0);
    note.lists.user.hides_calls = true;
    assert!(error(&note) >= 9000.0);
}

#[test]
fn the_fault_on_the_uprobes_page_is_in_no_row() {
    let mut script = Script::default();
    script.enter(0, 64).work(10);
    for is_vdso in [false, true] {
        script
            .call("lock_vma_under_rcu", |_| ())
            .call("handle_mm_fault", |_| ());
        script.call("handle_mm_fault", |it| {
            it.call("special_mapping_fault", |it| {
                _ = is_vdso.then(|| it.call("vdso_fault", |_| ()))
            });
        });
        // Only the first fault's way into the kernel and out again is the recording's.
        script.work(if is_vdso { 0 } else { ENTERING[1] * 3 / 2 });
    }
    let rows = rows(script.leave(0, 64));
    assert!(
        rows.contains("f 1 10 260") && rows.contains("handle_mm_fault 2 100 200"),
        "{rows}"
    );
}
