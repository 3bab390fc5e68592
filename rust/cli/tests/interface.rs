// SPDX-License-Identifier: GPL-2.0

//! The command's options and the library's interface are kept as text in `data/`, so that a change
//! to either shows in review. `UPDATE_EXPECT=1 cargo test --test interface` rewrites that text.

use expect_test::expect_file;
use std::process::Command;

fn help(command: &[&str]) -> String {
    let mut pmuclock = Command::new(env!("CARGO_BIN_EXE_pmuclock"));
    String::from_utf8(pmuclock.arg("help").args(command).output().unwrap().stdout).unwrap()
}

#[test]
fn the_options_are_as_recorded() {
    let (top, mut text) = (help(&[]), String::new());
    let commands = top.split("Commands:\n").nth(1).unwrap().lines();
    for command in commands
        .map_while(|line| line.split_whitespace().next())
        .filter(|&it| it != "help")
    {
        let actions = ["attach", "detach"].into_iter().filter(|_| command == "vm");
        let whole = help(&[command]) + &String::from_iter(actions.map(|it| help(&[command, it])));
        for line in whole.lines().map(str::trim) {
            // Two spaces separate an option from its description, which is not recorded.
            if line.starts_with("Usage:") || line.starts_with('-') {
                text += &format!("{}\n", line.split("  ").next().unwrap());
            }
        }
    }
    expect_file!["data/options.txt"].assert_eq(&text);
}

#[test]
fn the_library_is_as_recorded() {
    let header = include_str!("../../lib/include/pmuclock.h");
    let code = header.split("/*").filter_map(|it| it.split_once("*/"));
    let code = String::from_iter(code.map(|(_comment, code)| code));
    let mut lines = Vec::from_iter(code.lines().map(str::trim_end));
    lines.retain(|line| !line.is_empty());
    for source in [
        include_str!("../../lib/src/lib.rs"),
        include_str!("../../lib/src/error.rs"),
        include_str!("../../lib/src/mode.rs"),
        include_str!("../../lib/src/region.rs"),
        include_str!("../../lib/src/thread.rs"),
    ] {
        let mut in_enum = false;
        for line in source.lines().filter(|line| !line.trim().starts_with("//")) {
            in_enum = line.starts_with("pub enum") || (in_enum && line != "}");
            let starts = ["pub ", "impl ", "#[derive", "#[non_exhaustive"];
            if in_enum || starts.iter().any(|start| line.trim().starts_with(start)) {
                lines.push(line.trim_end_matches(" {"));
            }
        }
    }
    expect_file!["data/library.txt"].assert_eq(&(lines.join("\n") + "\n"));
}
