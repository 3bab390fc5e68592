// SPDX-License-Identifier: GPL-2.0

//! Finds the values of `perf record -k` in a perf command line.
//!
//! This follows `handle_options` in tools/perf/perf.c and tools/lib/subcmd/parse-options.c. It
//! needs to know only which options consume the next argument. The value of one that it does not
//! know looks like the start of the workload, so the rest is left alone.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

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

/// An option that has a value.
struct Valued {
    is_clock: bool,
    /// Where the value starts, if it is in the same argument.
    attached: Option<usize>,
}

/// `args` leaves out the program's name.
pub fn clock_values(args: &[OsString]) -> Vec<Value> {
    let mut args = args.iter().map(|arg| arg.as_bytes()).enumerate();
    let mut values = Vec::new();
    if !records(&mut args.by_ref().map(|(_, arg)| arg)) {
        return values;
    }
    while let Some((index, arg)) = args.next() {
        let option = match arg {
            b"--" => break,
            [b'-', b'-', ..] => long(arg),
            [b'-', _, ..] => short(arg),
            _ => break,
        };
        let Some(option) = option else { continue };
        let value = match option.attached {
            Some(offset) => Some(Value { index, offset }),
            None => args.next().map(|(index, _)| Value { index, offset: 0 }),
        };
        values.extend(value.filter(|_| option.is_clock));
    }
    values
}

/// One option of `perf record`.
pub enum Name<'a> {
    Short(u8),
    Long(&'a [u8]),
}

impl Name<'_> {
    pub fn is(&self, short: Option<u8>, long: &str) -> bool {
        match *self {
            Self::Short(letter) => Some(letter) == short,
            // `--timestamp` is an option in its own right.
            Self::Long(name) => name != b"timestamp" && long.as_bytes().starts_with(name),
        }
    }
}

/// The options among `perf record`'s arguments. An error is a word that would start the workload.
pub fn list(args: &[OsString]) -> Vec<Result<Name<'_>, &OsString>> {
    let (mut args, mut names) = (args.iter(), Vec::new());
    while let Some(word) = args.next() {
        let valued = match word.as_bytes() {
            arg @ [b'-', b'-', _, ..] => {
                let name = arg[2..].split(|&byte| byte == b'=').next();
                names.extend(name.map(|name| Ok(Name::Long(name))));
                long(arg)
            }
            arg @ [b'-', first, ..] if *first != b'-' => {
                let end = arg.iter().position(takes_rest).unwrap_or(arg.len() - 1);
                names.extend(arg[1..=end].iter().map(|&letter| Ok(Name::Short(letter))));
                short(arg)
            }
            _ => {
                names.push(Err(word));
                break;
            }
        };
        if valued.is_some_and(|option| option.attached.is_none()) {
            args.next();
        }
    }
    names
}

fn takes_rest(letter: &u8) -> bool {
    SHORT_VALUED.contains(letter) || SHORT_OPTIONAL.contains(letter)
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

/// perf takes any unambiguous prefix of a name. It rejects the others, however they are read here.
fn long(arg: &[u8]) -> Option<Valued> {
    let equals = arg.iter().position(|&byte| byte == b'=');
    let name = &arg[2..equals.unwrap_or(arg.len())];
    if words(LONG_NOT_VALUED).any(|word| word == name) {
        return None;
    }
    let valued = words(LONG_VALUED).any(|word| word.starts_with(name));
    valued.then(|| Valued {
        is_clock: name.len() > 1 && b"clockid".starts_with(name),
        attached: equals.map(|at| at + 1),
    })
}

/// In a cluster, the first option that can have a value takes all that follows.
fn short(arg: &[u8]) -> Option<Valued> {
    let at = arg.iter().position(takes_rest)?;
    SHORT_VALUED.contains(&arg[at]).then(|| Valued {
        is_clock: arg[at] == b'k',
        attached: (at + 1 < arg.len()).then_some(at + 1),
    })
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
