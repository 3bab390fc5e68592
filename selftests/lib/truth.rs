// SPDX-License-Identifier: GPL-2.0

//! What perf says of an untraced program, to hold a report against.

use crate::{cpu, file, perf::Attr, programs::Program, tracefs::ROOT, undo};
use anyhow::{ensure, Context, Result};
use std::collections::{HashMap, HashSet};

/// The periods of the three samplers. Each part of a run adds its own amount to them, so that no
/// period keeps step with the program's loop. A sampler goes on counting while it takes a stack, so
/// one alone would settle on a few places in the loop; three knock each other out of step.
const PERIODS: [u64; 3] = [29_989, 41_011, 53_003];
/// The program runs in so many parts, so that the samples of each fit the ring.
const PARTS: usize = 20;
/// How often it runs while it is sampled.
const RUNS: usize = 2;

/// Whether a sample can be taken while interrupts are off. If not, samples that fall due in the
/// kernel's exit code land in user mode. User mode is then counted too, as code that ftrace misses.
const SAMPLES_ALL: bool = cfg!(target_arch = "x86_64");

/// The kernel's functions.
pub struct Kernel {
    symbols: Vec<(u64, String)>,
    traceable: HashSet<String>,
}

impl Kernel {
    pub fn read() -> Result<Self> {
        let symbol = |line: &str| {
            let mut words = line.split_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok()?;
            let name = words.nth(1).filter(|name| !name.starts_with("__pfx_"))?;
            Some((address, name.to_owned()))
        };
        let mut symbols = Vec::from_iter(file::read("/proc/kallsyms")?.lines().filter_map(symbol));
        symbols.sort_by_key(|symbol| symbol.0);
        symbols.dedup_by_key(|symbol| symbol.0);
        let list = file::read(format!("{ROOT}/available_filter_functions"))?;
        let names = list.lines().filter_map(|line| line.split(' ').next());
        let traceable = names.map(Into::into).collect();
        Ok(Self { symbols, traceable })
    }

    fn name(&self, address: u64) -> &str {
        let above = self.symbols.partition_point(|symbol| symbol.0 <= address);
        match self.symbols[..above].last().map_or("", |symbol| &symbol.1) {
            // A stack cannot be followed from the middle of a switch.
            "__switch_to_asm" | "__switch_to" | "cpu_switch_to" => "schedule",
            name => name,
        }
    }
}

pub struct Truth<'a> {
    /// perf's count of the cycles that the samples stand for.
    pub cycles: u64,
    /// Each sample's traceable functions, from the innermost.
    stacks: Vec<Vec<&'a str>>,
}

impl<'a> Truth<'a> {
    /// The caller must be pinned to a CPU.
    pub fn of(program: &Program, kernel: &'a Kernel) -> Result<Self> {
        undo::set(crate::throttle::SHARE, "0")?;
        (program.run)(program.turns / PARTS)?;
        // A counter of the whole CPU does no work at a context switch.
        let counter = match SAMPLES_ALL {
            true => Attr::cycles().kernel_only(),
            false => Attr::cycles(),
        };
        let counter = counter.on_cpu(cpu::current()?)?;
        let before = counter.count()?.context("no counter")?;
        (program.run)(program.turns)?;
        let cycles = counter.count()?.context("no counter")? - before;
        drop(counter);

        // The rings are kept to the end, or the next part would sample the kernel freeing them.
        let (mut stacks, mut rings) = (Vec::new(), Vec::new());
        for part in 0..RUNS * PARTS {
            let start = |period: &u64| {
                let sampler = match SAMPLES_ALL {
                    true => Attr::cycles(),
                    false => Attr::cpu_clock(),
                };
                let sampler = sampler
                    .period(period + 137 * part as u64)
                    .stacks()
                    .disabled();
                let sampler = sampler.on_cpu(cpu::current()?)?;
                Ok((sampler.ring()?, sampler))
            };
            let samplers = PERIODS.iter().map(start).collect::<Result<Vec<_>>>()?;
            let set_enabled = |on| samplers.iter().try_for_each(|it| it.1.set_enabled(on));
            set_enabled(true)?;
            (program.run)(program.turns / PARTS)?;
            set_enabled(false)?;
            rings.extend(samplers.into_iter().map(|(ring, _)| ring));
        }
        for ring in &mut rings {
            // A sample in user mode has no stack.
            let mut sampled = ring.stacks()?;
            sampled.retain(|stack| !(SAMPLES_ALL && stack.is_empty()));
            for stack in sampled {
                // All but the first are return addresses, which may lie just past their function.
                let names = stack.iter().enumerate();
                let names = names.map(|(depth, at)| kernel.name(at - depth.min(1) as u64));
                let traceable = names.filter(|&name| kernel.traceable.contains(name));
                stacks.push(traceable.collect());
            }
        }
        ensure!(stacks.len() > 500, "only {} samples", stacks.len());
        Ok(Self { cycles, stacks })
    }

    /// The cycles less those of the entry code, which has no traceable function on its stack, and
    /// three standard errors of that estimate.
    pub fn visible(&self) -> (f64, f64) {
        let all = self.stacks.len() as f64;
        let share = self.stacks.iter().filter(|stack| !stack.is_empty()).count() as f64 / all;
        let error = 3.0 * (share * (1.0 - share) / all).sqrt();
        (share * self.cycles as f64, error * self.cycles as f64)
    }

    /// The functions by their share of the samples, once those in `folded` are part of their callers.
    pub fn ranking(&self, folded: &HashSet<&str>) -> Vec<(&'a str, f64)> {
        let mut shares = HashMap::new();
        for stack in &self.stacks {
            if let Some(&name) = stack.iter().find(|&name| !folded.contains(name)) {
                *shares.entry(name).or_default() += 1.0 / self.stacks.len() as f64;
            }
        }
        let mut ranking = Vec::from_iter(shares);
        ranking.sort_by(|a: &(_, f64), b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        ranking
    }
}
