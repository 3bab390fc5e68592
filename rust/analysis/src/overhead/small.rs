// SPDX-License-Identifier: GPL-2.0

//! Finds, while a recording runs, the small and hot functions that it should leave out.
//!
//! This looks at each CPU alone and takes a call that sleeps for a large one. Such roughness can
//! only cost detail, since a function that is left out becomes a part of its callers.

use super::Measurement;
use anyhow::Result;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::{context_of, pid_of, ring::Page, Context};
use rustc_hash::FxHashMap;

/// A function is hot from this many calls on.
const HOT: u64 = 12;
/// Folding a function loses the cycles of those of its calls that have no traced caller. At most
/// this share of all cycles is given up in that way.
pub const GIVEN_UP: f64 = 0.005;
/// A call with many traced callees would seem to cost nothing if the tracer's cost were measured a
/// little too high. So when giving it up, this share of that cost is added back for each callee.
const DOUBT: f64 = 0.25;
/// What a call that sleeps is taken to cost, in units of the tracer's cost for a call.
const SLEEP: f64 = 50.0;
/// A fold patches the kernel, so it must save this many calls, and one in so many of all calls.
const WORTH_CALLS: u64 = 1000;
const WORTH_SHARE: u64 = 16;

#[derive(Clone, Copy, Default)]
struct Size {
    calls: u64,
    /// The sum of their totals, net of the tracer and in units of its cost for a call.
    cost: f64,
    /// The most that the net cycles of those with no traced caller can be.
    outermost: f64,
}

/// The calls that have been seen, by address.
#[derive(Default)]
pub struct Sizes(FxHashMap<u64, Size>);

impl Sizes {
    /// Moves all of `other` here.
    pub fn absorb(&mut self, other: &mut Self) {
        for (address, size) in other.0.drain() {
            let sum = self.0.entry(address).or_default();
            sum.calls += size.calls;
            sum.outermost += size.outermost;
            sum.cost += size.cost;
        }
    }

    pub fn seen(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.keys().copied()
    }

    /// The hot functions that cost less than tracing them does, as far as `may_go` allows. Gives none
    /// until a fold is worth it. `spare` is what is left of [`GIVEN_UP`], and their share is taken
    /// from it.
    pub fn small(&self, spare: &mut f64, may_go: impl Fn(u64) -> bool) -> Vec<u64> {
        let is_small = |size: &Size| size.calls >= HOT && size.cost < size.calls as f64;
        let mut small = Vec::from_iter(self.0.iter().filter(|f| is_small(f.1) && may_go(*f.0)));
        small.sort_by(|a, b| a.1.outermost.total_cmp(&b.1.outermost));
        let cycles: f64 = self.0.values().map(|size| size.outermost).sum();
        let mut left = *spare;
        small.retain(|(_, size)| {
            let share = size.outermost.max(0.0) / cycles.max(1.0);
            (share <= left).then(|| left -= share).is_some()
        });
        let calls: u64 = small.iter().map(|(_, size)| size.calls).sum();
        let all: u64 = self.0.values().map(|size| size.calls).sum();
        if calls < WORTH_CALLS.max(all / WORTH_SHARE) {
            return Vec::new();
        }
        *spare = left;
        small.into_iter().map(|(&address, _)| address).collect()
    }
}

struct Frame {
    address: u64,
    context: Context,
    outermost: bool,
    /// Its own cycles so far and those of its callees, without the tracer's.
    cycles: f64,
    /// How many calls' cost has been taken out of that, besides its own.
    callees: f64,
}

/// Follows the calls of one CPU.
pub struct Census<'a> {
    layout: &'a Layout,
    overhead: Measurement,
    frames: Vec<Frame>,
    pid: u32,
    stamp: u64,
    pub sizes: Sizes,
}

impl<'a> Census<'a> {
    pub fn new(layout: &'a Layout, overhead: Measurement) -> Self {
        Self {
            layout,
            overhead,
            frames: Vec::new(),
            pid: 0,
            stamp: 0,
            sizes: Sizes::default(),
        }
    }

    /// Says that the next page does not follow the previous one.
    pub fn skip(&mut self) {
        self.frames.clear();
    }

    pub fn add_page(&mut self, bytes: &[u8]) -> Result<()> {
        let mut page = Page::live(bytes)?;
        if page.missed.is_some() {
            self.skip();
        }
        while let Some(event) = page.next(bytes)? {
            self.add(&bytes[event], page.stamp)?;
        }
        Ok(())
    }

    fn add(&mut self, event: &[u8], stamp: u64) -> Result<()> {
        if std::mem::replace(&mut self.pid, pid_of(event)) != self.pid {
            // The previous task's open calls are asleep, and may return on another CPU.
            for frame in std::mem::take(&mut self.frames) {
                self.count(&frame, SLEEP);
            }
        }
        self.step(self.layout.decode(event)?, context_of(event), stamp);
        Ok(())
    }

    fn step(&mut self, kind: Kind, context: Context, stamp: u64) {
        let elapsed = stamp.saturating_sub(std::mem::replace(&mut self.stamp, stamp));
        if let Some(top) = self.frames.last_mut() {
            top.cycles += elapsed as f64
                - match kind {
                    Kind::Exit { .. } => self.overhead.inside,
                    _ => self.overhead.outside,
                };
        }
        match kind {
            Kind::Entry { address, depth } => {
                let interrupts = self.frames.last().is_some_and(|top| top.context < context);
                self.frames.push(Frame {
                    address,
                    context,
                    outermost: depth == 0 || interrupts,
                    cycles: 0.0,
                    callees: 0.0,
                });
            }
            Kind::Exit { address, .. } => match self.frames.pop() {
                Some(frame) if frame.address == address => {
                    self.count(&frame, frame.cycles / self.overhead.per_call());
                    if let Some(caller) = self.frames.last_mut().filter(|_| !frame.outermost) {
                        caller.cycles += frame.cycles;
                        caller.callees += frame.callees + 1.0;
                    }
                }
                _ => self.skip(),
            },
            _ => {}
        }
    }

    fn count(&mut self, frame: &Frame, cost: f64) {
        let size = self.sizes.0.entry(frame.address).or_default();
        size.calls += 1;
        if frame.outermost {
            size.outermost += frame.cycles + DOUBT * frame.callees * self.overhead.per_call();
        }
        size.cost += cost;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thirty calls of 50 cycles in an outermost one, beside a large call, with a tracer that
    /// costs 1,000 a call and is taken to cost 1,060.
    #[test]
    fn a_wrong_cost_gives_up_no_tree_of_calls() {
        let layout = Layout::of(|_, _| None).unwrap();
        let overhead = Measurement {
            inside: 500.0,
            outside: 560.0,
            ..Measurement::default()
        };
        let (mut census, mut now) = (Census::new(&layout, overhead), 0);
        let mut step = |enters: bool, address, depth, cycles: u64| {
            now += 500 + cycles;
            let kind = match enters {
                true => Kind::Entry { address, depth },
                false => Kind::Exit {
                    address,
                    depth,
                    called: 0,
                    returned: 0,
                },
            };
            census.step(kind, Context::Task, now);
        };
        for _ in 0..100 {
            step(true, 1, 0, 0);
            for _ in 0..30 {
                step(true, 2, 1, 0);
                step(false, 2, 1, 50);
            }
            step(false, 1, 0, 0);
            step(true, 3, 0, 0);
            step(false, 3, 0, 2000);
        }
        assert_eq!(census.sizes.small(&mut { GIVEN_UP }, |_| true), [2]);
    }
}
