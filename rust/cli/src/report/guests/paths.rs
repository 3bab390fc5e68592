// SPDX-License-Identifier: GPL-2.0

//! One tree of paths that run from a guest's tasks through its kernel into its host's.

use super::model::{function, is_kernels, task, untraced, Report};
use crate::report::tree::Tree;
use pmuclock_analysis::calls::{PathId, Paths};
use pmuclock_analysis::guests::{Guest, Joint, Place, Server};
use pmuclock_analysis::stacks::{NodeId, Stacks, ROOT};
use pmuclock_formats::tracedat::Context;
use std::{collections::BTreeMap, iter};

#[derive(Default)]
struct Builder {
    stacks: Stacks,
    /// What each node took by itself. Taking the tracers' cost out may leave one below zero.
    own: BTreeMap<NodeId, i64>,
}

impl Builder {
    fn callee(&mut self, node: NodeId, name: &str) -> NodeId {
        self.stacks.callee(node, name, Context::Task)
    }

    fn calls(&mut self, node: NodeId, paths: &Paths, path: Option<PathId>) -> NodeId {
        let upward = iter::successors(path, |&it| paths.paths[it as usize].caller);
        Vec::from_iter(upward)
            .into_iter()
            .rfold(node, |node, path| {
                let context = paths.paths[path as usize].context;
                self.stacks.callee(node, function(paths, path), context)
            })
    }

    fn place(&mut self, guest: &Guest, place: Place) -> NodeId {
        let machine = self.callee(ROOT, &guest.name());
        let task = self.callee(machine, task(guest, place));
        self.calls(task, &guest.causes.paths, place.path)
    }

    fn add(&mut self, node: NodeId, ns: i64) {
        let own = self.own.entry(node).or_default();
        *own = own.saturating_add(ns);
    }

    /// An idle CPU's time is left out, with its halts, but not its other exits or its waits.
    fn guest(&mut self, joint: &Joint, guest: &Guest) {
        let (host, paths) = (&joint.host, &guest.causes.paths);
        for (&place, &ns) in BTreeMap::from_iter(&guest.causes.ran) {
            let context = place.path.map(|it| paths.paths[it as usize].context);
            if place.pid != Some(0) || context > Some(Context::Task) {
                let node = self.place(guest, place);
                self.add(node, ns);
            }
        }
        for (&(reason, place, address), exits) in &guest.causes.exits {
            let mut node = self.place(guest, place);
            let at = guest.trace.symbols.containing(address);
            match place.path.map(|path| function(paths, path)) {
                None if !is_kernels(address) => node = self.callee(node, "[user space]"),
                call if is_kernels(address) && call != Some(&at) => node = self.callee(node, &at),
                _ => {}
            }
            let exit = self.callee(node, &format!("[exit: {}]", host.reason(reason)));
            for (&server, &ns) in BTreeMap::from_iter(&exits.served) {
                let node = match server {
                    Server::Call(path) => self.calls(exit, &host.paths, Some(path)),
                    other => self.callee(exit, untraced(other)),
                };
                self.add(node, ns);
            }
            if exits.idle == 0 && exits.asleep > 0 {
                let node = self.callee(exit, "[asleep]");
                self.add(node, exits.asleep as i64);
            }
            for (&holder, waits) in &exits.waits {
                let node = self.callee(exit, &format!("[waiting: {}]", host.command(holder)));
                self.add(node, waits.ns as i64);
            }
        }
    }
}

pub fn tree(joint: &Joint, report: Report) -> Tree {
    let mut builder = Builder::default();
    for guest in &joint.guests {
        builder.guest(joint, guest);
    }
    let Builder { mut stacks, own } = builder;
    let total = own.values().fold(0i64, |sum, &ns| sum.saturating_add(ns));
    stacks.add_net(0, own);
    let caption = "the guests' calls, their exits, and the host's calls in those";
    Tree {
        stacks,
        counters: vec!["ns".into()],
        totals: vec![total.max(0) as u64],
        captions: vec![format!("{}: {caption}", report.file)],
        warnings: report.warnings,
        ..Tree::default()
    }
}
