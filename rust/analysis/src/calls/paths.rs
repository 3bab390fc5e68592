// SPDX-License-Identifier: GPL-2.0

//! Numbers functions, and the paths by which they are called.

use super::traps::shows_trap;
use pmuclock_formats::tracedat::{Context, Symbols};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// An index into [`Paths::functions`].
pub type FunctionId = u32;
/// An index into [`Paths::paths`].
pub type PathId = u32;

/// A function in one context. Static functions of one name are taken for one.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Function {
    pub name: String,
    pub context: Context,
}

/// What becomes of a call's cycles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// They are its own.
    Shown,
    /// They are its caller's, as if it had not been traced.
    Folded,
    /// It ran only because of the recording, so they are part of the tracer's cost.
    Recording,
}

/// What a call to a well-known function tells the analysis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cue {
    None,
    /// It is the first thing that a task calls after a switch.
    Resumes,
    /// All that it does is to take its task off the CPU.
    Schedules,
    /// All that it does is to wake a task.
    Wakes,
    /// It runs RCU's callbacks.
    Frees,
}

/// Whether a function must never be folded, either because the analysis relies on seeing it, or
/// because it is a system call, which a reader of the report will look for.
pub fn is_landmark(name: &str) -> bool {
    let calls = ["__x64_sys_", "__ia32_sys_", "__arm64_sys_", "__do_sys_"];
    calls.iter().any(|prefix| name.starts_with(prefix))
        || is_recording(name)
        || shows_trap(name)
        || context_by(name).is_some()
        || matches!(cue(name), Cue::Wakes | Cue::Frees)
}

/// The name without a compiler's suffix, such as `.isra.0`.
fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

/// Whether a function runs only because of the recording. A tracepoint's `__traceiter_` function
/// does, since it is called only while a probe is attached, and so do those that insert uprobes.
pub(super) fn is_recording(name: &str) -> bool {
    name.starts_with("__traceiter_")
        || name.starts_with("pmuclock_")
        || matches!(
            stem(name),
            "install_breakpoint" | "uprobe_write_opcode" | "uprobe_write"
        )
}

/// The context of the functions that begin an interrupt. Their events' flags do not show it, since
/// those come from the preempt count, which these functions change half-way through.
fn context_by(name: &str) -> Option<Context> {
    match stem(name) {
        "irq_enter_rcu" | "irq_enter" => Some(Context::Hardirq),
        "handle_softirqs" | "__do_softirq" => Some(Context::Softirq),
        _ => None,
    }
}

/// These functions take perf's samples, and tell it of tasks, mappings and switches.
fn is_perf(name: &str) -> bool {
    let prefixes = ["perf_event_", "__perf_event_", "perf_swevent_", "armpmu_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn cue(name: &str) -> Cue {
    match stem(name) {
        "finish_task_switch" => Cue::Resumes,
        "schedule" | "preempt_schedule_irq" | "__cond_resched" => Cue::Schedules,
        "hrtimer_wakeup" | "__sysvec_irq_work" | "irq_work_run" => Cue::Wakes,
        "rcu_core" | "rcu_core_si" | "rcu_do_batch" => Cue::Frees,
        _ => Cue::None,
    }
}

/// A function and its callers. An interrupt starts a path of its own.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The nearest caller that is shown.
    pub caller: Option<PathId>,
    pub function: FunctionId,
    pub context: Context,
    pub role: Role,
    /// Whether the timer's interrupt runs it. Such a path runs more often when tracing slows a program.
    pub periodic: bool,
    /// Whether the frame below it called it, and was not interrupted by it.
    pub(super) nested: bool,
    /// Whether one of its callers is the same function.
    pub(super) recursive: bool,
    pub(super) cue: Cue,
}

#[derive(Default)]
pub struct Paths {
    pub functions: Vec<Function>,
    /// A caller comes before its callees.
    pub paths: Vec<Path>,
    pub folded: BTreeSet<String>,
    /// Whether the recording's own work is shown like any other.
    pub(super) gross: bool,
    /// Whether perf sampled the subject, which makes perf's work the recording's own.
    pub(super) sampled: bool,
    by_name: FxHashMap<Function, FunctionId>,
    by_call: FxHashMap<Key, PathId>,
    /// The latest entries of `by_call` to be used, by their hash. It is several times as quick to ask.
    recent: Vec<Recent>,
    by_user_call: FxHashMap<(Option<PathId>, FunctionId), PathId>,
}

const RECENT_BITS: u32 = 12;

/// An entry of [`Paths::by_call`], in few bytes so that many fit the CPU's cache.
#[derive(Clone, Copy, Default)]
struct Recent {
    address: u64,
    /// The rest of the key, which is never zero.
    rest: u32,
    id: PathId,
}

/// A call's address, the path of the frame below it, and the context that its flags give.
type Key = (u64, Option<PathId>, Context);

impl Paths {
    pub(super) fn new(folded: BTreeSet<String>, gross: bool) -> Self {
        Self {
            folded,
            gross,
            recent: vec![Recent::default(); 1 << RECENT_BITS],
            ..Self::default()
        }
    }

    /// The path of a call to `address`, made on top of `top` and recorded with `flags`.
    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        symbols: &Symbols,
        top: Option<PathId>,
        address: u64,
        flags: Context,
    ) -> (PathId, &Path) {
        // No memory holds enough paths to make this wrap.
        let rest = (top.map_or(1, |top| top + 2) << 2) | flags as u32;
        let mixed = address.wrapping_add(u64::from(rest) << 32);
        let place = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize;
        let mut id = self.recent[place].id;
        if (self.recent[place].address, self.recent[place].rest) != (address, rest) {
            id = self.look_up(symbols, (address, top, flags));
            self.recent[place] = Recent { address, rest, id };
        }
        (id, &self.paths[id as usize])
    }

    #[inline(never)]
    fn look_up(&mut self, symbols: &Symbols, key: Key) -> PathId {
        let known = self.by_call.get(&key).copied();
        let id = known.unwrap_or_else(|| self.add(symbols, key));
        self.by_call.insert(key, id);
        id
    }

    #[cold]
    fn add(&mut self, symbols: &Symbols, (address, top, flags): Key) -> PathId {
        let name = String::from(symbols.function(address));
        let below = top.map(|top| self.paths[top as usize]);
        let context = context_by(&name).unwrap_or(match flags {
            Context::Task => below.map(|below| below.context).unwrap_or_default(),
            _ => flags,
        });
        let parent = below.filter(|below| below.context == context);
        // An interrupt's paths leave out what it interrupted, or their number would have no bound.
        if below.is_some() && parent.is_none() {
            return self.enter(symbols, None, address, context).0;
        }
        let caller = parent.and_then(|parent| match parent.role {
            Role::Shown => top,
            _ => parent.caller,
        });
        let inherited = parent.is_some_and(|parent| parent.role == Role::Recording);
        let samples = self.sampled && (context == Context::Nmi || is_perf(&name));
        let role = match () {
            () if !self.gross && (inherited || samples || is_recording(&name)) => Role::Recording,
            () if self.folded.contains(&name) => Role::Folded,
            () => Role::Shown,
        };
        let periodic = parent.is_some_and(|parent| parent.periodic)
            || matches!(stem(&name), "hrtimer_interrupt" | "tick_handle_periodic");
        let cue = cue(&name);
        let function = self.function(Function { name, context });
        let recursive = self.upward(caller).any(|p| p.function == function);
        self.paths.push(Path {
            caller,
            function,
            context,
            role,
            periodic,
            nested: parent.is_some(),
            recursive,
            cue,
        });
        self.paths.len() as PathId - 1
    }

    fn function(&mut self, function: Function) -> FunctionId {
        *self.by_name.entry(function).or_insert_with_key(|function| {
            self.functions.push(function.clone());
            self.functions.len() as FunctionId - 1
        })
    }

    /// Numbers a region or a uprobed function.
    pub(super) fn user_function(&mut self, name: String) -> FunctionId {
        let context = Context::Task;
        self.function(Function { name, context })
    }

    /// The path of a region or a uprobed function, within the one whose path is `caller`.
    pub(super) fn enter_user(
        &mut self,
        caller: Option<PathId>,
        function: FunctionId,
    ) -> (PathId, &Path) {
        let next = self.paths.len() as PathId;
        let id = *self.by_user_call.entry((caller, function)).or_insert(next);
        if id == next {
            let recursive = self.upward(caller).any(|path| path.function == function);
            self.paths.push(Path {
                caller,
                function,
                context: Context::Task,
                role: Role::Shown,
                periodic: false,
                nested: caller.is_some(),
                recursive,
                cue: Cue::None,
            });
        }
        (id, &self.paths[id as usize])
    }

    /// A path, and then each of its callers.
    pub fn upward(&self, path: Option<PathId>) -> impl Iterator<Item = &Path> {
        let get = |id: Option<PathId>| self.paths.get(id? as usize);
        std::iter::successors(get(path), move |path| get(path.caller))
    }
}
