// SPDX-License-Identifier: GPL-2.0

//! Numbers functions, and the paths by which they are called.

use crate::tracedat::{Context, Symbols};
use rustc_hash::FxHashMap;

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

/// A function and its callers. An interrupt starts a path of its own.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub caller: Option<PathId>,
    pub function: FunctionId,
    pub context: Context,
    /// How many frames up the same function is, if it recurses.
    pub(super) recursion: Option<u32>,
    /// Whether it is the first thing that a task calls after a switch.
    pub(super) resumes: bool,
}

#[derive(Default)]
pub struct Paths {
    pub functions: Vec<Function>,
    /// A caller comes before its callees.
    pub paths: Vec<Path>,
    by_name: FxHashMap<Function, FunctionId>,
    by_call: FxHashMap<(u64, Option<PathId>, Context), PathId>,
}

impl Paths {
    /// The path of a call to `address`, made on top of `top` and recorded with `flags`.
    #[inline]
    pub(super) fn enter(
        &mut self,
        symbols: &Symbols,
        top: Option<PathId>,
        address: u64,
        flags: Context,
    ) -> (PathId, Path) {
        let key = (address, top, flags);
        let id = match self.by_call.get(&key) {
            Some(&id) => id,
            None => {
                let id = self.add(symbols.function(address).into(), top, flags);
                self.by_call.insert(key, id);
                id
            }
        };
        (id, self.paths[id as usize])
    }

    #[cold]
    fn add(&mut self, name: String, top: Option<PathId>, flags: Context) -> PathId {
        let below = top.map(|top| self.paths[top as usize].context);
        // The flags come from the preempt count, which these functions change half-way through.
        let stem = name.split('.').next().unwrap_or_default();
        let context = match (stem, flags) {
            ("irq_enter_rcu" | "irq_enter", _) => Context::Hardirq,
            ("handle_softirqs" | "__do_softirq", _) => Context::Softirq,
            (_, Context::Task) => below.unwrap_or_default(),
            _ => flags,
        };
        let resumes = stem == "finish_task_switch";
        let caller = top.filter(|_| below == Some(context));
        let function = *self
            .by_name
            .entry(Function { name, context })
            .or_insert_with_key(|function| {
                self.functions.push(function.clone());
                self.functions.len() as FunctionId - 1
            });
        let recursion = self.upward(caller).position(|p| p.function == function);
        self.paths.push(Path {
            caller,
            function,
            context,
            recursion: recursion.map(|frames| frames as u32),
            resumes,
        });
        self.paths.len() as PathId - 1
    }

    /// A path, and then each of its callers.
    pub fn upward(&self, path: Option<PathId>) -> impl Iterator<Item = &Path> {
        let get = |id: Option<PathId>| self.paths.get(id? as usize);
        std::iter::successors(get(path), move |path| get(path.caller))
    }
}
