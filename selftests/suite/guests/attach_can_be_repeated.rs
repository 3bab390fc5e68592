// SPDX-License-Identifier: GPL-2.0

//! `pmuclock vm attach` and `detach` finish the job from wherever an earlier attempt stopped.

use testlib::nested::{Board, Guest, Options};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::Guest]).timeout(1500).disruptive();

fn run() -> Result<()> {
    module::load()?;
    let mut guest = Guest::boot(Options {
        board: Board::Express,
        ..Options::default()
    })?;
    let refused = |guest: &mut Guest, words: &str, phrase: &str| {
        let said = format!("{:#}", guest.vm(words).err().context("it succeeded")?);
        ensure!(said.contains(phrase), "{said}");
        Ok(())
    };
    guest.vm("attach")?;
    status::expect("host.pages", "1")?;

    // A guest that is paused cannot let go.
    guest.monitor("stop")?;
    refused(&mut guest, "detach --timeout 1", "has not let go")?;
    guest.monitor("cont")?;
    for _ in 0..2 {
        guest.vm("detach --timeout 120")?;
        status::wait_for("host.pages", "0")?;
    }
    guest.await_status("kvm_host.cpu0", "no-page")?;

    refused(&mut guest, "attach --bus nowhere", "cannot plug")?;
    status::wait_for("host.pages", "0")?;
    // This is what an attempt leaves if it is killed between its two steps.
    guest.monitor("object_add memory-backend-file,id=pmuclock,mem-path=/proc/pmuclock/vm,size=64K,share=on,readonly=on")?;
    guest.plug_page()?;
    guest.await_status("kvm_host.state", "synchronised")?;
    guest.vm("attach")?;
    // QEMU closes the old file a moment after it has let go of the memory.
    status::wait_for("host.pages", "1").map(drop)
}
