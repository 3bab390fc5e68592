// SPDX-License-Identifier: GPL-2.0

//! Stops tracing the small, hot functions, so that their cycles become their callers'.

use super::{
    instance::{names, Instance},
    tables,
};
use anyhow::Result;
use pmuclock_analysis::{
    calls::is_landmark,
    overhead::{Census, Sizes, FUNCTIONS},
    tracedat::Symbols,
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        atomic::{AtomicIsize, Ordering::Relaxed},
        Mutex,
    },
};

const UNTRACED: &str = "set_ftrace_notrace";
/// How many pages of events one decision rests on at most.
const SAMPLE_PAGES: isize = 512;

/// Where the threads that copy the events leave what they have seen of the calls.
#[derive(Default)]
pub struct Sample {
    sizes: Mutex<Sizes>,
    /// How many more pages are wanted.
    wanted: AtomicIsize,
}

impl Sample {
    pub fn add(&self, census: &mut Census, pages: std::slice::Chunks<u8>) -> Result<()> {
        if self.wanted.load(Relaxed) <= 0 {
            census.skip();
            return Ok(());
        }
        let count = pages.len() as isize;
        pages
            .into_iter()
            .try_for_each(|page| census.add_page(page))?;
        super::lock(&self.sizes).absorb(&mut census.sizes);
        self.wanted.fetch_sub(count, Relaxed);
        Ok(())
    }
}

/// Takes functions out by number, since the kernel searches all its symbols for each name.
struct Index {
    numbers: HashMap<String, Vec<usize>>,
    /// A module that comes or goes moves the numbers.
    modules: Vec<String>,
}

impl Index {
    fn read() -> Result<Self> {
        let (modules, mut numbers) = (tables::modules(), HashMap::<_, Vec<_>>::new());
        let list = Instance::top().read("available_filter_functions")?;
        for (number, name) in (1..).zip(names(&list)) {
            numbers.entry(name.to_owned()).or_default().push(number);
        }
        Ok(Self { numbers, modules })
    }
}

pub struct Folder<'a> {
    events: &'a Instance,
    symbols: &'a Symbols,
    /// The functions that the user asked for.
    named: BTreeSet<String>,
    index: Index,
}

impl<'a> Folder<'a> {
    pub fn new(
        events: &'a Instance,
        symbols: &'a Symbols,
        named: BTreeSet<String>,
    ) -> Result<Self> {
        Ok(Self {
            events,
            symbols,
            named,
            index: Index::read()?,
        })
    }

    pub fn leave_out<'b>(&mut self, functions: impl IntoIterator<Item = &'b str>) -> Result<()> {
        if self.index.modules != tables::modules() {
            self.index = Index::read()?;
        }
        let numbers = functions
            .into_iter()
            .filter_map(|f| self.index.numbers.get(f));
        let numbers = Vec::from_iter(numbers.flatten().map(usize::to_string));
        self.events.append(UNTRACED, &numbers.join(" "))
    }

    /// Gives the functions that `sample` shows to be worth leaving out, and asks for more of it.
    pub fn choose(&self, sample: &Sample) -> BTreeSet<String> {
        let may_go = |address| {
            let name = self.symbols.function(address);
            let name = name.as_ref();
            self.index.numbers.contains_key(name)
                && !self.named.contains(name)
                && !is_landmark(name)
        };
        let mut sizes = super::lock(&sample.sizes);
        let small = sizes.take_small(may_go);
        if sample.wanted.load(Relaxed) <= 0 {
            sizes.clear();
            sample.wanted.store(SAMPLE_PAGES, Relaxed);
        }
        let name = |address| self.symbols.function(address).into();
        small.into_iter().map(name).collect()
    }

    /// What the kernel says is left out.
    pub fn left_out(&self) -> Result<BTreeSet<String>> {
        let list = self.events.read(UNTRACED)?;
        let folded = names(&list).filter(|name| !FUNCTIONS.contains(name));
        Ok(folded.map(Into::into).collect())
    }
}
