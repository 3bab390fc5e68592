// SPDX-License-Identifier: GPL-2.0

//! Stops tracing the small, hot functions, so that their cycles become their callers'.

use super::{
    instance::{names, Instance},
    journal, shared, tables,
};
use crate::{cpus, sysroot};
use anyhow::Result;
use pmuclock_analysis::{
    calls::is_landmark,
    overhead::{Census, Sizes, FUNCTIONS, GIVEN_UP},
    tracedat::{Symbols, FREEING},
};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        atomic::{AtomicIsize, Ordering::Relaxed},
        Mutex,
    },
};

const TRACED: &str = "set_ftrace_filter";
const UNTRACED: &str = "set_ftrace_notrace";
const RCU_BARRIER: &str = "/sys/module/rcutree/parameters/do_rcu_barrier";
/// RCU calls these for every entry of a filter that has been replaced.
const FREERS: [&str; 2] = ["kfree", "__slab_free"];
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
    /// Forgets the calls so far, since a program may move on to other work, and asks for more.
    pub fn renew(&self) {
        *super::lock(&self.sizes) = Sizes::default();
        self.wanted.store(SAMPLE_PAGES, Relaxed);
    }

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
    count: usize,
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
        let count = numbers.values().map(Vec::len).sum();
        Ok(Self {
            numbers,
            count,
            modules,
        })
    }

    /// The numbers of all functions of these names.
    fn of<'a>(&self, functions: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
        let numbers = functions
            .into_iter()
            .filter_map(|name| self.numbers.get(name));
        numbers.flatten().copied().collect()
    }

    /// The same as text, each after `prefix`.
    fn list<'a>(&self, prefix: &str, functions: impl IntoIterator<Item = &'a str>) -> String {
        let numbers = self.of(functions).into_iter();
        Vec::from_iter(numbers.map(|number| format!("{prefix}{number}"))).join(" ")
    }
}

/// How functions are left out.
enum Way {
    /// They are added to [`UNTRACED`].
    Untraced,
    /// [`TRACED`] will list all others. These are the functions seen so far, the busiest first.
    Unlisted(Vec<String>),
    /// They are taken off [`TRACED`], which lists the functions of these modules.
    Listed(Vec<String>),
}

pub struct Folder<'a> {
    events: &'a Instance,
    symbols: &'a Symbols,
    /// The functions that the user asked for.
    named: BTreeSet<String>,
    index: Index,
    way: Way,
    /// What goes with the first functions that are found to be small.
    pending: BTreeSet<String>,
    /// The share of the cycles that may still be given up.
    spare: f64,
}

impl<'a> Folder<'a> {
    /// `events` must have no tracer yet. It will not trace the calibration's untraced function.
    pub fn new(
        events: &'a Instance,
        symbols: &'a Symbols,
        named: BTreeSet<String>,
        folds: bool,
    ) -> Result<Self> {
        let mut folder = Self {
            events,
            symbols,
            named,
            index: Index::read()?,
            way: Way::Untraced,
            pending: BTreeSet::new(),
            spare: GIVEN_UP,
        };
        if folds && !folder.obeys_while_running()? {
            folder.way = Way::Unlisted(Vec::new());
            folder.pending.extend(FREERS.map(String::from));
        }
        events.write(UNTRACED, &folder.index.list("", [FUNCTIONS[2]]))?;
        Ok(folder)
    }

    /// From Linux 6.11 to 6.14, a running function_graph ignores additions to [`UNTRACED`].
    fn obeys_while_running(&self) -> Result<bool> {
        self.events.write(TRACED, &self.index.list("", FUNCTIONS))?;
        self.events.write("current_tracer", "function_graph")?;
        self.events
            .append(UNTRACED, &self.index.list("", [FUNCTIONS[2]]))?;
        let enabled = Instance::top().read("enabled_functions")?;
        self.events.write("current_tracer", "nop")?;
        self.events.write(TRACED, "")?;
        let obeys = names(&enabled).all(|name| name != FUNCTIONS[2]);
        Ok(obeys)
    }

    /// `syncs` gets the markers that tell the recorder's work from the subject's.
    pub fn leave_out(&mut self, functions: &BTreeSet<String>, syncs: &Instance) -> Result<()> {
        if self.index.modules != tables::modules() {
            self.index = Index::read()?;
        }
        let functions = functions.iter().map(String::as_str);
        let change = || match &self.way {
            Way::Untraced => self
                .events
                .append(UNTRACED, &self.index.list("", functions)),
            Way::Unlisted(seen) => self.list_all(seen, self.index.of(functions)),
            Way::Listed(_) => self.events.append(TRACED, &self.index.list("!", functions)),
        };
        if let Way::Untraced = self.way {
            return change();
        }
        // RCU frees the old filter later and on the same CPU, in whichever task is running there.
        cpus::stay(|| {
            syncs.append("trace_marker", FREEING[0])?;
            let result = change();
            let _ = journal::write(&sysroot::path(RCU_BARRIER), "1");
            syncs.append("trace_marker", FREEING[1]).and(result)
        })?;
        if let Way::Unlisted(_) = self.way {
            self.way = Way::Listed(self.index.modules.clone());
        }
        Ok(())
    }

    /// Lists every function but `left_out` in [`TRACED`].
    ///
    /// Without static calls, as on arm64, the tracer looks each call up there. The table has a dozen
    /// entries to a chain, in the order of writing. The calibration's functions and those in use go
    /// first, so that they all cost the same.
    fn list_all(&self, seen: &[String], left_out: Vec<usize>) -> Result<()> {
        let seen = seen.iter().map(String::as_str);
        let first = self.index.of(FUNCTIONS.into_iter().chain(seen));
        let mut done = HashSet::<_>::from_iter(left_out);
        let all = first.into_iter().chain(1..=self.index.count);
        self.events
            .append_all(TRACED, all.filter(|&number| done.insert(number)))
    }

    /// What could not be traced.
    pub fn lack(&self) -> Option<String> {
        let Way::Listed(known) = &self.way else {
            return None;
        };
        tables::modules().iter().any(|module| !known.contains(module)).then(|| {
            "the functions of modules that were loaded meanwhile, whose cycles are their callers': \
             on this kernel, only --no-fold traces them"
                .into()
        })
    }

    /// Has these functions left out too, once any are.
    pub fn add_pending(&mut self, addresses: Vec<u64>) {
        let name = |address| self.symbols.function(address).into();
        self.pending.extend(addresses.into_iter().map(name));
    }

    fn may_go(&self, name: &str) -> bool {
        self.index.numbers.contains_key(name) && !self.named.contains(name) && !is_landmark(name)
    }

    /// Gives the functions that `sample` shows to be worth leaving out. If there are any, the caller
    /// renews the sample once they are.
    pub fn choose(&mut self, sample: &Sample) -> BTreeSet<String> {
        let may_go = |address| self.may_go(&self.symbols.function(address));
        let mut spare = self.spare;
        let small = super::lock(&sample.sizes).small(&mut spare, may_go);
        self.spare = spare;
        // Beside another tracer, changing a long filter would keep a CPU busy for seconds.
        let is_long = !matches!(self.way, Way::Untraced);
        if small.is_empty() || (is_long && shared::users().count() > 1) {
            if sample.wanted.load(Relaxed) <= 0 {
                sample.renew();
            }
            return BTreeSet::new();
        }
        sample.wanted.store(0, Relaxed);
        if let Way::Unlisted(seen) = &mut self.way {
            let busiest = super::lock(&sample.sizes).busiest().into_iter();
            *seen = busiest.map(|at| self.symbols.function(at).into()).collect();
        }
        self.add_pending(small);
        let pending = std::mem::take(&mut self.pending).into_iter();
        pending.filter(|name| self.may_go(name)).collect()
    }
}
