// SPDX-License-Identifier: GPL-2.0

//! With no parameter, the module lets a KVM with the mediated vPMU start guests, whether KVM is built
//! in or not. The host's clock stands still while such a guest has the PMU, and never leaps.

use testlib::nested::{Guest, Options};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest, Need::Pmu])
    .timeout(900)
    .disruptive();

fn run() -> Result<()> {
    let is_on = |name| {
        file::read(format!("/sys/module/{name}/parameters/enable_mediated_pmu"))
            .is_ok_and(|it| it == "Y")
    };
    ensure!(
        is_on("kvm_amd") || is_on("kvm_intel"),
        Skip("needs KVM's mediated vPMU")
    );
    pmu::stop_watchdog()?;
    module::load()?;
    let mut watch = Watch::new(cpu::last())?;
    let instance = Instance::on(RAW)?;
    instance.enable("kvm/kvm_entry")?;
    // KVM mediates only with its own local APIC, and may have been built without the other chips.
    let mut guest = Guest::boot(Options {
        qemu: &["-M", "kernel-irqchip=split"],
        ..Options::default()
    })?;
    guest.await_status("kvm_host.state", "synchronised")?;
    status::expect("guest_cycles", "mediated")?;
    ensure!(
        Attr::cycles().on_cpu(cpu::last()).is_err(),
        "the guest does not have the PMU"
    );
    watch.expect_counting()?;
    instance.write("tracing_on", "0")?;
    testlib::sampling::expect_within(0, &instance.stamps(cpu::last())?, watch.read()?)?;
    status::expect(&format!("counter.cpu{}.leaps", cpu::last()), "0")
}
