// SPDX-License-Identifier: GPL-2.0

//! Call paths merged into one tree, with any number of counts for each path. A flame graph, folded
//! stacks and a pprof profile are three ways of writing such a tree.

use crate::calls::{Function, Paths, Role};
use pmuclock_formats::tracedat::Context;
use rustc_hash::FxHashMap;
use std::iter;

/// An index into [`Stacks::nodes`].
pub type NodeId = usize;

/// The node that every path starts from. It stands for no function.
pub const ROOT: NodeId = 0;

pub struct Node {
    /// An index into [`Stacks::functions`].
    pub function: usize,
    pub parent: NodeId,
    children: Vec<NodeId>,
}

pub struct Stacks {
    pub functions: Vec<Function>,
    /// A caller comes before its callees.
    pub nodes: Vec<Node>,
    /// For each column, what each node counted by itself. Nodes past a column's end counted nothing.
    columns: Vec<Vec<u64>>,
    by_name: FxHashMap<Function, usize>,
    by_call: FxHashMap<(NodeId, usize), NodeId>,
}

impl Default for Stacks {
    fn default() -> Self {
        let (name, context) = ("all".into(), Context::Task);
        Self {
            functions: vec![Function { name, context }],
            nodes: vec![Node {
                function: 0,
                parent: ROOT,
                children: Vec::new(),
            }],
            columns: Vec::new(),
            by_name: FxHashMap::default(),
            by_call: FxHashMap::default(),
        }
    }
}

impl Stacks {
    /// Finds or adds the node for a call that `parent` makes.
    pub fn callee(&mut self, parent: NodeId, name: &str, context: Context) -> NodeId {
        let name = name.into();
        let function = self.by_name.entry(Function { name, context });
        let function = *function.or_insert_with_key(|function| {
            self.functions.push(function.clone());
            self.functions.len() - 1
        });
        *self.by_call.entry((parent, function)).or_insert_with(|| {
            let id = self.nodes.len();
            self.nodes[parent].children.push(id);
            self.nodes.push(Node {
                function,
                parent,
                children: Vec::new(),
            });
            id
        })
    }

    pub fn add(&mut self, column: usize, node: NodeId, count: u64) {
        let columns = self.columns.len().max(column + 1);
        self.columns.resize_with(columns, Vec::new);
        let counts = &mut self.columns[column];
        counts.resize(self.nodes.len(), 0);
        counts[node] = counts[node].saturating_add(count);
    }

    /// Adds a recording's paths to `column`. `own` has each path's net count without its callees'.
    /// Each kind of interrupt gets a node of its own under the root.
    pub fn add_calls(&mut self, column: usize, paths: &Paths, own: &[i64]) {
        let mut nodes: Vec<NodeId> = Vec::new();
        let mut counts = Vec::new();
        for (path, &own) in paths.paths.iter().zip(own) {
            if path.role != Role::Shown {
                nodes.push(ROOT);
                continue;
            }
            let parent = match (path.caller, path.context) {
                (Some(caller), _) => nodes[caller as usize],
                (None, Context::Task) => ROOT,
                (None, Context::Softirq) => self.callee(ROOT, "[softirqs]", path.context),
                (None, Context::Hardirq) => self.callee(ROOT, "[interrupts]", path.context),
                (None, Context::Nmi) => self.callee(ROOT, "[NMIs]", path.context),
            };
            let function = path.function as usize;
            let node = self.callee(parent, &paths.functions[function].name, path.context);
            counts.push((node, own));
            nodes.push(node);
        }
        self.add_net(column, counts);
    }

    /// Adds counts from which the tracer's cost was taken, so that some may be below zero.
    pub fn add_net(&mut self, column: usize, counts: impl IntoIterator<Item = (NodeId, i64)>) {
        let mut by_function = vec![Vec::new(); self.functions.len()];
        for (node, count) in counts {
            by_function[self.nodes[node].function].push((node, count));
        }
        for (node, count) in by_function.iter().flat_map(|paths| without_debts(paths)) {
            self.add(column, node, count);
        }
    }

    pub fn function(&self, node: NodeId) -> &Function {
        &self.functions[self.nodes[node].function]
    }

    /// What a node counted without its callees.
    pub fn own(&self, column: usize, node: NodeId) -> u64 {
        let count = self.columns.get(column).and_then(|counts| counts.get(node));
        count.copied().unwrap_or(0)
    }

    /// For each node, the sum of `own` over that node and all its callees.
    pub fn totals(&self, own: impl Fn(NodeId) -> u64) -> Vec<u64> {
        let mut totals = Vec::from_iter((0..self.nodes.len()).map(own));
        for (id, node) in self.nodes.iter().enumerate().skip(1).rev() {
            totals[node.parent] = totals[node.parent].saturating_add(totals[id]);
        }
        totals
    }

    /// A node and then each of its callers, without the root.
    pub fn upward(&self, node: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        iter::successors(Some(node), |&id| Some(self.nodes[id].parent)).take_while(|&id| id != ROOT)
    }

    /// Every node with its depth. Each is followed by its callees, in the order of their names.
    pub fn depth_first(&self) -> Vec<(NodeId, usize)> {
        let (mut order, mut pending) = (Vec::new(), vec![(ROOT, 0)]);
        while let Some((node, depth)) = pending.pop() {
            order.push((node, depth));
            let mut children = self.nodes[node].children.clone();
            children.sort_by_key(|&id| (self.function(id).context, &self.function(id).name));
            pending.extend(children.into_iter().rev().map(|id| (id, depth + 1)));
        }
        order
    }
}

/// Taking the tracer's cost out can leave a function below zero on some of its paths, which no
/// viewer can show. Raising those to zero would inflate the function, so its other paths pay for
/// them in proportion. The counts then add up to exactly the function's figure in the report.
fn without_debts(paths: &[(NodeId, i64)]) -> impl Iterator<Item = (NodeId, u64)> + '_ {
    let credit = |count: i64| count.max(0) as u128;
    let sum = paths
        .iter()
        .fold(0i64, |sum, path| sum.wrapping_add(path.1));
    let mut to_share = credit(sum);
    let mut claims: u128 = paths.iter().map(|path| credit(path.1)).sum();
    paths.iter().map(move |&(node, count)| {
        let share = to_share * credit(count) / claims.max(1);
        to_share -= share;
        claims -= credit(count);
        (node, share as u64)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_functions_paths_add_up_to_its_figure() {
        let shares = |counts: &[i64]| {
            let paths = Vec::from_iter(counts.iter().copied().enumerate());
            Vec::from_iter(super::without_debts(&paths).map(|path| path.1))
        };
        assert_eq!(shares(&[7, 0, 3]), [7, 0, 3]);
        assert_eq!(shares(&[300, -41, 100]), [269, 0, 90]);
        assert_eq!(shares(&[5, -9]), [0, 0]);
    }
}
