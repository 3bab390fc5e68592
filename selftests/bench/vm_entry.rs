// SPDX-License-Identifier: GPL-2.0

//! A guest that leaves again at once, with nothing changed since its last entry.
//!
//! KVM handles most exits by itself. One that goes to the VMM also unloads the vCPU, and on arm64
//! the module's hook runs only as it is loaded again.

use crate::measure::{cost, target, Table};
use testlib::{
    page::{self, Page},
    prelude::*,
    vmm::Vmm,
};

const OPTED_IN: &str = "this VM opted in";
const EXITS: u32 = 200;

fn compare(title: &str, vmm: &Vmm, entry: impl Fn() -> Result<f64>) -> Result<f64> {
    let mut table = Table::new(title);
    table.row("unloaded", entry()?);
    module::load()?;
    table.row("loaded, no VM opted in", entry()?);
    let another = page::open()?;
    table.row("another VM opted in", entry()?);
    let page = Page::map(page::BYTES)?;
    table.row(OPTED_IN, entry()?);
    let reading = vmm.run(0)?;
    page::expect_true(&page.slot(0), reading)?;
    drop((another, page));
    module::unload()?;
    Ok(table.extra(OPTED_IN))
}

pub fn run() -> Result<()> {
    let vmm = Vmm::new(&[0])?;
    compare("per KVM_RUN", &vmm, || cost(50, || vmm.enter(0)))?;
    let vmm = Vmm::exiting(&[0], EXITS - 1)?;
    let entry = || Ok(cost(1, || vmm.enter(0))? / f64::from(EXITS));
    let extra = compare("per VM entry", &vmm, entry)?;
    target("under 100 more when opted in", extra < 100.0)
}
