// SPDX-License-Identifier: GPL-2.0

//! On big.LITTLE a thread reads directly on either kind of core, and leaves its right to read to no
//! other task, even if it has an event for only one kind.

use testlib::library::{self, Fallbacks};
use testlib::prelude::*;

pub const TEST: Test = Test::new(run, &[Need::TwoKindsOfCore]).disruptive();

/// Whether the hardware lets this task read counters.
fn may_read() -> bool {
    #[cfg(target_arch = "aarch64")]
    {
        let access: u64;
        // SAFETY: Any program may read this register.
        unsafe { std::arch::asm!("mrs {}, pmuserenr_el0", out(reg) access) };
        access != 0
    }
    #[cfg(not(target_arch = "aarch64"))]
    false
}

/// Gets the right on `cpu` as an older library did, and then lets a task with no event run there.
fn hand_over(cpu: usize) -> Result<()> {
    cpu::pin(cpu)?;
    let _event = Attr::cycles().readable().on_thread()?;
    // On the event's own kind of core it comes at once, and on the other with our counter's overflow.
    let start = std::time::Instant::now();
    while !may_read() {
        ensure!(start.elapsed() < ms(20_000), "perf never gave the right");
    }
    Child::fork(|| {
        ensure!(
            !may_read(),
            "the next task on CPU {cpu} may read the counters"
        );
        Ok(())
    })?
    .join()
}

fn run() -> Result<()> {
    ensure!(
        cfg!(target_arch = "aarch64"),
        Skip("x86 has one event for all its cores")
    );
    module::load()?;
    let (reader, kernel) = (library::direct(CYCLES)?, Device::open(CYCLES)?);
    let mut fallbacks = Fallbacks::watch()?;
    for cpu in cpu::online() {
        cpu::pin(cpu)?;
        library::expect_agreement(&reader, &kernel, 1)?;
        fallbacks.reset()?;
        library::expect_agreement(&reader, &kernel, 1000)?;
        fallbacks
            .expect_none()
            .with_context(|| format!("on CPU {cpu}"))?;
    }
    // A child has the page, but not its parent's events.
    let each = |cpu| Child::fork(|| hand_over(cpu))?.join();
    cpu::online().into_iter().try_for_each(each)
}
