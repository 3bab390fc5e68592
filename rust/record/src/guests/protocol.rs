// SPDX-License-Identifier: GPL-2.0

//! What a host and the agent in its guest say to each other. Each message is one line of JSON.
//! Documentation/guests.md specifies the exchange.

use crate::Args;
use anyhow::{anyhow, ensure, Context, Result};
use clap::Parser;
use serde::{Deserialize, Serialize};
use std::{
    ffi::OsString,
    io::{self, BufRead, Read, Write},
    os::unix::ffi::OsStringExt,
    path::Path,
    time::Duration,
};

/// The agent's first line is this, followed by the version of the protocol.
pub const GREETING: &str = "pmuclock-agent: ";
pub const VERSION: &str = "1";
/// While an agent runs the workload, it says [`Reply::Alive`] this often.
pub const HEARTBEAT: Duration = Duration::from_millis(500);

/// Words of a command line, which need not be UTF-8.
pub type Words = Vec<Vec<u8>>;

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Asks whether the guest can record with these options, into a file of at most `most_bytes`.
    Check {
        options: Words,
        most_bytes: u64,
    },
    Prepare,
    Start,
    Run {
        command: Words,
    },
    Stop,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// `epoch` is that of the guest's `kvm_host`.
    Checked {
        epoch: String,
        boot_id: String,
    },
    Prepared,
    Started,
    Stopped,
    /// So many bytes of a trace.dat follow the line.
    File {
        bytes: u64,
    },
    Alive,
    /// The workload has ended, with this status as a shell gives it.
    Ended {
        status: u8,
    },
    /// The agent gives up, and sends nothing more.
    Failed {
        why: String,
    },
}

pub fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line).and_then(|()| out.flush())
}

/// Reads a line, or `most` bytes of a longer one. It is empty only at the end of the input.
pub fn line(input: &mut impl BufRead, most: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(most).read_until(b'\n', &mut line)?;
    Ok(line)
}

/// The recording that a guest makes for these options of `--guest-options`.
pub fn guest_args(options: &Words, output: &Path) -> Result<Args> {
    #[derive(Parser)]
    #[command(name = "--guest-options", disable_help_flag = true)]
    struct Options {
        #[command(flatten)]
        args: Args,
    }

    let fixed = ["", "--clock", "kvm_host", "-o"].map(OsString::from);
    let words = options.iter().cloned().map(OsString::from_vec);
    let parsed = Options::try_parse_from(fixed.into_iter().chain([output.into()]).chain(words));
    let complaint = |error: clap::Error| {
        let text = error.to_string();
        let first = text.lines().next().unwrap_or_default();
        anyhow!(first.trim_start_matches("error: ").to_owned())
    };
    const REMEDY: &str =
        "--guest-options takes -g, -e, -p, --perf, --args, --no-fold and the buffers' sizes";
    let args = parsed.map_err(complaint).context(REMEDY)?.args;
    let is_plain = args.count.is_empty() && args.command.is_empty() && !args.flight_recorder;
    ensure!(is_plain, REMEDY);
    Ok(args)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_guest_takes_only_the_options_that_make_sense_there() {
        let parse = |options: &str| {
            let words = options.split_terminator(' ').map(Vec::from).collect();
            super::guest_args(&words, "out".as_ref())
        };
        assert_eq!(parse("-g a -e b --perf=-g").unwrap().graph, ["a"]);
        assert!(parse("").unwrap().traces_functions());
        for wrong in "-o x|--clock mono|--guest x|--count cycles|-- ls|--help|a".split('|') {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
