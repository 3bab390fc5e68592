// SPDX-License-Identifier: GPL-2.0

//! The library reads `kvm_host` with no system call, as the thread sleeps, migrates and forks. It
//! sees a new line at once, never goes back, and says when there is none.

use nix::libc;
use testlib::library::{self, Fallbacks, Mode, Reader, Reason};
use testlib::{forged::Forged, page, prelude::*};

pub const TEST: Test = Test::new(run, &[Need::SpareIvshmem]);

fn roam(forged: &Forged, reader: &Reader) -> Result<()> {
    let cpus = cpu::online();
    for &cpu in cpus.iter().cycle().take(20) {
        cpu::pin(cpu)?;
        for _ in 0..500 {
            forged.expect_exact(|| {
                let reading = reader.read_with_cpu()?;
                ensure!(reading.cpu as usize == cpu, "{reading:?} on CPU {cpu}");
                Ok(reading.value)
            })?;
        }
        wait::sleep(ms(1));
    }
    cpu::allow(&cpus)
}

fn expect_no_calls(forged: &Forged, reader: &Reader) -> Result<()> {
    let fallbacks = Fallbacks::watch()?;
    roam(forged, reader)?;
    let count = fallbacks.count()?;
    ensure!(count == 0, "{count} of 10000 reads made a system call");
    Ok(())
}

fn run() -> Result<()> {
    let mut forged = Forged::new()?;
    module::load()?;
    let reader = Reader::open(KVM_HOST)?;
    roam(&forged, &Reader::open_system_call(KVM_HOST)?)?;
    expect_no_calls(&forged, &reader)?;
    Child::fork(|| expect_no_calls(&forged, &reader))?.join()?;

    forged.slot[page::NS] += 1_000_000;
    forged.restore();
    roam(&forged, &reader).context("after a new line")?;
    expect_no_calls(&forged, &reader)?;

    Child::fork(|| {
        // SAFETY: The option takes no pointer.
        let off = Errno::result(unsafe { libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV) });
        if cfg!(target_arch = "aarch64") && off == Err(Errno::EINVAL) {
            note!("this kernel cannot take the counter away from a program");
            return Ok(());
        }
        off?;
        let deaf = Reader::open(KVM_HOST)?;
        library::expect_mode(&deaf, Mode::SystemCall(Reason::CounterOff))?;
        Ok(deaf.read().map(drop)?)
    })?
    .join()?;

    // The host's time steps back, but not behind any stamp that the kernel has taken.
    cpu::pin(cpu::first())?;
    wait::sleep(ms(200));
    let mut last = reader.read()?;
    forged.slot[page::NS] -= 100_000_000;
    forged.restore();
    for cpu in cpu::online().into_iter().rev().flat_map(|cpu| [cpu; 3]) {
        cpu::pin(cpu)?;
        let now = reader.read()?;
        ensure!(now >= last, "it went back by {} ns", last - now);
        last = now;
    }
    wait::sleep(ms(200));

    let before = reader.read()?;
    forged.set_bound(false)?;
    library::expect_mode(&reader, Mode::SystemCall(Reason::Unsynchronised))?;
    ensure!(reader.read()? > before, "it stopped at the unplug");
    forged.set_bound(true)?;
    forged.expect_followed()?;
    expect_no_calls(&forged, &reader)
}
