// SPDX-License-Identifier: GPL-2.0

//! Finds the kernel's calls that run only in order to report a mark.
//!
//! A trap starts in functions that other work uses too, such as those of any ioctl, and only later
//! shows what it is. So each *root*, a call with no traced caller, is judged by all that happens in
//! it. That takes a pass over the events before they are charged.

use pmuclock_formats::tracedat::{graph::Kind, Context, Symbols};
use rustc_hash::{FxHashMap, FxHashSet};

/// Both attempts at one page fault, with their locking, have no more roots than this.
const FAULT_ROOTS: usize = 16;

/// What a root turned out to be.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Root {
    #[default]
    Work,
    Trap,
    /// The trap after a uprobe's single step.
    Step,
    /// The fault by which a process first gets the page that uprobes run their steps and returns in.
    Fault,
}

/// What a call of some function says about its root.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    None,
    Always(Root),
    /// The function shows that a fault is on another special page than that of the uprobes.
    Never,
    /// As a root, the function begins a first attempt at a fault, which a special page never ends.
    BeginsFault,
    /// The function is part of a trap if it is itself a root. Otherwise it serves a kprobe.
    AsRoot,
    /// The function never starts real work, so as a root it belongs with the root before it.
    Follows,
}

fn sign(name: &str, has_probes: bool) -> Sign {
    match name.split('.').next().unwrap_or_default() {
        "uprobe_pre_sstep_notifier" | "uprobe_notify_resume" if has_probes => {
            Sign::Always(Root::Trap)
        }
        "uprobe_post_sstep_notifier" if has_probes => Sign::Always(Root::Step),
        "special_mapping_fault" if has_probes => Sign::Always(Root::Fault),
        "vdso_fault" | "vvar_fault" => Sign::Never,
        "lock_vma_under_rcu" if has_probes => Sign::BeginsFault,
        "kprobe_int3_handler" | "kgdb_ll_trap" if has_probes => Sign::AsRoot,
        "fpregs_assert_state_consistent"
        | "exit_to_user_mode_prepare"
        | "syscall_exit_to_user_mode_prepare"
        | "syscall_exit_work"
        | "__rcu_read_lock"
        | "__rcu_read_unlock"
        | "up_read" => Sign::Follows,
        _ => Sign::None,
    }
}

/// Whether traps are known by this function, so that it must not be folded.
pub(super) fn shows_trap(name: &str) -> bool {
    matches!(sign(name, true), Sign::Always(_) | Sign::Never)
}

/// Whether a trap's root is so common elsewhere that it had better be folded.
pub(super) fn is_common(name: &str) -> bool {
    sign(name, true) == Sign::Follows
}

/// A task: its pid, and its CPU where the pid alone does not tell.
type Task = (u32, Option<u32>);

pub(super) struct Roots<'a> {
    symbols: &'a Symbols,
    has_probes: bool,
    signs: FxHashMap<u64, Sign>,
    /// The index in `found` of each task's open root.
    open: FxHashMap<Task, usize>,
    /// The tasks whose latest root was a trap, and which have run nothing else since.
    after_trap: FxHashSet<Task>,
    /// The roots of each task's latest page fault, for as long as that may still be going on.
    faults: FxHashMap<Task, Vec<usize>>,
    /// One for each entry at depth 0, in the order of those events.
    pub found: Vec<Root>,
}

impl<'a> Roots<'a> {
    pub fn new(symbols: &'a Symbols, has_probes: bool) -> Self {
        Self {
            symbols,
            has_probes,
            signs: FxHashMap::default(),
            open: FxHashMap::default(),
            after_trap: FxHashSet::default(),
            faults: FxHashMap::default(),
            found: Vec::new(),
        }
    }

    /// Says that events are missing here, so any open root may have returned.
    pub fn skip(&mut self) {
        self.open.clear();
        self.after_trap.clear();
        self.faults.clear();
    }

    pub fn add(&mut self, task: Task, context: Context, kind: Kind, is_mark: bool) {
        if let Kind::Entry { depth: 0, .. } = kind {
            self.found.push(Root::Work);
        }
        match kind {
            // A mark is always the task's own, though a uprobe's flags may say otherwise (6.12).
            _ if is_mark => self.raise(task, Root::Trap),
            _ if context != Context::Task => {}
            Kind::Entry { address, depth } => self.enter(task, address, depth == 0),
            Kind::Exit { depth: 0, .. } => {
                let root = self.open.remove(&task).map(|index| self.found[index]);
                if root == Some(Root::Fault) {
                    for index in self.faults.remove(&task).unwrap_or_default() {
                        self.found[index] = self.found[index].max(Root::Trap);
                    }
                }
                if root > Some(Root::Work) {
                    self.after_trap.insert(task);
                }
            }
            _ => {}
        }
    }

    fn enter(&mut self, task: Task, address: u64, is_root: bool) {
        let look_up = || sign(&self.symbols.function(address), self.has_probes);
        let sign = *self.signs.entry(address).or_insert_with(look_up);
        let mut follows_trap = false;
        if is_root {
            self.open.insert(task, self.found.len() - 1);
            follows_trap = self.after_trap.remove(&task);
            if sign == Sign::BeginsFault {
                self.faults.insert(task, Vec::new());
            }
            match self.faults.get_mut(&task) {
                Some(roots) if roots.len() < FAULT_ROOTS => roots.push(self.found.len() - 1),
                Some(_) => drop(self.faults.remove(&task)),
                None => {}
            }
        }
        match sign {
            Sign::Always(root) => self.raise(task, root),
            Sign::Never => {
                if let Some(index) = self.open.remove(&task) {
                    self.found[index] = Root::Work;
                }
            }
            Sign::AsRoot if is_root => self.raise(task, Root::Trap),
            Sign::Follows if follows_trap => self.raise(task, Root::Trap),
            _ => {}
        }
    }

    fn raise(&mut self, task: Task, to: Root) {
        if let Some(&index) = self.open.get(&task) {
            self.found[index] = self.found[index].max(to);
        }
    }
}
