// SPDX-License-Identifier: GPL-2.0

//! The functions that ftrace can trace, and their numbers. Its filters take either, but a number is
//! much faster, because for each name the kernel searches all its symbols.

use super::{
    instance::{names, Instance},
    tables,
};
use anyhow::Result;
use std::collections::{HashMap, HashSet};

const NAMES: &str = "available_filter_functions";
const ADDRESSES: &str = "available_filter_functions_addrs";
/// The kernel keeps a long filter in a hash table of 2^12 chains. It multiplies a function's address
/// by [`HASH_FACTOR`], and the top 12 bits choose the chain.
const CHAIN_BITS: u32 = 12;
const HASH_FACTOR: u64 = 0x61c8_8646_80b5_83eb;

pub struct Index {
    numbers: HashMap<String, Vec<usize>>,
    /// Each function's address, starting with number 1. Linux gives them from 6.5; before, all are 0.
    addresses: Vec<u64>,
    /// The modules that were loaded. The numbers change when one is loaded or unloaded.
    pub modules: Vec<String>,
}

impl Index {
    pub fn read() -> Result<Self> {
        let (top, modules) = (Instance::top(), tables::modules());
        let has_addresses = top.has(ADDRESSES);
        let list = top.read(if has_addresses { ADDRESSES } else { NAMES })?;
        let (mut numbers, mut addresses) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for line in list.lines() {
            let parts = line.split_once(' ').filter(|_| has_addresses);
            let (address, rest) = parts.unwrap_or(("0", line));
            addresses.push(u64::from_str_radix(address, 16)?);
            let name = names(rest).next().unwrap_or_default();
            let namesakes = numbers.entry(name.into()).or_default();
            namesakes.push(addresses.len());
        }
        Ok(Self {
            numbers,
            addresses,
            modules,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.numbers.contains_key(name)
    }

    /// The numbers of all functions of these names.
    pub fn of<'a>(&self, functions: impl IntoIterator<Item = &'a str>) -> HashSet<usize> {
        let numbers = functions
            .into_iter()
            .filter_map(|name| self.numbers.get(name));
        numbers.flatten().copied().collect()
    }

    /// The same numbers as text for a filter, with `prefix` before each.
    pub fn list<'a>(&self, prefix: &str, functions: impl IntoIterator<Item = &'a str>) -> String {
        let numbers = self.of(functions).into_iter();
        Vec::from_iter(numbers.map(|number| format!("{prefix}{number}"))).join(" ")
    }

    /// Every function but `left_out`, in the order in which to write them to a filter.
    ///
    /// Without static calls, as on arm64, the tracer looks each call up in its filter. That has a
    /// dozen entries to a chain, in the order of writing, so the order decides what a call costs.
    /// The functions in `busy` are put at the average depth of a chain, so the one cost that is
    /// measured is exact for them. The rest are ordered by their hash, so that no part of the kernel
    /// is always deep or always shallow, and their errors cancel.
    pub fn all_but(&self, left_out: &HashSet<usize>, busy: &HashSet<usize>) -> Vec<usize> {
        let hash = |number: &usize| self.addresses[number - 1].wrapping_mul(HASH_FACTOR);
        let chain_of = |number: &usize| hash(number) >> (u64::BITS - CHAIN_BITS);
        let mut all = Vec::from_iter((1..=self.addresses.len()).filter(|n| !left_out.contains(n)));
        all.sort_by_key(hash);
        let middle = (all.len() >> CHAIN_BITS).div_ceil(2);
        let arrange = |chain: &[usize]| {
            let (busy, mut rest): (Vec<_>, Vec<_>) = chain.iter().partition(|n| busy.contains(n));
            let place = middle.min(rest.len());
            rest.splice(place..place, busy);
            rest
        };
        let chains = all.chunk_by(|a, b| chain_of(a) == chain_of(b));
        chains.flat_map(arrange).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_the_kernel_costs_the_same_to_look_up() {
        const COUNT: usize = 50_000;
        let mut random = fastrand::Rng::with_seed(1);
        let addresses = (0..COUNT).scan(0xffff_8000_8000_0000, |address, _| {
            *address += 4 * random.u64(2..200);
            Some(*address)
        });
        let index = Index {
            numbers: HashMap::new(),
            addresses: addresses.collect(),
            modules: Vec::new(),
        };
        let busy = HashSet::from([7, 20_000, COUNT]);
        let (mut lengths, mut places) = ([0; 4096], HashMap::new());
        let chain = |n: usize| (index.addresses[n - 1].wrapping_mul(HASH_FACTOR) >> 52) as usize;
        for number in index.all_but(&HashSet::from([8]), &busy) {
            assert_eq!(places.insert(number, lengths[chain(number)]), None);
            lengths[chain(number)] += 1;
        }
        assert!(places.len() == COUNT - 1 && !places.contains_key(&8));
        for number in busy {
            assert_eq!(places[&number], 6.min(lengths[chain(number)] - 1));
        }
        for start in [10, 25_000, 48_000] {
            let sum: i32 = (start..start + 1000).map(|number| places[&number]).sum();
            assert!((5500..6500).contains(&sum), "{sum} from {start}");
        }
    }
}
