// SPDX-License-Identifier: GPL-2.0

//! The report and the export of a host and its guests, against a model that knows the truth.

#[allow(dead_code)]
#[path = "../../../analysis/tests/machine/mod.rs"]
mod machine;
mod model;

use fastrand::Rng;
use model::{Vcpu, CALLS};
use serde_json::{json, Value};
use std::{env, process::Command};
use tempfile::TempDir;

struct Recording {
    folder: TempDir,
    vcpus: [Vcpu; 2],
}

impl Recording {
    fn new(is_arm: bool, seed: u64) -> Self {
        Self::of(is_arm, false, seed)
    }

    fn of(is_arm: bool, is_disturbed: bool, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let vcpus = [1, 2].map(|number| Vcpu::run(is_arm, is_disturbed, number, &mut random));
        let this = Self {
            folder: tempfile::tempdir().unwrap(),
            vcpus,
        };
        this.write(this.vcpus[0].bytes());
        this
    }

    /// `first` is what the first guest sends.
    fn write(&self, first: Vec<u8>) {
        let path = self.folder.path().join("trace.dat");
        model::write(&path, &self.vcpus, &[first, self.vcpus[1].bytes()]);
    }

    /// Gives the standard output, or after a failure the standard error.
    fn run(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
        let output = command
            .args(line.split(' '))
            .current_dir(&self.folder)
            .output()
            .unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        match output.status.success() {
            true => Ok(text(output.stdout)),
            false => Err(text(output.stderr)),
        }
    }

    fn json(&self, options: &str) -> Value {
        serde_json::from_str(&self.run(&format!("report --json {options}")).unwrap()).unwrap()
    }
}

fn pick<const N: usize>(object: &Value, keys: [&str; N]) -> Value {
    json!(keys.map(|key| &object[key])[..])
}

#[test]
fn every_figure_is_the_models() {
    for (is_arm, seed) in [(false, 1), (false, 2), (true, 3), (true, 4)] {
        let recording = Recording::new(is_arm, seed);
        let (report, folded) = (
            recording.json("--exits"),
            recording.run("report --folded").unwrap(),
        );
        assert_eq!(report["warnings"], json!([]));
        for (number, vcpu) in (1..).zip(&recording.vcpus) {
            let (guest, truth) = (&report["guests"][number - 1], vcpu.truth);
            let exit_ns = truth.served + truth.asleep;
            assert_eq!(
                guest["vcpus"],
                json!([{"cpu": 0, "host_thread": 100 * number}])
            );
            let reason = &guest["reasons"][0];
            assert_eq!(
                pick(
                    reason,
                    ["reason", "count", "total_ns", "asleep_ns", "wait_ns"]
                ),
                json!(["io", truth.exits, exit_ns, truth.asleep, truth.stolen])
            );
            assert_eq!(
                pick(
                    &reason["causes"][0],
                    ["task", "function", "within", "count"]
                ),
                json!(["init", "poke", "work", truth.exits])
            );
            assert_eq!(reason["servers"][0]["function"], "serve");
            assert_eq!(
                pick(&guest["waits"][0], ["host_task", "total_ns"]),
                json!(["thief", truth.stolen])
            );

            let calls = recording.json(&format!("--guest {number}"));
            let keys = [
                "calls",
                "total_ns",
                "total_exits",
                "total_exit_ns",
                "total_wait_ns",
            ];
            assert_eq!(
                pick(&calls["functions"][0], keys),
                json!([CALLS, truth.ran, truth.exits, exit_ns, truth.stolen])
            );
            let work = format!("guest{number}:vm;init;work");
            for line in [
                format!("{work} {}\n", truth.ran),
                format!("{work};poke;[exit: io];[waiting: thief] {}\n", truth.stolen),
                format!("{work};poke;[exit: io];serve "),
            ] {
                assert!(folded.contains(&line), "{line}{folded}");
            }
        }
    }
}

#[test]
fn a_call_has_the_waits_of_its_tracer_but_not_of_its_interrupts() {
    let recording = Recording::of(false, true, 1);
    let stolen = recording.vcpus[0].truth.stolen;
    let calls = recording.json("--guest 1");
    assert_eq!(calls["functions"][0]["total_wait_ns"], stolen);
    let folded = recording.run("report --folded").unwrap();
    let line = format!("guest1:vm;init;work;poke;[exit: io];[waiting: thief] {stolen}\n");
    assert!(folded.contains(&line), "{line}{folded}");
}

#[test]
fn each_form_has_every_guest_or_asks_for_one() {
    let recording = Recording::new(false, 1);
    for options in [
        "report",
        "report --exits",
        "report --exits --csv",
        "report --flamegraph -",
    ] {
        let text = recording.run(options).unwrap();
        assert!(
            text.contains("guest1:vm") && text.contains("guest2:vm"),
            "{text}"
        );
    }
    assert!(!recording
        .run("report --guest 2")
        .unwrap()
        .contains("guest1"));
    let slowest = recording.run("report --guest 1 --slowest work --counter wait_ns");
    assert!(slowest.unwrap().contains("wait_ns"));
    assert!(recording.run("report --guest 1 --diff trace.dat").is_ok());
    assert!(recording
        .run("report --csv")
        .unwrap_err()
        .contains("--guest N"));
    assert!(recording
        .run("report --guest 3")
        .unwrap_err()
        .contains("no such guest"));
    let gross = &recording.json("--exits --gross")["guests"][0]["exit_ns"];
    let truth = recording.vcpus[0].truth;
    assert!(gross.as_u64().unwrap() >= truth.served + truth.asleep + truth.exits * 3 * model::COST);
}

#[test]
fn what_the_host_lost_is_charged_to_no_call() {
    let mut recording = Recording::new(false, 1);
    let whole = recording.json("--guest 1")["functions"][0].clone();
    recording.vcpus[0].host.lose(6, 100);
    recording.write(recording.vcpus[0].bytes());
    let report = recording.json("--guest 1");
    let row = &report["functions"][0];
    assert!(report["warnings"]
        .to_string()
        .contains("on the host, events were lost"));
    assert!(
        (CALLS - 40..CALLS).contains(&row["calls"].as_u64().unwrap()),
        "{row}"
    );
    assert!(row["max_ns"].as_u64() <= whole["max_ns"].as_u64() && report["whole"] == false);
}

#[test]
fn whatever_a_guest_sends_costs_only_its_part() {
    let recording = Recording::new(true, 5);
    let second = recording.json("--exits")["guests"][1].clone();
    let forged = |change: fn(&mut Vcpu)| {
        let mut vcpu = recording.vcpus[0].clone();
        change(&mut vcpu);
        vcpu.bytes()
    };
    let mut files = vec![
        b"nonsense".to_vec(),
        forged(|vcpu| vcpu.note.origin.kvm_host_epoch = None),
        forged(|vcpu| vcpu.note.origin.boot_id = "host".into()),
        forged(|vcpu| vcpu.note.clock = "pmu_cycles".into()),
        forged(|vcpu| vcpu.note.lists.joint.knocks.clear()),
    ];
    let refused = files.len();
    let mut random = Rng::with_seed(1);
    files.extend((0..12).map(|_| {
        let mut bytes = recording.vcpus[0].bytes();
        for _ in 0..random.u32(1..40) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        bytes
    }));
    for (index, bytes) in files.into_iter().enumerate() {
        recording.write(bytes);
        let report = recording.json("--exits");
        assert_eq!(report["guests"].as_array().unwrap().last(), Some(&second));
        assert!(index >= refused || report["warnings"].to_string().contains("lacks guest1"));
        let text = recording.run("export --text trace.dat").unwrap();
        assert!(text.contains("guest2:vm") && recording.run("report").is_ok());
    }
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn exits_lie_in_calls_and_interrupts_have_arrows() {
    for is_arm in [false, true] {
        let recording = Recording::new(is_arm, 1);
        recording.run("export trace.dat -o trace.pftrace").unwrap();
        let mut node = Command::new("node");
        node.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../analysis/tests/trace-processor.js"
        ));
        node.arg(env::var_os("PMUCLOCK_TRACE_PROCESSOR").expect("run `make test ONLY=cargo`"));
        node.arg(recording.folder.path().join("trace.pftrace")).args([
            "select count(*) from stats where value > 0 and severity != 'info'",
            "select count(*) from slice e join slice c on e.parent_id = c.id
             where e.category = 'exit' and c.name = 'work'",
            "select sum(w.dur) from slice w join track t on w.track_id = t.id
             where w.name = 'thief' and t.name = 'vCPU 0 on host thread 200'",
            "select count(*) from flow join slice a on slice_out = a.id join slice b on slice_in = b.id
             where a.name glob 'kvm:*' and b.name = 'irq:irq_handler_entry' and b.ts - a.ts = 40",
        ]);
        let output = String::from_utf8(node.output().unwrap().stdout).unwrap();
        let [a, b] = recording.vcpus.map(|vcpu| vcpu.truth);
        let truth = [0, a.exits + b.exits, b.stolen, a.interrupts + b.interrupts];
        assert_eq!(
            Vec::from_iter(output.split_whitespace()),
            truth.map(|it| it.to_string())
        );
    }
}

#[test]
fn a_wrong_command_line_is_refused_before_any_guest_is_reached() {
    let recording = Recording::new(false, 1);
    for (options, phrase) in [
        ("--guest 'ssh", "unclosed quote"),
        ("--guest=", "needs a command"),
        ("--guest a --run-in 2 -- true", "there are 1"),
        ("--guest a --guest-options --bogus", "--guest-options takes"),
        (
            "--guest a --guest b --guest c --guest-options=-ga --guest-options=-gb",
            "once for each",
        ),
        ("--guest a --clock pmu_cycles", "cannot be used with"),
        ("--run-in 1 -- true", "--guest"),
    ] {
        let said = recording.run(&format!("record {options}")).unwrap_err();
        assert!(said.contains(phrase), "{options}: {said}");
    }
}
