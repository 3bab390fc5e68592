// SPDX-License-Identifier: GPL-2.0

//! A guest that is not ready is refused with its remedy. A workload runs in a guest with its words
//! and its status intact, beside a guest that sends nonsense. A guest that dies is reported lost.

use nix::sys::signal::{kill, Signal};
use testlib::joint::{self, items};
use testlib::{prelude::*, profile, trace::Recorder, tracefs};

pub const TEST: Test = Test::new(run, joint::NEEDS).timeout(3000).disruptive();

const QUICK: [&str; 3] = [
    "-e",
    "sched_switch",
    "--guest-options=-e sched_switch --buffer-kb 512",
];

fn run() -> Result<()> {
    module::load()?;
    let mut guest = joint::boot("1", &[])?;
    // Saving the kernel's symbols is slow under emulation.
    guest.sh("busybox mount -o bind /dev/null /proc/kallsyms")?;
    guest.call((), |()| module::unload())?;
    let (status, _, said) =
        process::capture(joint::record(&mut [&mut guest], "x.dat")?.args(QUICK))?;
    let has_remedy = said.contains("guest1 is not ready") && said.contains("modprobe pmuclock");
    ensure!(
        !status.success() && has_remedy && !file::exists("x.dat"),
        "{said}"
    );
    guest.call((), |()| module::load())?;
    guest.await_status("kvm_host.state", "synchronised")?;

    let word = "a 'b' $(c); \"d\"\n*";
    let mut record = joint::record(&mut [&mut guest], "one.dat")?;
    record
        .args(QUICK)
        .args(["--guest", "yes", "--run-in", "1", "--"]);
    record.args(["busybox", "sh", "-c", "echo -n \"$0\" >word; exit 7", word]);
    let (status, _, said) = process::capture(&mut record)?;
    ensure!(
        status.code() == Some(7) && said.contains("lacks guest2"),
        "{status}: {said}"
    );
    ensure!(guest.fetch("word")? == word.as_bytes());
    let report = joint::exits("one.dat")?;
    let warnings = report["warnings"].to_string();
    ensure!(warnings.contains("lacks guest2 (yes)"), "{warnings}");
    let causes = items(&report["guests"][0]["reasons"]).flat_map(|row| items(&row["causes"]));
    ensure!(
        causes.count() > 0 && items(&report["guests"]).count() == 1,
        "{report}"
    );
    profile::run("pmuclock export one.dat -o one.pftrace")?;

    let recorder = Recorder::start(joint::record(&mut [&mut guest], "none.dat")?.args(QUICK))?;
    drop(guest);
    kill(recorder.pid(), Signal::SIGINT)?;
    let (status, said) = recorder.wait()?;
    ensure!(
        !status.success() && said.contains("lacks guest1"),
        "{status}: {said}"
    );
    profile::refused(
        "pmuclock report --exits none.dat",
        &["lacks guest1", "connection closed"],
    )?;
    ensure!(profile::run("pmuclock export --text none.dat")?.contains("kvm:kvm_exit"));
    ensure!(tracefs::product_instances().is_empty());
    Ok(())
}
