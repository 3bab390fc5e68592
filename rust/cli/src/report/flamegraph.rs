// SPDX-License-Identifier: GPL-2.0

//! The report as a flame graph: an SVG with no script, in which a box's width is its cycles.

use super::{grouped, model::Report, printable};
use pmuclock_analysis::{calls::Role, summary::Summary};
use pmuclock_formats::tracedat::Context;
use std::collections::BTreeMap;

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: f64 = 17.0;
/// The width of a character.
const LETTER: f64 = 6.7;
/// A box that would be narrower than this is not drawn.
const NARROWEST: f64 = 0.3;

#[derive(Default)]
struct Node<'a> {
    name: &'a str,
    context: Context,
    cycles: i128,
    /// The indices of its callees' nodes, in the order in which they are drawn.
    children: BTreeMap<(Context, &'a str), usize>,
}

/// Merges the paths into a tree whose root is node 0. Each kind of interrupt gets a node of its
/// own under the root.
fn tree(summary: &Summary) -> Vec<Node<'_>> {
    let node = |name, context| Node {
        name,
        context,
        ..Node::default()
    };
    let mut nodes = vec![node("all", Context::Task)];
    let mut child = |parent: usize, name, context| {
        let next = nodes.len();
        let id = *nodes[parent]
            .children
            .entry((context, name))
            .or_insert(next);
        nodes.resize_with(next.max(id + 1), || node(name, context));
        id
    };
    let mut by_path: Vec<usize> = Vec::new();
    for path in &summary.paths.paths {
        if path.role != Role::Shown {
            by_path.push(0);
            continue;
        }
        let parent = match (path.caller, path.context) {
            (Some(caller), _) => by_path[caller as usize],
            (None, Context::Task) => 0,
            (None, Context::Softirq) => child(0, "[softirqs]", path.context),
            (None, Context::Hardirq) => child(0, "[interrupts]", path.context),
            (None, Context::Nmi) => child(0, "[NMIs]", path.context),
        };
        let name = &summary.paths.functions[path.function as usize].name;
        by_path.push(child(parent, name.as_str(), path.context));
    }
    for (&node, &cycles) in by_path.iter().zip(&summary.by_path) {
        nodes[node].cycles += i128::from(cycles);
    }
    for id in (0..nodes.len()).rev() {
        // Taking the tracer's cost out can leave a function's own cycles a little below zero. Its
        // box must still be as wide as those of its callees together.
        let callees = nodes[id].children.values().map(|&id| nodes[id].cycles);
        nodes[id].cycles = nodes[id].cycles.max(0) + callees.sum::<i128>();
    }
    nodes
}

pub fn draw(report: &Report, summary: &Summary) -> String {
    let nodes = tree(summary);
    let whole = nodes[0].cycles.max(1) as f64;
    let width = |node: &Node| (WIDTH - 2.0 * MARGIN) * node.cycles as f64 / whole;

    let (mut boxes, mut pending) = (Vec::new(), vec![(&nodes[0], MARGIN, 0u32)]);
    while let Some((node, mut x, depth)) = pending.pop() {
        boxes.push((node, x, depth));
        for child in node.children.values().map(|&id| &nodes[id]) {
            if width(child) >= NARROWEST {
                pending.push((child, x, depth + 1));
            }
            x += width(child);
        }
    }

    let mut captions = report.captions();
    for warning in &report.warnings {
        let cause = warning.split(": ").next().unwrap_or_default();
        captions.push(format!("Warning: {cause}."));
    }
    let depth = boxes.iter().map(|found| found.2).max().unwrap_or(0);
    let height = ROW * (captions.len() as f64 + f64::from(depth) + 2.0) + MARGIN;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    );
    for (line, caption) in (1..).zip(&captions) {
        let (y, caption) = (ROW * f64::from(line), escape(caption));
        svg += &format!("<text x=\"{MARGIN}\" y=\"{y}\">{caption}</text>\n");
    }
    for (node, x, depth) in boxes {
        let (y, width) = (height - MARGIN - ROW * f64::from(depth + 1), width(node));
        svg += &format!(
            "<g><title>{}: {} cycles, {:.2}%</title>\
             <rect x=\"{x:.1}\" y=\"{y}\" width=\"{:.1}\" height=\"{}\" fill=\"{}\"/>",
            escape(node.name),
            grouped(node.cycles.try_into().unwrap_or(u64::MAX)),
            100.0 * node.cycles as f64 / whole,
            width - (width / 4.0).min(0.7),
            ROW - 1.0,
            colour(node),
        );
        if let Some(label) = label(node.name, ((width - 5.0) / LETTER) as usize) {
            let (x, y, label) = (x + 3.0, y + 12.0, escape(&label));
            svg += &format!("<text x=\"{x:.1}\" y=\"{y}\">{label}</text>");
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}

fn label(name: &str, room: usize) -> Option<String> {
    match name.chars().count() {
        length if length <= room => Some(name.into()),
        _ => (room >= 4).then(|| name.chars().take(room - 1).chain(['…']).collect()),
    }
}

/// Tasks get warm colours, and interrupts cool ones. The shade comes from the function's name, so
/// that it is the same in every graph.
fn colour(node: &Node) -> String {
    let mix = |hash: u8, byte: u8| hash.wrapping_mul(31).wrapping_add(byte);
    let shade = node.name.bytes().fold(0, mix) % 80;
    let (red, green, blue) = match node.context {
        Context::Task => (250, 135 + shade, 70 + shade / 2),
        Context::Softirq => (110 + shade, 215, 160),
        Context::Hardirq | Context::Nmi => (110 + shade, 170 + shade / 2, 245),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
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
