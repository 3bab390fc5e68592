// SPDX-License-Identifier: GPL-2.0

//! Numbers functions, and the paths by which they are called.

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
        || context_by(name).is_some()
        || matches!(cue(name), Cue::Wakes | Cue::Frees)
}

/// The name without a compiler's suffix, such as `.isra.0`.
fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

/// Whether a function runs only because of the recording. A tracepoint's `__traceiter_` function
/// does, since it is called only while a probe is attached.
fn is_recording(name: &str) -> bool {
    name.starts_with("__traceiter_") || name.starts_with("pmuclock_")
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
    gross: bool,
    by_name: FxHashMap<Function, FunctionId>,
    by_call: FxHashMap<Key, PathId>,
}

/// A call's address, the path of the frame below it, and the context that its flags give.
type Key = (u64, Option<PathId>, Context);

impl Paths {
    pub(super) fn new(folded: BTreeSet<String>, gross: bool) -> Self {
        Self {
            folded,
            gross,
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
        let key = (address, top, flags);
        let id = match self.by_call.get(&key) {
            Some(&id) => id,
            None => {
                let id = self.add(symbols, key);
                self.by_call.insert(key, id);
                id
            }
        };
        (id, &self.paths[id as usize])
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
        let role = match () {
            () if !self.gross && (inherited || is_recording(&name)) => Role::Recording,
            () if self.folded.contains(&name) => Role::Folded,
            () => Role::Shown,
        };
        let periodic = parent.is_some_and(|parent| parent.periodic)
            || matches!(stem(&name), "hrtimer_interrupt" | "tick_handle_periodic");
        let cue = cue(&name);
        let function = *self
            .by_name
            .entry(Function { name, context })
            .or_insert_with_key(|function| {
                self.functions.push(function.clone());
                self.functions.len() as FunctionId - 1
            });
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

    /// A path, and then each of its callers.
    pub fn upward(&self, path: Option<PathId>) -> impl Iterator<Item = &Path> {
        let get = |id: Option<PathId>| self.paths.get(id? as usize);
        std::iter::successors(get(path), move |path| get(path.caller))
    }
}
