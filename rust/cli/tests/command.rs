// SPDX-License-Identifier: GPL-2.0

//! Runs the command on a mock machine, whose perf prints its arguments and descriptors. The selftests
//! start real guests with what `vm-args` prints.

use serde_json::{json, Value};
use std::{fs, os::unix::fs::symlink, process::Command};
use tempfile::TempDir;

const PMUCLOCK: &str = env!("CARGO_BIN_EXE_pmuclock");
const PERF: &str = r#"#!/bin/sh
[ "$*" != --version ] || { echo perf version 6.12; exit; }
printf '[%s]' "$@"
for fd in 7 8 9 19; do
    [ ! -e /proc/$$/fd/$fd ] || { read -r text </proc/$$/fd/$fd; printf ' %s=%s' $fd "$text"; }
done
exit 42
"#;
const COUNTING: &str = "format: 1\nprobes: armed\npmu_cycles.state: counting\n\
    pmu_cycles.perf_events: 3\npmu_cycles.cpu0: counting\npmu_cycles.cpu1: offline\n";

struct Machine(TempDir);

impl Machine {
    fn bare() -> Self {
        let machine = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        machine.write("mock-perf", PERF);
        machine.run("/bin/mkdir link real; /usr/bin/install mock-perf real/perf");
        symlink(PMUCLOCK, machine.0.path().join("link/perf")).unwrap();
        symlink(PMUCLOCK, machine.0.path().join("link/pmuclock")).unwrap();
        machine
    }

    fn loaded(status: &str) -> Self {
        let machine = Self::bare();
        machine.write("proc/pmuclock/status", status);
        for name in ["pmu_cycles", "pmu_cycles_raw", "kvm_host"] {
            machine.write(&format!("dev/pmuclock/{name}"), name);
        }
        machine
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Gives the exit code, standard output and standard error of a shell line.
    fn run(&self, line: &str) -> (i32, String, String) {
        let output = Command::new("/bin/sh")
            .args(["-c", &format!("exec 7<&- 8<&- 9<&-; {line}")])
            .current_dir(self.0.path())
            .env("PATH", "link:real")
            .env("PMUCLOCK_SYSROOT", self.0.path())
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap();
        (code, text(&output.stdout), text(&output.stderr))
    }

    /// Asserts that perf ran, and saw `expected`. Gives the standard error.
    fn perf_sees(&self, line: &str, expected: &str) -> String {
        let (code, out, err) = self.run(line);
        assert_eq!((code, out.as_str()), (42, expected), "{line}: {err}");
        err
    }

    fn fails(&self, line: &str, expected: &str) {
        let (code, out, err) = self.run(line);
        assert_eq!((code, out.as_str()), (1, ""), "{line}");
        assert!(err.contains(expected), "{line}: {err}");
    }

    fn vm_args(&self, options: &str) -> (i32, String, String) {
        self.run(&format!("pmuclock vm-args {options}"))
    }

    fn json(&self, prefix: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{prefix} link/pmuclock status --json")).1).unwrap()
    }
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut checks = report["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap()
}

#[test]
fn mono_raw_becomes_its_id_without_the_module() {
    Machine::bare().perf_sees("perf record -k mono_raw", "[record][-k][4]");
    Machine::bare().perf_sees("perf record -k MONO_RAW", "[record][-k][4]");
}

#[test]
fn names_become_fixed_descriptors() {
    let machine = Machine::loaded(COUNTING);
    for (line, expected) in [
        (
            "perf record -k pmu_cycles -- app -k pmu_cycles",
            "[record][-k][-77][--][app][-k][pmu_cycles] 9=pmu_cycles",
        ),
        (
            "pmuclock perf record -gkpmu_cycles_raw",
            "[record][-gk-69] 8=pmu_cycles_raw",
        ),
        (
            "perf sched record -k=pmu_cycles",
            "[sched][record][-k-77] 9=pmu_cycles",
        ),
        (
            "perf record --clockid=kvm_host",
            "[record][--clockid=-61] 7=kvm_host",
        ),
    ] {
        assert_eq!(machine.perf_sees(line, expected), "");
    }
}

#[test]
fn other_lines_pass_through_with_no_module() {
    let machine = Machine::bare();
    machine.perf_sees("pmuclock perf --help", "[--help]");
    machine.perf_sees("pmuclock perf -- '' 'a b'", "[--][][a b]");
    machine.perf_sees("perf record -k mono", "[record][-k][mono]");
    machine.perf_sees("perf report -k pmu_cycles", "[report][-k][pmu_cycles]");
    machine.perf_sees(r#"perf record "$(printf '\377')""#, "[record][\u{fffd}]");
}

#[test]
fn the_callers_descriptor_stays_with_the_workload() {
    let machine = Machine::loaded(COUNTING);
    machine.write("lock", "mine");
    let err = machine.perf_sees(
        "perf record -k pmu_cycles 9<lock",
        "[record][-k][-157] 9=mine 19=pmu_cycles",
    );
    assert!(err.contains("descriptor 9 is in use"), "{err}");
    machine.fails(
        "exec 9<lock; ulimit -n 16; perf record -k pmu_cycles",
        "ulimit",
    );
}

#[test]
fn a_descriptor_already_on_the_device_is_shared() {
    let line = "perf record -k pmu_cycles 9<dev/pmuclock/pmu_cycles";
    Machine::loaded(COUNTING).perf_sees(line, "[record][-k][-77] 9=pmu_cycles");
}

#[test]
fn a_device_that_opens_on_its_own_descriptor_survives_exec() {
    let line = "perf record -k kvm_host 3<&0 4<&0 5<&0 6<&0";
    Machine::loaded(COUNTING).perf_sees(line, "[record][-k][-61] 7=kvm_host");
}

#[test]
fn copies_and_wrappers_of_the_command_are_not_perf() {
    let machine = Machine::bare();
    machine.write("script", "#!/bin/sh\nexec pmuclock perf \"$@\"\n");
    machine.run("/usr/bin/install -D link/perf copy/perf; /usr/bin/install -D script wrap/perf");
    machine.perf_sees(
        "PATH=wrap:copy:link:real /usr/bin/timeout 9 perf list",
        "[list]",
    );
    machine.fails(
        "PATH=wrap:copy:link /usr/bin/timeout 9 perf list",
        "perf is not in PATH",
    );
}

#[test]
fn a_missing_clock_is_explained() {
    let line = "perf record -k pmu_cycles";
    let machine = Machine::bare();
    machine.fails(line, "modprobe pmuclock");
    machine.write("proc/pmuclock/status", COUNTING);
    machine.fails(line, "devtmpfs");
    machine.write(
        "proc/pmuclock/status",
        "format: 1\npmu_cycles.state: unavailable\npmu_cycles.reason: why\npmu_cycles.remedy: how",
    );
    machine.fails(line, "pmu_cycles is unavailable: why (how)");
}

#[test]
fn a_doubtful_clock_draws_a_warning() {
    let machine =
        Machine::loaded("format: 1\npmu_cycles.state: partial\nkvm_host.state: unsynchronised");
    let err = machine.perf_sees("perf record -kpmu_cycles", "[record][-k-77] 9=pmu_cycles");
    assert!(err.contains("warning: pmu_cycles is partial"), "{err}");
    let err = machine.perf_sees("perf record -kkvm_host", "[record][-k-61] 7=kvm_host");
    assert!(err.contains("warning: kvm_host is unsynchronised"), "{err}");
}

#[test]
fn status_of_a_working_machine() {
    let machine = Machine::loaded(COUNTING);
    machine.write("proc/mounts", "none /sys/kernel/tracing tracefs rw 0 0\n");
    machine.write("sys/kernel/tracing/trace_clock", "");
    let report = machine.json("");
    assert_eq!(report["version"], 1);
    assert_eq!(report["clocks"][0]["perf_events"], 3);
    assert_eq!(
        report["clocks"][0]["cpus"],
        json!({"0": "counting", "1": "offline"})
    );
    for name in [
        "module",
        "probes",
        "devices",
        "tracefs",
        "perf",
        "perf-link",
    ] {
        assert_eq!(check(&report, name)["ok"], true, "{name}");
    }
    let (code, text, _) = machine.run("pmuclock status");
    assert_eq!(code, 0);
    assert!(text.contains("CPU 1: offline"), "{text}");
}

#[test]
fn status_shows_both_sides_of_kvm() {
    for (state, mapping, ok) in [
        ("serving", "cached", true),
        ("other-clocksource", "maybe-uncached", false),
    ] {
        let machine = Machine::loaded(&format!(
            "{COUNTING}host.state: {state}\nhost.pages: 2\nhost.max_pages: 512\n\
             kvm_host.epoch: 00ab\nkvm_host.mapping: {mapping}\n"
        ));
        let report = machine.json("");
        for (name, detail) in [("guests", "2 of 512 pages"), ("host-page", "epoch is 00ab")] {
            let check = check(&report, name);
            assert_eq!((&check["ok"], check["remedy"].is_null()), (&json!(ok), ok));
            assert!(
                check["detail"].as_str().unwrap().contains(detail),
                "{check}"
            );
        }
    }
}

#[test]
fn status_gives_a_remedy_for_each_thing_missing() {
    let machine = Machine::bare();
    machine.write("proc/sys/kernel/osrelease", "5.15.0\n");
    machine.write("sys/bus/event_source/devices/software/type", "1");
    let report = machine.json("PATH=nowhere");
    assert_eq!(report["loaded"], false);
    for name in ["kernel", "pmu", "module", "tracefs", "perf", "perf-link"] {
        assert_eq!(check(&report, name)["ok"], false, "{name}");
        assert!(check(&report, name)["remedy"].is_string(), "{name}");
    }
    assert_eq!(
        check(&machine.json("PATH=real:link"), "perf-link")["ok"],
        false
    );
}

#[test]
fn status_finds_the_kernels_options() {
    let machine = Machine::bare();
    let kernel = || check(&machine.json(""), "kernel").clone();
    machine.write("proc/sys/kernel/osrelease", "7.3.0\n");
    assert_eq!(kernel()["ok"], Value::Null);
    machine.write("proc/kallsyms", "0 T register_kprobe\n");
    assert_eq!(kernel()["ok"], true);
    machine.write("boot/config-7.3.0", "CONFIG_KPROBES_ON_FTRACE=y\n");
    assert_eq!(kernel()["detail"], "7.3.0 lacks CONFIG_KPROBES");
}

#[test]
fn a_feature_that_the_kernel_lacks_is_explained() {
    let machine = Machine::loaded("format: 1\nprobes: armed\nlacks.perf: it is split\n");
    let report = machine.json("");
    let lack = check(&report, "perf-clocks");
    assert_eq!(lack["ok"], false);
    assert_eq!(lack["detail"], "perf cannot use the clocks: it is split");
    machine.fails("pmuclock perf record -k pmu_cycles", "it is split");
}

#[test]
fn status_refuses_a_format_that_it_does_not_know() {
    Machine::loaded("format: 2\n").fails("pmuclock status", "format 2");
}

#[test]
fn a_stub_in_the_place_of_perf_is_quoted() {
    let machine = Machine::loaded(COUNTING);
    machine.write(
        "real/perf",
        "#!/bin/sh\necho 'install\n  linux-tools' >&2\nexit 2\n",
    );
    let report = machine.json("");
    let detail = check(&report, "perf")["detail"].to_string();
    assert!(check(&report, "perf")["ok"] == false && detail.contains("install linux-tools"));
}

#[test]
fn vm_args_prints_the_same_without_the_module_and_warns() {
    let machine = Machine::bare();
    let (code, without, warning) = machine.vm_args("");
    assert_eq!(code, 0);
    assert!(warning.contains("modprobe pmuclock"), "{warning}");
    machine.write("proc/pmuclock/vm", "");
    assert_eq!(machine.vm_args(""), (code, without, String::new()));
}

#[test]
fn the_page_has_room_for_every_vcpu() {
    let machine = Machine::bare();
    for (vcpus, size) in [(1, 64), (1023, 64), (1024, 128), (4096, 512), (16383, 1024)] {
        let (_, text, _) = machine.vm_args(&format!("--vcpus {vcpus}"));
        assert!(text.contains(&format!(",size={size}K,")), "{vcpus}: {text}");
    }
    for vcpus in ["0", "16384", "many"] {
        let (code, text, _) = machine.vm_args(&format!("--vcpus {vcpus}"));
        assert_eq!((code, text.as_str()), (2, ""));
    }
}

#[test]
fn a_bus_is_named_in_both_forms_and_must_be_an_id() {
    let machine = Machine::bare();
    let (_, text, _) = machine.vm_args("--bus port.1");
    assert!(text.ends_with(",memdev=pmuclock,bus=port.1\n"), "{text}");
    let (_, xml, _) = machine.vm_args("--libvirt --bus pci.7");
    assert!(xml.contains(r#""pmuclock","bus":"pci.7"}'/>"#), "{xml}");
    for bus in ["''", "1", "'a b'", "a,romfile=x", r"a\'", r#"a\""#] {
        let (code, text, error) = machine.vm_args(&format!("--bus {bus}"));
        assert_eq!((code, text.as_str()), (2, ""), "{bus}");
        assert!(error.contains("the id of a bus"), "{error}");
    }
}

#[test]
fn libvirts_validator_accepts_the_xml() {
    let machine = Machine::bare();
    let is_valid = |xml: &str| {
        let start =
            "<domain type='kvm'><name>a</name><memory>524288</memory><os><type>hvm</type></os>";
        machine.write("domain.xml", &format!("{start}{xml}</domain>"));
        let (code, ..) = machine.run("PATH=/usr/bin:/bin virt-xml-validate domain.xml domain");
        assert_ne!(code, 127, "install libvirt-clients and libxml2-utils");
        code == 0
    };
    let (_, xml, _) = machine.vm_args("--libvirt");
    assert!(xml.contains("/proc/pmuclock/vm") && is_valid(&xml), "{xml}");
    assert!(!is_valid(&xml.replace("qemu:arg", "qemu:argument")));
}
