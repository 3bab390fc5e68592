// SPDX-License-Identifier: GPL-2.0

//! Merges the callees of two calls into one tree, so that they can be compared line by line.

use super::absence::Absence;
use super::choice::{spent, Chosen, Spent};
use crate::calls::{Call, Calls, FunctionId, PathId, Paths};
use rustc_hash::FxHashMap;

/// All the calls that one of the two made by one chain of functions.
#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub calls: u64,
    /// For each measure.
    pub spent: Vec<Spent>,
    /// How often and for how long the task was off its CPU in them, or in their callees.
    pub absences: u64,
    pub absent_ns: u64,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub function: FunctionId,
    /// The index of the caller's node. The root has none.
    pub parent: Option<usize>,
    pub branches: [Branch; 2],
}

pub(super) struct Tree<'a> {
    roots: [&'a Chosen; 2],
    nodes: Vec<Node>,
    children: FxHashMap<(usize, FunctionId), usize>,
    /// For each root, the node of each path that has been seen, if the path leads through the root.
    by_path: [FxHashMap<PathId, Option<usize>>; 2],
}

impl<'a> Tree<'a> {
    pub fn new(roots: [&'a Chosen; 2]) -> Self {
        let mut tree = Self {
            roots,
            nodes: Vec::new(),
            children: FxHashMap::default(),
            by_path: roots.map(|root| FxHashMap::from_iter([(root.call.path, Some(0))])),
        };
        tree.add_node(roots[0].call.function, None);
        tree
    }

    fn add_node(&mut self, function: FunctionId, parent: Option<usize>) -> usize {
        let spent = vec![Spent::default(); self.roots[0].spent.len()];
        let branch = Branch {
            spent,
            ..Branch::default()
        };
        let branches = [branch.clone(), branch];
        self.nodes.push(Node {
            function,
            parent,
            branches,
        });
        self.nodes.len() - 1
    }

    fn node_of(&mut self, side: usize, id: PathId, paths: &Paths) -> Option<usize> {
        if let Some(&known) = self.by_path[side].get(&id) {
            return known;
        }
        let path = &paths.paths[id as usize];
        let parent = path.caller.and_then(|id| self.node_of(side, id, paths));
        let node = parent.map(|parent| {
            let known = self.children.get(&(parent, path.function)).copied();
            let node = known.unwrap_or_else(|| self.add_node(path.function, Some(parent)));
            self.children.insert((parent, path.function), node);
            node
        });
        self.by_path[side].insert(id, node);
        node
    }

    /// Takes every call of the recording as it ends, and adds those that the roots made.
    pub fn add(&mut self, call: &Call, calls: &Calls) {
        for (side, root) in self.roots.map(|root| &root.call).into_iter().enumerate() {
            // The CPU tells the idle tasks apart, and stamps that are not ordered across CPUs.
            let same_task = call.pid == root.pid
                && (root.total.migrations > 0 || call.entry.cpu == root.entry.cpu);
            let within = root.entry.stamp <= call.entry.stamp && call.exit.stamp <= root.exit.stamp;
            if !(same_task && within) {
                continue;
            }
            let Some(node) = self.node_of(side, call.path, &calls.paths) else {
                continue;
            };
            let branch = &mut self.nodes[node].branches[side];
            branch.calls += 1;
            for (sum, spent) in branch.spent.iter_mut().zip(spent(call, calls)) {
                sum.own.add(spent.own);
                sum.total.add(spent.total);
            }
        }
    }

    /// Adds each root's absences, and gives the nodes.
    pub fn finish(mut self, absences: [&[Absence]; 2], paths: &Paths) -> Vec<Node> {
        for (side, absences) in absences.into_iter().enumerate() {
            for absence in absences {
                let innermost = absence.path.and_then(|id| self.node_of(side, id, paths));
                let mut next = innermost.or(Some(0));
                while let Some(node) = next.map(|index| &mut self.nodes[index]) {
                    let branch = &mut node.branches[side];
                    branch.absences += 1;
                    branch.absent_ns = branch.absent_ns.saturating_add(absence.ns().unwrap_or(0));
                    next = node.parent;
                }
            }
        }
        self.nodes
    }
}
