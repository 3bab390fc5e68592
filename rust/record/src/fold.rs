// SPDX-License-Identifier: GPL-2.0

//! Stops tracing the small, hot functions, so that their cycles become their callers'.

use super::{
    functions::Index,
    instance::{names, Instance},
    journal, shared, sync, tables,
};
use crate::{cpus, sysroot};
use anyhow::Result;
use nix::time::ClockId;
use pmuclock_analysis::{
    calls::is_landmark,
    overhead::{Census, Sizes, FUNCTIONS, GIVEN_UP},
};
use pmuclock_formats::tracedat::{Lists, Symbols, FREEING};
use std::{
    collections::{BTreeSet, HashSet},
    fs::File,
    sync::{
        atomic::{AtomicIsize, Ordering::Relaxed},
        Mutex,
    },
    time::Duration,
};

const TRACED: &str = "set_ftrace_filter";
const UNTRACED: &str = "set_ftrace_notrace";
const RCU_BARRIER: &str = "/sys/module/rcutree/parameters/do_rcu_barrier";
/// RCU calls these for every entry of a filter that has been replaced.
const FREERS: [&str; 2] = ["kfree", "__slab_free"];
/// Whether the tracer looks each call up in its filter: see [`Index::all_but`].
const LOOKS_UP: bool = !cfg!(target_arch = "x86_64");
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

    pub fn add(&self, census: &mut Census, mut pages: std::slice::Chunks<u8>) -> Result<()> {
        if self.wanted.load(Relaxed) <= 0 {
            census.skip();
            return Ok(());
        }
        let count = pages.len() as isize;
        pages.try_for_each(|page| census.add_page(page))?;
        super::lock(&self.sizes).absorb(&mut census.sizes);
        self.wanted.fetch_sub(count, Relaxed);
        Ok(())
    }
}

pub struct Folder<'a> {
    events: &'a Instance,
    symbols: &'a Symbols,
    /// The functions that the user asked for, and others that must stay.
    named: BTreeSet<String>,
    index: Index,
    /// On kernels that fail [`Self::obeys_while_running`], [`TRACED`] lists every function, and small
    /// ones are taken off it. This then holds the modules that were loaded when it was written.
    filtered: Option<Vec<String>>,
    /// The functions whose calls must cost just what was measured: the calibration's own, and those
    /// that were seen before the first fold. See [`Index::all_but`].
    busy: Vec<String>,
    has_folded: bool,
    /// Functions that will be left out as soon as any others are found to be small.
    pending: BTreeSet<String>,
    /// A folded function without a traced caller takes its cycles out of the report. This is the
    /// share of all cycles that may still be lost in that way.
    spare: f64,
}

impl<'a> Folder<'a> {
    /// `events` must have no tracer yet. Even without `folds`, this excludes the one function that
    /// the calibration needs untraced.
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
            filtered: None,
            busy: FUNCTIONS.map(String::from).into(),
            has_folded: false,
            pending: BTreeSet::new(),
            spare: GIVEN_UP,
        };
        if folds && !folder.obeys_while_running()? {
            // Once the tracer runs, a first filter would take the kernel quadratic time.
            folder.list_all_but(&HashSet::new())?;
            folder.filtered = Some(folder.index.modules.clone());
            folder.pending.extend(FREERS.map(String::from));
        }
        events.write(UNTRACED, &folder.index.list("", [FUNCTIONS[2]]))?;
        Ok(folder)
    }

    /// From Linux 6.11 to 6.14, a running function_graph ignores additions to [`UNTRACED`].
    fn obeys_while_running(&self) -> Result<bool> {
        self.events.write(TRACED, &self.index.list("", FUNCTIONS))?;
        self.events.write("current_tracer", "function_graph")?;
        let untraced = self.index.list("", [FUNCTIONS[2]]);
        self.events.append(UNTRACED, &untraced)?;
        let enabled = Instance::top().read("enabled_functions")?;
        self.events.write("current_tracer", "nop")?;
        self.events.write(TRACED, "")?;
        let obeys = names(&enabled).all(|name| name != FUNCTIONS[2]);
        Ok(obeys)
    }

    /// Whether a function's place in the filter changes what its calls cost.
    pub fn looks_up(&self) -> bool {
        LOOKS_UP && self.filtered.is_some()
    }

    /// Stops tracing `functions`. It writes markers to `syncs`, by which the report tells the work
    /// that this causes from the subject's own.
    pub fn leave_out(&mut self, functions: &BTreeSet<String>, syncs: &Instance) -> Result<()> {
        if self.index.modules != tables::modules() {
            self.index = Index::read()?;
        }
        let functions = functions.iter().map(String::as_str);
        if self.filtered.is_none() {
            let list = self.index.list("", functions);
            return self.change(syncs, || self.events.edit(UNTRACED, &list));
        }
        let is_first = !std::mem::replace(&mut self.has_folded, true);
        // RCU frees the old filter later and on the same CPU, in whichever task is running there.
        cpus::stay(|| {
            syncs.append("trace_marker", FREEING[0])?;
            let result = self.change(syncs, || match LOOKS_UP && is_first {
                true => self.list_all_but(&self.index.of(functions)),
                false => self.events.edit(TRACED, &self.index.list("!", functions)),
            });
            let _ = journal::write(&sysroot::path(RCU_BARRIER), "1");
            syncs.append("trace_marker", FREEING[1]).and(result)
        })
    }

    /// Puts the filter that `edit` opens into effect.
    ///
    /// A tracer that looks calls up stops recording a function some time before it unhooks it, and
    /// nothing tells how many calls paid for their hook meanwhile. So the subject is kept off this
    /// CPU, and the file says when that time was on the others.
    fn change(&self, syncs: &Instance, edit: impl FnOnce() -> Result<File>) -> Result<()> {
        // Calls are looked up only by kernels whose instances can run function_graph, and on x86-64
        // only while several buffers do.
        let is_shared = syncs.read("available_tracers")?.contains("function_graph");
        if !is_shared || !(LOOKS_UP || shared::users().count() > 1) {
            return edit().map(drop);
        }
        let now = || anyhow::Ok(Duration::from(ClockId::CLOCK_MONOTONIC.now()?).as_nanos() as u64);
        let times = cpus::keep(|| {
            let filter = edit()?;
            sync::request()?;
            let start = now()?;
            drop(filter);
            let end = now()?;
            sync::request().map(|()| (start, end))
        })?;
        let lists = Lists {
            unhooking: [times].into(),
            ..Lists::default()
        };
        syncs.mark(lists.markers())
    }

    fn list_all_but(&self, left_out: &HashSet<usize>) -> Result<File> {
        let busy = self.index.of(self.busy.iter().map(String::as_str));
        self.events
            .write_all(TRACED, &self.index.all_but(left_out, &busy))
    }

    /// Says what could not be traced, if modules have been loaded since the filter was written.
    pub fn lack(&self) -> Option<String> {
        let known = self.filtered.as_ref()?;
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

    /// Has these functions traced to the end.
    pub fn keep(&mut self, addresses: BTreeSet<u64>) {
        let name = |address| self.symbols.function(address).into();
        self.named.extend(addresses.into_iter().map(name));
    }

    fn may_go(&self, name: &str) -> bool {
        self.index.has(name) && !self.named.contains(name) && !is_landmark(name)
    }

    /// Gives the functions that `sample` shows to be worth leaving out. If there are any, the caller
    /// renews the sample once they are.
    pub fn choose(&mut self, sample: &Sample) -> BTreeSet<String> {
        let may_go = |address| self.may_go(&self.symbols.function(address));
        let mut spare = self.spare;
        let small = super::lock(&sample.sizes).small(&mut spare, may_go);
        self.spare = spare;
        // Beside another tracer, changing a long filter would keep a CPU busy for seconds.
        if small.is_empty() || (self.filtered.is_some() && shared::users().count() > 1) {
            if sample.wanted.load(Relaxed) <= 0 {
                sample.renew();
            }
            return BTreeSet::new();
        }
        sample.wanted.store(0, Relaxed);
        if self.looks_up() && !self.has_folded {
            let name = |address| self.symbols.function(address).into();
            self.busy
                .extend(super::lock(&sample.sizes).seen().map(name));
        }
        self.add_pending(small);
        let pending = std::mem::take(&mut self.pending).into_iter();
        pending.filter(|name| self.may_go(name)).collect()
    }
}
