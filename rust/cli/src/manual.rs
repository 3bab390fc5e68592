// SPDX-License-Identifier: GPL-2.0

//! `pmuclock manual` and `pmuclock completions`, both made from the command line's definition.

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::Man;
use std::{
    io::{self, Write},
    process::ExitCode,
};

/// One page, with a section for each subcommand.
pub fn manual(mut command: clap::Command) -> Result<ExitCode> {
    command = command.disable_help_subcommand(true);
    command.build();
    let mut out = io::stdout().lock();
    let page = Man::new(command.clone());
    page.render_title(&mut out)?;
    page.render_name_section(&mut out)?;
    page.render_synopsis_section(&mut out)?;
    for subcommand in command.get_subcommands().filter(|c| !c.is_hide_set()) {
        let mut text = Vec::new();
        let page = Man::new(subcommand.clone());
        page.render_synopsis_section(&mut text)?;
        page.render_description_section(&mut text)?;
        page.render_options_section(&mut text)?;
        let name = subcommand.get_name().to_uppercase();
        writeln!(out, ".SH \"PMUCLOCK {name}\"")?;
        for line in String::from_utf8(text)?.lines() {
            // The subcommand's own headings become paragraphs of its section.
            let line = if line.starts_with(".SH") { ".PP" } else { line };
            writeln!(out, "{line}")?;
        }
    }
    writeln!(
        out,
        ".SH \"SEE ALSO\"\n\\fBperf\\-record\\fR(1), \\fBtrace\\-cmd\\fR(1)"
    )?;
    Ok(ExitCode::SUCCESS)
}

pub fn completions(mut command: clap::Command, shell: Shell) -> Result<ExitCode> {
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut command, "pmuclock", &mut text);
    io::stdout().write_all(&text)?;
    Ok(ExitCode::SUCCESS)
}
