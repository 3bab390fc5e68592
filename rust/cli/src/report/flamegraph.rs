// SPDX-License-Identifier: GPL-2.0

//! The flame graph: one SVG file, in which a box's width is what that path counted.
//!
//! The file holds a finished drawing, for viewers that run no scripts. It also holds the whole tree
//! as JSON, from which flamegraph.js draws it again whenever the user zooms or searches.

use super::{diff::Change, grouped, printable, tree::Tree};
use pmuclock_analysis::{calls::Function, stacks::NodeId, stacks::ROOT};
use pmuclock_formats::tracedat::Context;
use serde::Serialize;
use serde_json::json;
use std::collections::HashMap;

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: f64 = 17.0;
/// The width of a character.
const LETTER: f64 = 6.7;
/// A box that would be narrower than this is not drawn.
const NARROWEST: f64 = 0.3;

const LEGEND: &str = "Red grew and blue shrank: strong where the function itself did, and pale \
    where its callees did. Grey is inside the margin.";

/// One counter's figures. Each list has an entry for each node, in depth-first order.
#[derive(Serialize)]
struct Counter {
    name: String,
    /// What the node and its callees counted. The root has the report's grand total, which is a
    /// little less than their sum if a function that came out below zero is shown as zero.
    now: Vec<u64>,
    /// With `--diff`, the same in the old recording.
    before: Option<Vec<u64>>,
    /// What the boxes are drawn from. With `--diff`, each node counts the greater of its two
    /// figures, since a path that is gone would otherwise have no box.
    widths: Vec<u64>,
    fills: Vec<String>,
}

impl Counter {
    fn new(tree: &Tree, column: usize, order: &[NodeId]) -> Self {
        let (stacks, old) = (&tree.stacks, tree.old_column(column));
        let in_order = |counts: &[u64]| Vec::from_iter(order.iter().map(|&node| counts[node]));
        let totals = |column: usize| {
            let mut totals = stacks.totals(|node| stacks.own(column, node));
            totals[ROOT] = tree.totals[column];
            totals
        };
        let greater = |node| {
            stacks
                .own(column, node)
                .max(stacks.own(old.unwrap_or(column), node))
        };
        let (now, before) = (totals(column), old.map(totals));
        let fills = match old.zip(before.as_deref()) {
            Some((old, before)) => changes(tree, [old, column], [before, &now], order),
            None => order
                .iter()
                .map(|&it| colour(stacks.function(it)))
                .collect(),
        };
        Self {
            name: printable(&tree.counters[column]),
            now: in_order(&now),
            before: before.as_deref().map(in_order),
            widths: in_order(&stacks.totals(greater)),
            fills,
        }
    }

    fn describe(&self, index: usize) -> String {
        let share = self.widths[index] as f64 / self.widths[0].max(1) as f64;
        let count = format!("{} {}", grouped(self.now[index]), self.name);
        match &self.before {
            Some(before) => format!("{count}, was {}", grouped(before[index])),
            None => format!("{count}, {:.2}%", 100.0 * share),
        }
    }
}

pub fn draw(tree: &Tree) -> String {
    let stacks = &tree.stacks;
    let (order, depths): (Vec<_>, Vec<_>) = stacks.depth_first().into_iter().unzip();
    let counters = (0..tree.counters.len()).map(|column| Counter::new(tree, column, &order));
    let counters = Vec::from_iter(counters);
    let shown = &counters[tree.chosen];
    let boxes = lay_out(&depths, &shown.widths);

    let mut captions = tree.captions.clone();
    for warning in &tree.warnings {
        // The remedy, after the last colon, would make the line too long.
        let cause = warning.rsplit_once(": ").map_or(&**warning, |it| it.0);
        captions.push(format!("Warning: {cause}."));
    }
    captions.extend(shown.before.is_some().then(|| LEGEND.into()));
    let controls = ROW * (captions.len() as f64 + 0.5);
    let rows = boxes.iter().map(|it| depths[it.0] + 1).max().unwrap_or(0);
    let height = controls + ROW * (rows as f64 + 2.0) + MARGIN;

    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    );
    for (line, caption) in (1..).zip(&captions) {
        let (y, caption) = (ROW * f64::from(line), escape(caption));
        svg += &format!("<text x=\"{MARGIN}\" y=\"{y}\">{caption}</text>\n");
    }
    svg += "<g id=\"boxes\">\n";
    for (index, x, width) in boxes {
        let name = &stacks.function(order[index]).name;
        let y = height - MARGIN - ROW * (depths[index] + 1) as f64;
        let counts = Vec::from_iter(counters.iter().map(|it| escape(&it.describe(index))));
        svg += &format!(
            "<g><title>{}: {}</title>\
             <rect x=\"{x:.1}\" y=\"{y}\" width=\"{:.1}\" height=\"{}\" fill=\"{}\"/>",
            escape(name),
            counts.join("\n"),
            width - (width / 4.0).min(0.7),
            ROW - 1.0,
            shown.fills[index],
        );
        if let Some(label) = label(name, ((width - 5.0) / LETTER) as usize) {
            let (x, y, label) = (x + 3.0, y + 12.0, escape(&label));
            svg += &format!("<text x=\"{x:.1}\" y=\"{y}\">{label}</text>");
        }
        svg += "</g>\n";
    }
    let data = json!({
        "sizes": {
            "WIDTH": WIDTH, "MARGIN": MARGIN, "ROW": ROW, "LETTER": LETTER, "NARROWEST": NARROWEST,
        },
        "controls": controls,
        "names": Vec::from_iter(stacks.functions.iter().map(|it| printable(&it.name))),
        "name": Vec::from_iter(order.iter().map(|&node| stacks.nodes[node].function)),
        "depth": depths,
        "counters": counters,
        "chosen": tree.chosen,
    });
    let (data, script) = (escape(&data.to_string()), include_str!("flamegraph.js"));
    svg + &format!(
        "</g>\n<metadata id=\"data\">{data}</metadata>\n<script><![CDATA[\n{script}]]></script>\n</svg>\n"
    )
}

/// Gives the index, the left edge and the width of each box that is wide enough to see.
fn lay_out(depths: &[usize], counts: &[u64]) -> Vec<(usize, f64, f64)> {
    let scale = (WIDTH - 2.0 * MARGIN) / counts[0].max(1) as f64;
    // For each depth down to the current one, where the next box starts.
    let (mut next, mut boxes) = (vec![MARGIN], Vec::new());
    for (index, (&depth, &count)) in depths.iter().zip(counts).enumerate() {
        let (x, width) = (next[depth], scale * count as f64);
        next.splice(depth.., [x + width, x]);
        boxes.extend((width >= NARROWEST).then_some((index, x, width)));
    }
    boxes
}

fn label(name: &str, room: usize) -> Option<String> {
    match name.chars().count() {
        length if length <= room => Some(name.into()),
        _ => (room >= 4).then(|| name.chars().take(room - 1).chain(['…']).collect()),
    }
}

/// Tasks get warm colours, and interrupts cool ones. The shade comes from the function's name, so
/// that it is the same in every graph.
fn colour(function: &Function) -> String {
    let mix = |hash: u8, byte: u8| hash.wrapping_mul(31).wrapping_add(byte);
    let shade = function.name.bytes().fold(0, mix) % 80;
    let (red, green, blue) = match function.context {
        Context::Task => (250, 135 + shade, 70 + shade / 2),
        Context::Softirq => (110 + shade, 215, 160),
        Context::Hardirq | Context::Nmi => (110 + shade, 170 + shade / 2, 245),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Colours the nodes by how they changed. `columns` and `totals` each have the old side first.
fn changes(tree: &Tree, columns: [usize; 2], totals: [&[u64]; 2], order: &[NodeId]) -> Vec<String> {
    let diff = &tree.diffs[columns[1]];
    let pairs = diff.functions.iter();
    let pairs: HashMap<_, _> = pairs
        .map(|it| ((&it.new.function, it.new.context), it))
        .collect();
    let fill = |&node: &NodeId| {
        let Function { name, context } = tree.stacks.function(node);
        let own = columns.map(|column| tree.stacks.own(column, node));
        let total = totals.map(|totals| totals[node]);
        let changes = match pairs.get(&(&printable(name), context.name())) {
            _ if node == ROOT => [Change::None, diff.change],
            Some(pair) => pair.judge_path(own, total),
            // The node that holds one kind of interrupt is no function.
            None => [
                Change::None,
                Change::between(total[0], total[1], diff.margin_cycles),
            ],
        };
        match changes {
            [Change::More, _] => "#ff6b5e",
            [Change::Less, _] => "#62a0ff",
            [_, Change::More] => "#ffc9c2",
            [_, Change::Less] => "#c4dbff",
            _ => "#dddddd",
        }
    };
    order.iter().map(fill).map(String::from).collect()
}

fn escape(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_text() {
        assert_eq!(super::escape("<a>&\x1b"), "&lt;a&gt;&amp;?");
    }
}
