// SPDX-License-Identifier: GPL-2.0

//! The module loads without KVM, serves guests once KVM comes, and lets it go again.

use std::process::Command;
use testlib::{
    page::{self, Page},
    prelude::*,
    vmm::Vmm,
};

pub const TEST: Test = Test::new(run, &[Need::Kvm, Need::File("/sys/module/kvm/initstate")])
    .timeout(300)
    .disruptive();

fn run() -> Result<()> {
    let vendor = file::names("/sys/module/kvm/holders");
    let load = || process::output(Command::new("modprobe").arg("-a").args(&vendor));
    let unload = || process::output(Command::new("rmmod").args(&vendor).arg("kvm"));
    unload()?;
    let outcome = (|| {
        module::load()?;
        let _open_throughout = page::open()?;
        for _ in 0..2 {
            status::expect("host.state", "no-kvm")?;
            let page = Page::map(page::BYTES)?;
            load()?;
            status::expect("host.state", "serving")?;
            let reading = Vmm::new(&[0])?.run(0)?;
            page::expect_true(&page.slot(0), reading)?;
            unload()?;
        }
        status::expect("host.state", "no-kvm")
    })();
    load()?;
    outcome
}
