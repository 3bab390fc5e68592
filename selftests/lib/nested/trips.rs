// SPDX-License-Identifier: GPL-2.0

//! Round trips: the host takes a stamp, then the guest, then the host again.
//!
//! Both sides spin on shared memory, so each needs a CPU to itself.

use super::{
    agent,
    mailbox::Word,
    stamper::{Stamper, Way},
    Guest,
};
use crate::{clock::KVM_HOST, cpu, note};
use anyhow::{ensure, Result};
use std::fmt;

#[derive(Clone, Copy)]
pub struct Trips {
    pub count: u64,
    pub way: Way,
    /// The guest's clock. The host's is `mono_raw`.
    pub clock: &'static str,
    pub vcpu: usize,
    /// The host's CPU that runs it.
    pub on: usize,
}

impl Trips {
    pub fn new(count: u64, way: Way) -> Self {
        Self {
            count,
            way,
            clock: KVM_HOST,
            vcpu: 0,
            on: cpu::last(),
        }
    }

    pub fn run(self, guest: &mut Guest) -> Result<Outcome> {
        let all = cpu::online();
        let others = Vec::from_iter(all.iter().copied().filter(|&cpu| cpu != self.on));
        guest.pin(self.vcpu, &[self.on])?;
        guest.mailbox.set(Word::Ping, 0);
        guest.mailbox.set(Word::Pong, u64::MAX);
        cpu::pin(others[0])?;
        let mut host = Stamper::new(self.way, "mono_raw")?;
        let request = (self.count, self.way, self.clock.to_owned(), self.vcpu);
        guest.begin(request, answer)?;
        while guest.mailbox.get(Word::Pong) != 0 && guest.mailbox.get(Word::Answered) == 0 {
            guest.expect_alive()?;
            crate::wait::sleep(crate::wait::ms(10));
        }
        let mailbox = &guest.mailbox;
        let busy = || {
            ensure!(mailbox.get(Word::Answered) == 0, "the guest gave up");
            Ok(())
        };
        let asked = (1..=self.count).try_for_each(|trip| {
            host.stamp()?;
            mailbox.set(Word::Ping, trip);
            mailbox.spin_until(Word::Pong, trip, busy)?;
            host.stamp()?;
            if trip % (Stamper::CAPACITY / 2) == 0 {
                host.gather()?;
            }
            anyhow::Ok(())
        });
        // If the guest gave up, report its error, which says why.
        if asked.is_err() && guest.mailbox.get(Word::Answered) != 0 {
            guest.finish::<Vec<u64>>()?;
        }
        asked?;
        let outcome = Outcome::of(host.gather()?, &guest.finish::<Vec<u64>>()?, self.count);
        cpu::allow(&all)?;
        guest.pin(self.vcpu, &all)?;
        outcome
    }

    /// Expects every guest stamp to lie between the host's on either side of it.
    pub fn expect_inside(self, guest: &mut Guest, when: &str) -> Result<Outcome> {
        let outcome = self.run(guest)?;
        note!("{when}, {:?}: {outcome}", self.way);
        ensure!(outcome.outside == 0, "guest stamps lie outside the host's");
        Ok(outcome)
    }
}

/// The guest's side.
fn answer((count, way, clock, vcpu): (u64, Way, String, usize)) -> Result<Vec<u64>> {
    cpu::pin(vcpu)?;
    let (mailbox, mut stamper) = (agent::mailbox(), Stamper::new(way, &clock)?);
    mailbox.set(Word::Pong, 0);
    for trip in 1..=count {
        mailbox.spin_until(Word::Ping, trip, || Ok(()))?;
        stamper.stamp()?;
        mailbox.set(Word::Pong, trip);
        if trip % Stamper::CAPACITY == 0 {
            stamper.gather()?;
        }
    }
    Ok(stamper.gather()?.to_vec())
}

/// In nanoseconds.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub count: u64,
    pub outside: u64,
    /// The least by which a guest stamp followed the host's first.
    pub after_first: i64,
    /// The least by which one preceded the host's second.
    pub before_second: i64,
}

impl Outcome {
    fn of(host: &[u64], guest: &[u64], count: u64) -> Result<Self> {
        let (hosts, guests) = (host.len() as u64, guest.len() as u64);
        ensure!(
            (hosts, guests) == (2 * count, count),
            "{count} trips left {hosts} host stamps and {guests} guest stamps"
        );
        ensure!(guest.is_sorted(), "the guest's clock decreased");
        let mut outcome = Self {
            count,
            outside: 0,
            after_first: i64::MAX,
            before_second: i64::MAX,
        };
        for (host, &guest) in host.chunks(2).zip(guest) {
            let [after, before] = [guest.wrapping_sub(host[0]), host[1].wrapping_sub(guest)];
            outcome.outside += u64::from(!(host[0]..=host[1]).contains(&guest));
            outcome.after_first = outcome.after_first.min(after as i64);
            outcome.before_second = outcome.before_second.min(before as i64);
        }
        Ok(outcome)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} of {} outside; least margins {} and {} ns",
            self.outside, self.count, self.after_first, self.before_second
        )
    }
}
