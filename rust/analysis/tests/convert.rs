// SPDX-License-Identifier: GPL-2.0

//! Conversion of `data/jit.data` and `data/jit.dump`, whole and damaged. They come from
//! `pmuclock record --perf -- pmuclock-example-jit` under emulation, with the sync records that
//! are far from any stamp removed. Every later release must still be able to open them.

use anyhow::Result;
use pmuclock_analysis::convert::{Options, Plan};
use pmuclock_formats::{
    perf::{records::kind, Profile},
    sync::Timebase,
};
use std::{fs, io::Write, os::fd::AsRawFd};

const PROFILE: &[u8] = include_bytes!("data/jit.data");
const JITDUMP: &[u8] = include_bytes!("data/jit.dump");
const APPENDIX: &[u8] = b"pmuclock\x01\0\0\0";
/// The directory that the profile gives for the jitdump.
const RECORDED_IN: &[u8] = b"/tmp/pmuclock-fixture-directory";

fn open(bytes: &[u8]) -> Result<Profile> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Profile::new(file)
}

/// Where some bytes are in the profile.
fn find(wanted: &[u8]) -> usize {
    let mut windows = PROFILE.windows(wanted.len());
    windows.position(|window| window == wanted).unwrap()
}

struct Output {
    profile: Vec<u8>,
    jitdump: Vec<u8>,
}

/// Puts the jitdump where the profile will look, and converts both.
fn convert(profile: &[u8], jitdump: &[u8]) -> Result<Output> {
    let directory = tempfile::tempdir()?;
    let handle = fs::File::open(&directory)?;
    let pid = u32::from_le_bytes(JITDUMP[20..24].try_into()?);
    fs::write(directory.path().join(format!("jit-{pid}.dump")), jitdump)?;
    let (mut profile, size) = (profile.to_vec(), RECORDED_IN.len());
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let name = format!("{link:/<size$}");
    let at = find(&[RECORDED_IN, b"/jit-"].concat());
    if let Some(place) = profile.get_mut(at..at + size) {
        place.copy_from_slice(name.as_bytes());
    }

    let profile = open(&profile)?;
    let options = Options {
        to: Timebase::Mono,
        jit_directory: Some("/new".into()),
    };
    let plan = Plan::new(&profile, &options, &mut |_| {})?;
    let (mut profile, mut jitdump) = (Vec::new(), Vec::new());
    plan.write(&mut profile, &mut |_| {})?;
    plan.jitdumps
        .iter()
        .try_for_each(|(_, dump)| dump.write(&mut jitdump))?;
    Ok(Output { profile, jitdump })
}

fn error(profile: &[u8], jitdump: &[u8]) -> String {
    let error = convert(profile, jitdump).err().expect("it was accepted");
    format!("{error:#}")
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap())
}

#[test]
fn every_sample_follows_the_load_of_its_own_function() -> Result<()> {
    let output = convert(PROFILE, JITDUMP)?;
    assert_eq!(word(&output.jitdump, 32), 0, "the flags still name a clock");
    let (mut loads, mut rest) = (Vec::new(), &output.jitdump[40..]);
    while !rest.is_empty() {
        let is_b = rest[56..].starts_with(b"function_b");
        loads.push((word(rest, 8), word(rest, 32), is_b));
        rest = &rest[(word(rest, 0) >> 32) as usize..];
    }

    let profile = open(&output.profile)?;
    assert_eq!(profile.clock()?, Timebase::Mono);
    let (start, end) = profile.appendix()?.unwrap().span(Timebase::Mono);
    let (mut records, mut counts, mut renamed) = (profile.records()?, [0; 2], false);
    let mut switches = Vec::new();
    while let Some(record) = records.read()? {
        renamed |= record
            .mapped_file()
            .is_some_and(|name| name.starts_with(b"/new/jit-"));
        let Some(ns) = record.stamp() else { continue };
        assert!((start..end).contains(&ns));
        switches.extend(record.switches_out().map(|out| (ns, record.cpu(), out)));
        let offset = word(record.bytes, 8).wrapping_sub(loads[0].1);
        if record.kind == kind::SAMPLE && offset < 128 {
            let &(.., is_b) = loads.iter().rfind(|load| load.0 <= ns).unwrap();
            assert_eq!(is_b, offset >= 64);
            counts[usize::from(is_b)] += 1;
        }
    }
    assert!(renamed && counts[0] > 4 && counts[1] > 4, "{counts:?}");
    // The JIT compiles while it is on CPU 0.
    switches.sort_unstable();
    for load in &loads[1..] {
        let switch = switches.iter().rfind(|switch| switch.0 <= load.0);
        assert!(matches!(switch, Some((_, Some(0), false))), "{switch:?}");
    }
    Ok(())
}

#[test]
fn a_jitdump_on_another_clock_is_refused_by_both_names() {
    for (flags, clock) in [
        (0, "means mono"),
        (1, "timestamp counter"),
        (1u64 << 33, "pmu_cycles_raw"),
    ] {
        let mut jitdump = JITDUMP.to_vec();
        jitdump[32..40].copy_from_slice(&flags.to_le_bytes());
        let error = error(PROFILE, &jitdump);
        assert!(
            error.contains(clock) && error.replace(clock, "").contains("pmu_cycles"),
            "{error}"
        );
    }
}

#[test]
fn a_file_cut_anywhere_says_so() {
    let appendix = find(APPENDIX);
    assert!(error(&PROFILE[..appendix], JITDUMP).contains("no sync records"));
    let ends = (8..PROFILE.len())
        .step_by(97)
        .chain([appendix + 1, PROFILE.len() - 1]);
    for end in ends.filter(|&end| end != appendix) {
        let error = error(&PROFILE[..end], JITDUMP);
        assert!(error.contains("truncated"), "at {end}: {error}");
    }
}

#[test]
fn foreign_files_are_named() {
    for (bytes, name) in [
        (&b""[..], "empty"),
        (b"\x17\x08\x44tracing7\0", "trace.dat"),
        (b"2ELIFREP\0\0\0\0\0\0\0\x68", "big-endian"),
        (b"PERFILE2\x10\0\0\0\0\0\0\0", "pipe"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "unpack"),
        (b"#!/bin/sh\n", "not a perf.data"),
    ] {
        assert!(error(bytes, JITDUMP).contains(name), "{name}");
    }
}

/// `PMUCLOCK_FUZZ` gives another number of rounds.
#[test]
fn damage_never_panics_and_what_is_written_can_be_read() {
    let rounds = std::env::var("PMUCLOCK_FUZZ").map_or(1500, |text| text.parse().unwrap());
    let appendix = find(APPENDIX);
    let features = (word(PROFILE, 40) + word(PROFILE, 48)) as usize;
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut profile, mut jitdump) = (PROFILE.to_vec(), JITDUMP.to_vec());
        for _ in 0..random.u8(1..4) {
            let bytes = match random.u8(..7) {
                0 => &mut jitdump[..],
                1 => &mut profile[..word(PROFILE, 40) as usize],
                2 => &mut profile[features..][..512],
                3 => &mut profile[appendix..][..512],
                _ => &mut profile[..],
            };
            let value =
                [0, 8, u64::MAX, 1 << 63, random.u64(..512), random.u64(..)][random.usize(..6)];
            let size = 1 << random.u8(..4);
            let at = random.usize(..bytes.len() / size) * size;
            bytes[at..at + size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        let Ok(output) = convert(&profile, &jitdump) else {
            continue;
        };
        let reread = || {
            let profile = open(&output.profile)?;
            let mut records = profile.records()?;
            while records.read()?.is_some() {}
            anyhow::Ok(())
        };
        reread().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        accepted += 1;
    }
    assert!(
        accepted > rounds / 10 && accepted < rounds,
        "{accepted} were accepted"
    );
}

#[test]
fn bytes_around_the_appendix_do_not_hide_it() {
    let appendix = find(APPENDIX);
    let span = |bytes: &[u8]| {
        let profile = open(bytes).unwrap();
        let appendix = profile.appendix().unwrap();
        appendix.map(|appendix| appendix.span(Timebase::Mono))
    };
    let (before, after) = PROFILE.split_at(appendix);
    assert!(span(PROFILE).is_some());
    assert_eq!(span(&[PROFILE, &[7; 99]].concat()), span(PROFILE));
    assert_eq!(span(&[before, &[0; 99], after].concat()), span(PROFILE));
}
