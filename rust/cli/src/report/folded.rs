// SPDX-License-Identifier: GPL-2.0

//! Folded stacks, as flamegraph.pl, inferno and speedscope read them. Each line has a path's
//! functions with semicolons between them, and then what the last one counted by itself.

use super::{printable, tree::Tree};
use pmuclock_analysis::stacks::ROOT;

/// With `--diff`, a line has the old count and then the new one, as a differential graph needs.
pub fn write(tree: &Tree) -> String {
    let Tree { stacks, chosen, .. } = tree;
    let names = Vec::from_iter(stacks.functions.iter().map(|it| frame(&it.name)));
    let columns = Vec::from_iter(tree.old_column(*chosen).into_iter().chain([*chosen]));
    let (mut text, mut path) = (String::new(), Vec::new());
    for (node, depth) in stacks.depth_first().into_iter().filter(|it| it.0 != ROOT) {
        path.truncate(depth - 1);
        path.push(names[stacks.nodes[node].function].as_str());
        let counts = columns.iter().map(|&column| stacks.own(column, node));
        if counts.clone().any(|count| count > 0) {
            text += &path.join(";");
            text.extend(counts.map(|count| format!(" {count}")));
            text += "\n";
        }
    }
    text
}

/// The format has no quoting. A semicolon would split the name in two, and a number after a space
/// at its end would be read as a count.
fn frame(name: &str) -> String {
    let name = printable(name.trim()).replace(';', ":");
    match name.rsplit_once(' ') {
        Some((start, end)) if end.parse::<f64>().is_ok() => format!("{start}_{end}"),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_frame() {
        let frames = ["<[u8; 4] as A>::f", "step 2", "a\nb"].map(super::frame);
        assert_eq!(frames, ["<[u8: 4] as A>::f", "step_2", "a?b"]);
    }
}
