// SPDX-License-Identifier: GPL-2.0

//! Checks that `kvm_host` advances and never decreases, in the kernel and in the library, whatever
//! becomes of the host's page (promise K3).

use crate::{
    clock::{nanoseconds, Device, KVM_HOST},
    cpu,
    library::Reader,
    wait,
};
use anyhow::{ensure, Result};

pub struct Steady {
    clock: Device,
    last: u64,
    library: (Reader, u64),
    /// This machine's own time, just before `last` was read.
    own: u64,
}

impl Steady {
    pub fn new() -> Result<Self> {
        let (clock, own) = (Device::open(KVM_HOST)?, nanoseconds());
        let last = clock.read()?;
        let library = (Reader::open(KVM_HOST)?, 0);
        Ok(Self {
            clock,
            last,
            library,
            own,
        })
    }

    pub fn read(&mut self) -> Result<u64> {
        /// How far the kernel may fall behind direct reads, as it loses the host's time.
        const DRIFT: u64 = 20_000_000;
        // The library goes first, so that it has to notice a change for itself.
        let (earlier, direct) = (self.library.1, self.library.0.read()?);
        let (last, own, now) = (self.last, nanoseconds(), self.clock.read()?);
        ensure!(now >= last, "it went back by {} ns", last - now);
        ensure!(
            (earlier.max(last.saturating_sub(DRIFT))..=now + DRIFT).contains(&direct),
            "the library read {direct} after {earlier}, and between the kernel's {last} and {now}"
        );
        self.library.1 = direct;
        (self.last, self.own) = (now, own);
        Ok(now)
    }

    /// Reads it on each CPU. It must have kept up with at least half speed, and not have leapt.
    pub fn expect_advancing(&mut self) -> Result<()> {
        /// A guest's own clock may stop for a moment, when its host's does not.
        const SLACK: u64 = 1_000_000_000;
        let (last, own, all) = (self.last, self.own, cpu::online());
        for &cpu in &all {
            cpu::pin(cpu)?;
            let before = self.read()?;
            wait::sleep(wait::ms(5));
            let advance = self.read()? - before;
            ensure!(advance > 2_000_000, "it advanced {advance} ns in 5 ms");
        }
        let (advance, elapsed) = (self.last - last, nanoseconds() - own);
        ensure!(
            advance < elapsed + elapsed / 50 + SLACK,
            "it leapt by {advance} ns in {elapsed}"
        );
        cpu::allow(&all)
    }
}
