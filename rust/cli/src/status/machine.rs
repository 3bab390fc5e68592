// SPDX-License-Identifier: GPL-2.0

//! Checks of what the clocks need from the machine. None needs root or the module.

use super::report::Check;
use pmuclock_core::clocks::ClockId;
use pmuclock_record::{device, module::Status, perf::locate, sysroot};
use std::{fs, process::Command};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

enum Verdict {
    Good(String),
    /// What is wrong, and its remedy.
    Bad(String, &'static str),
    Unknown(String),
}
use Verdict::{Bad, Good, Unknown};

pub fn checks(status: Option<&Status>) -> Vec<Check> {
    let mut verdicts = match status {
        // A loaded module has answered for the kernel and the PMU.
        Some(status) => vec![
            ("module", Good("loaded".into())),
            ("probes", probes(status)),
            ("devices", devices(status)),
        ],
        None => vec![
            ("kernel", kernel()),
            ("pmu", pmu()),
            ("module", not_loaded()),
        ],
    };
    verdicts.extend(status.into_iter().flat_map(lacks));
    verdicts.extend(status.and_then(host_page).map(|it| ("host-page", it)));
    verdicts.extend(status.and_then(trapped).map(|it| ("guest-reads", it)));
    verdicts.extend(status.and_then(guests).map(|verdict| ("guests", verdict)));
    verdicts.extend([
        ("tracefs", tracefs()),
        ("perf", perf()),
        ("perf-link", link()),
    ]);
    verdicts.extend(recording().map(|verdict| ("record", verdict)));
    let check = |(name, verdict)| {
        let (ok, detail, remedy) = match verdict {
            Good(detail) => (Some(true), detail, None),
            Bad(detail, remedy) => (Some(false), detail, Some(remedy)),
            Unknown(detail) => (None, detail, None),
        };
        Check {
            name,
            ok,
            detail,
            remedy,
        }
    };
    verdicts.into_iter().map(check).collect()
}

fn not_loaded() -> Verdict {
    let remedy = "as root, `modprobe pmuclock`, or `insmod pmuclock.ko` where you built it";
    Bad("not loaded".into(), remedy)
}

fn kernel() -> Verdict {
    const REMEDY: &str =
        "boot Linux 6.1 or later with CONFIG_KPROBES, as distributions' kernels have";
    let Ok(release) = sysroot::read("/proc/sys/kernel/osrelease") else {
        return Unknown("/proc is not mounted".into());
    };
    if version(&release).is_some_and(|version| version < OLDEST_KERNEL) {
        return Bad(format!("{release} is too old"), REMEDY);
    }
    match configured(&release, "CONFIG_KPROBES").or_else(|| has_symbol(" register_kprobe")) {
        Some(true) => Good(format!("{release}, with kprobes")),
        Some(false) => Bad(format!("{release} lacks CONFIG_KPROBES"), REMEDY),
        None => Unknown(format!(
            "{release} does not show whether it has CONFIG_KPROBES"
        )),
    }
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn configured(release: &str, option: &str) -> Option<bool> {
    let places = [
        format!("/boot/config-{release}"),
        format!("/lib/modules/{release}/config"),
        format!("/lib/modules/{release}/build/.config"),
    ];
    let config = places.iter().find_map(|path| sysroot::read(path).ok())?;
    let enabled = format!("{option}=y");
    Some(config.lines().any(|line| line == enabled))
}

fn has_symbol(symbol: &str) -> Option<bool> {
    let symbols = sysroot::read("/proc/kallsyms").ok()?;
    Some(symbols.lines().any(|line| line.ends_with(symbol)))
}

/// A CPU's PMU is called `cpu`, or lists the CPUs that it serves.
fn pmu() -> Verdict {
    let Ok(sources) = fs::read_dir(sysroot::path("/sys/bus/event_source/devices")) else {
        return Unknown("sysfs lists no perf event sources".into());
    };
    let mut names: Vec<String> = sources
        .flatten()
        .filter(|source| source.file_name() == "cpu" || source.path().join("cpus").exists())
        .map(|source| source.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    if names.is_empty() {
        let remedy = "in a VM, enable it, e.g. QEMU -cpu host,pmu=on";
        return Bad("no PMU, so no cycle clock".into(), remedy);
    }
    Good(names.join(", "))
}

fn probes(status: &Status) -> Verdict {
    if let (Some("armed"), Some(why)) = (status.get("probes"), status.get("probes.untried")) {
        return Unknown(format!("armed, but ftrace's were not tried: {why}"));
    }
    match (status.get("probes"), status.get("probes.missed")) {
        (Some("armed"), None | Some("0")) => Good("armed".into()),
        (Some("armed"), Some(missed)) => Good(format!("armed; {missed} calls missed since load")),
        (Some("disarmed"), _) => Bad(
            "kprobes are disarmed, so ftrace and perf cannot select the clocks".into(),
            "echo 1 > /sys/kernel/debug/kprobes/enabled",
        ),
        (other, _) => Unknown(other.unwrap_or("not reported").into()),
    }
}

/// The features that this kernel does not allow, and what becomes of their users.
fn lacks(status: &Status) -> impl Iterator<Item = (&'static str, Verdict)> + '_ {
    let lack = |name, feature, effect| {
        let why = status.get(&format!("lacks.{feature}"))?;
        let remedy = match feature {
            "direct_reads" => "none is needed, unless a read is too slow: the values are the same",
            _ => "boot another build of the kernel, and please report this one",
        };
        Some((name, Bad(format!("{effect}: {why}"), remedy)))
    };
    let names = "trace_clock takes the clocks' names but shows others";
    let reads = "the library reads cycles with a system call";
    let all = [
        lack("ftrace-clocks", "ftrace", "ftrace cannot select the clocks"),
        lack("ftrace-names", "ftrace_names", names),
        lack("perf-clocks", "perf", "perf cannot use the clocks"),
        lack("direct-reads", "direct_reads", reads),
    ];
    all.into_iter().flatten()
}

/// Says so if `pmuclock record` must borrow the top-level buffer here. Only a user who may read
/// tracefs can find that out.
fn recording() -> Option<Verdict> {
    let options = sysroot::path("/sys/kernel/tracing/options");
    (options.join("markers").exists() && !options.join("copy_trace_marker").exists()).then(|| {
        let detail = "borrows ftrace's top-level buffer, because this kernel gives an instance no \
                      markers (before 6.17) and no function_graph (before 6.10)";
        Good(detail.into())
    })
}

/// Asks for access rather than opening, which would count as a user of the clock.
fn devices(status: &Status) -> Verdict {
    let mut offered = ClockId::ALL.to_vec();
    offered.retain(|&clock| status.state(clock) != "unavailable");
    for path in offered.iter().map(|&clock| device::path(clock)) {
        if let Err(error) = sysroot::readable(&path) {
            return Bad(format!("{path}: {error}"), device::open_remedy(&error));
        }
    }
    if offered.is_empty() {
        return Unknown("no clock is offered".into());
    }
    Good("readable".into())
}

fn trapped(status: &Status) -> Option<Verdict> {
    let why = status
        .get("kvm_host.trapped")
        .or(status.get("host.trapped"))?;
    Some(Bad(
        why.into(),
        "none: the stamps are right, but a guest should trace less",
    ))
}

/// This machine as a guest, if a host shares its page with it.
fn host_page(status: &Status) -> Option<Verdict> {
    let epoch = status.of(ClockId::KvmHost, "epoch").unwrap_or("none yet");
    Some(match status.of(ClockId::KvmHost, "mapping")? {
        "cached" => Good(format!("mapped; the clock's epoch is {epoch}")),
        other => Bad(
            format!("the mapping is {other}, so reads may be slow; the clock's epoch is {epoch}"),
            "an earlier release of the module is loaded: load this one",
        ),
    })
}

/// This machine as a host.
fn guests(status: &Status) -> Option<Verdict> {
    let get = |key| status.get(key).unwrap_or("?");
    let pages = format!(
        "{} of {} pages open",
        get("host.pages"),
        get("host.max_pages")
    );
    Some(match status.get("host.state")? {
        "idle" => Good("no VM has opted in (see `pmuclock vm-args`)".into()),
        "serving" => Good(format!("{pages}; their epoch is {}", get("host.epoch"))),
        "no-kvm" => Bad(
            format!("{pages}, but KVM is not loaded"),
            "load kvm_intel or kvm_amd, and run the VM with -accel kvm",
        ),
        "other-clocksource" => Bad(
            format!("{pages}, but the clocksource is not the CPU's counter, so they give no time"),
            "select tsc or arch_sys_counter in /sys/devices/system/clocksource/clocksource0",
        ),
        other => Unknown(format!("{pages}: {other}")),
    })
}

fn tracefs() -> Verdict {
    let mounts = sysroot::read("/proc/mounts").unwrap_or_default();
    let mount = mounts.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let path = fields.next()?;
        (fields.next()? == "tracefs").then_some(path)
    });
    let Some(path) = mount else {
        return Bad(
            "not mounted".into(),
            "mount -t tracefs tracefs /sys/kernel/tracing",
        );
    };
    match sysroot::readable(&format!("{path}/trace_clock")) {
        Ok(()) => Good(path.into()),
        Err(error) => Bad(format!("{path}: {error}"), "run as root to use ftrace"),
    }
}

fn perf() -> Verdict {
    let Some(path) = locate::real_perf() else {
        let remedy = "install it (on Debian, the package linux-perf)";
        return Bad("not in PATH".into(), remedy);
    };
    let name = path.display();
    match Command::new(&path).arg("--version").output() {
        Ok(output) if output.status.success() && output.stdout.starts_with(b"perf version") => {
            Good(name.to_string())
        }
        Ok(output) => {
            let said = [output.stderr, output.stdout].join(&b' ');
            let said = String::from_utf8_lossy(&said).replace(char::is_control, " ");
            let said = Vec::from_iter(said.split_whitespace()).join(" ");
            let detail = format!("{name} does not run perf, and says: {said}");
            Bad(detail, "install the perf that it asks for")
        }
        Err(error) => Bad(format!("{name}: {error}"), "install perf again"),
    }
}

fn link() -> Verdict {
    if locate::link_comes_first() {
        return Good("`perf record -k` takes the clocks' names".into());
    }
    Bad(
        "plain `perf` does not know the clocks' names".into(),
        "use `pmuclock perf`, or link pmuclock as `perf` early in PATH, as `make install` does",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert_eq!(version("7.3.8+deb13-amd64"), Some((7, 3)));
        assert!(version("6.10-rc1").unwrap() > OLDEST_KERNEL);
        assert_eq!(version("custom"), None);
    }
}
