// SPDX-License-Identifier: GPL-2.0

//! Finds the options of `perf record` in a perf command line, and the values of `-k` among them.
//!
//! This follows `handle_options` in tools/perf/perf.c and tools/lib/subcmd/parse-options.c. It
//! needs to know only which options consume the next argument. The value of one that it does not
//! know looks like the start of the workload, so the rest is left alone.

use std::{ffi::OsString, iter::Peekable, os::unix::ffi::OsStrExt};

/// perf's own options that take the next argument. They cannot be abbreviated.
const GLOBAL_VALUED: &str = "--buildid-dir --debug --debug-file --debugfs-dir";
/// perf's own options that stand for a command.
const GLOBAL_FINAL: &str = "--help --version -h -v -vv";

/// The commands whose `record`, which may be abbreviated, passes its options on to `perf record`.
const RECORDING_TOOLS: &str = "c2c kmem kvm kwork lock mem sched timechart";

/// Short options whose value is the rest of the argument, or else the next argument.
const SHORT_VALUED: &[u8] = b"CDFGcejkmoprtu";
/// Short options whose value is the rest of the argument, or else absent.
const SHORT_OPTIONAL: &[u8] = b"ISz";

/// Long options whose value follows `=`, or else is the next argument.
const LONG_VALUED: &str = "affinity branch-filter call-graph cgroup clang-opt clang-path clockid \
    control count cpu delay event filter freq max-size mmap-flush mmap-pages \
    num-thread-synthesize off-cpu-thresh output pfm-events pid proc-map-timeout realtime \
    setup-filter switch-max-files switch-output-event synth tid uid vmlinux";
/// Options in their own right that would otherwise abbreviate one of the above.
const LONG_NOT_VALUED: &str = "off-cpu switch-output";

/// The text from byte `offset` of argument `index` to that argument's end.
#[derive(Debug, PartialEq)]
pub struct Value {
    pub index: usize,
    pub offset: usize,
}

/// Finds the values of `-k` and `--clockid`. `args` leaves out the program's name.
pub fn clock_values(args: &[OsString]) -> Vec<Value> {
    let mut args = args.iter().map(|arg| arg.as_bytes()).enumerate().peekable();
    if !records(&mut args.by_ref().map(|(_, arg)| arg)) {
        return Vec::new();
    }
    // `--c` would abbreviate other options too.
    let is_clock = |name: Name| name.is("k", "clockid") && !matches!(name, Name::Long([] | [_]));
    let options = parse(&mut args).into_iter();
    Vec::from_iter(options.filter_map(|(name, value)| value.filter(|_| is_clock(name))))
}

/// One option of `perf record`.
pub enum Name<'a> {
    Short(u8),
    Long(&'a [u8]),
}

impl Name<'_> {
    pub fn is(&self, letter: &str, long: &str) -> bool {
        match *self {
            Self::Short(short) => letter.as_bytes() == [short],
            // `--timestamp` is an option in its own right.
            Self::Long(name) => name != b"timestamp" && long.as_bytes().starts_with(name),
        }
    }
}

/// Gives each option of `perf record`, with the place of its value if it takes one. `args` are
/// numbered, and are consumed up to `--` or the start of the workload.
pub fn parse<'a>(
    args: &mut Peekable<impl Iterator<Item = (usize, &'a [u8])>>,
) -> Vec<(Name<'a>, Option<Value>)> {
    let mut options = Vec::new();
    let is_option = |(_, arg): &(usize, &[u8])| matches!(arg, [b'-', _, ..]) && *arg != b"--";
    while let Some((index, arg)) = args.next_if(is_option) {
        // `offset` is where a value within the same argument would start.
        let (name, is_valued, offset) = if let Some(rest) = arg.strip_prefix(b"--") {
            let equals = rest.iter().position(|&byte| byte == b'=');
            let name = &rest[..equals.unwrap_or(rest.len())];
            // perf takes any unambiguous prefix of a name, and rejects the others anyway.
            let is_valued = words(LONG_VALUED).any(|word| word.starts_with(name))
                && words(LONG_NOT_VALUED).all(|word| word != name);
            (Name::Long(name), is_valued, equals.map(|at| at + 3))
        } else {
            // In a cluster of letters, the first that can have a value takes all that follows.
            let takes_rest = |c| SHORT_VALUED.contains(c) || SHORT_OPTIONAL.contains(c);
            let at = arg.iter().position(takes_rest).unwrap_or(arg.len() - 1);
            options.extend(arg[1..at].iter().map(|&letter| (Name::Short(letter), None)));
            let offset = Some(at + 1).filter(|&offset| offset < arg.len());
            (
                Name::Short(arg[at]),
                SHORT_VALUED.contains(&arg[at]),
                offset,
            )
        };
        let value = match offset {
            _ if !is_valued => None,
            Some(offset) => Some(Value { index, offset }),
            None => args.next().map(|(index, _)| Value { index, offset: 0 }),
        };
        options.push((name, value));
    }
    options
}

fn words(list: &str) -> impl Iterator<Item = &[u8]> {
    list.split(' ').map(str::as_bytes)
}

/// Consumes all that comes before the options of `perf record`, and tells whether those follow.
fn records<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> bool {
    match command(args) {
        Some(b"record") => true,
        Some(tool) if words(RECORDING_TOOLS).any(|word| word == tool) => {
            let mut own = args.take_while(|&arg| arg != b"--");
            own.any(|arg| arg.len() > 2 && b"record".starts_with(arg))
        }
        _ => false,
    }
}

/// Consumes perf's own options and the command's name.
fn command<'a>(args: &mut impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    loop {
        let arg = args.next()?;
        if !arg.starts_with(b"-") || words(GLOBAL_FINAL).any(|word| word == arg) {
            return Some(arg);
        }
        if words(GLOBAL_VALUED).any(|word| word == arg) {
            args.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that exactly the words `YES` in each line are found.
    fn check(lines: &[&str]) {
        for line in lines {
            let args: Vec<OsString> = line.split(' ').map(Into::into).collect();
            let expected = line.split(' ').enumerate().filter_map(|(index, arg)| {
                let offset = arg.find("YES")?;
                Some(Value { index, offset })
            });
            assert_eq!(clock_values(&args), Vec::from_iter(expected), "{line}");
        }
    }

    #[test]
    fn every_spelling() {
        check(&[
            "record -k YES",
            "record -kYES",
            "record -agk YES",
            "record -agkYES",
            "record --clockid YES",
            "record --clockid=YES",
            "record --clock YES",
            "record --cl=YES",
            "record -k YES --no-clockid -k YES",
        ]);
    }

    #[test]
    fn global_options() {
        check(&[
            "--no-pager -p record -k YES",
            "--debug verbose=2 --exec-path=x record -k YES",
            "--buildid-dir record record -k YES",
            "--debug-file record report -k no",
            "--help record -k no",
        ]);
    }

    #[test]
    fn other_commands() {
        check(&[
            "report -k no",
            "stat record -k no",
            "sched latency -k no",
            "sched -i x rec -k YES",
            "kvm --guest stat record -a -k YES",
            "mem -t load record -k YES app -k no",
            "lock contention -- record -k no",
        ]);
    }

    #[test]
    fn values_that_look_like_the_option() {
        check(&[
            "record -o -k no",
            "record -ok no",
            "record -go -kno -k YES",
            "record --output -k no",
            "record --outp --clockid=no -k YES",
            "record --output=-k no",
            "record -o -- -k YES",
            "record -Sk no",
            "record -Ik no",
            "record --c=no",
        ]);
    }

    #[test]
    fn the_workload_is_left_alone() {
        check(&[
            "record -- app -k no",
            "record -- -k no",
            "record app -k no",
            "record - -k no",
            "record -k YES app -k no",
            "record -e cycles -F 99 --call-graph fp -k YES app --clockid=no",
            "record -z app -k no",
            "record --switch-output app -k no",
            "record --off-cpu app -k no",
            "record --no-output app -k no",
            "record --switch-output-e x --off-cpu-t 1 -z -k YES",
        ]);
    }

    #[test]
    fn unfinished_lines() {
        check(&["", "--debug", "record", "record -k", "record --clockid"]);
    }
}
