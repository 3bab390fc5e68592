// SPDX-License-Identifier: GPL-2.0

//! Exports, as Perfetto's own trace processor reads them. `make test` installs that, and names its
//! directory in `PMUCLOCK_TRACE_PROCESSOR`.

#[allow(dead_code)]
mod machine;

use anyhow::Result;
use machine::Machine;
use pmuclock_analysis::export::{export, Axis, Recording};
use pmuclock_analysis::summary::Summary;
use pmuclock_formats::perfetto::{Entry, Perfetto};
use std::{env, fs, path::Path, process::Command};

const PROFILE: &[u8] = include_bytes!("data/jit.data");

fn perfetto(files: &[&[u8]]) -> Result<Vec<u8>> {
    let (directory, mut recordings, mut trace) = (tempfile::tempdir()?, Vec::new(), Vec::new());
    for (index, bytes) in files.iter().enumerate() {
        let path = directory.path().join(index.to_string());
        fs::write(&path, bytes)?;
        recordings.push(Recording::open(&path)?);
    }
    let axis = Axis::of(&recordings, false)?;
    let mut perfetto = Perfetto::new(&mut trace, &axis.machines)?;
    let sink = &mut |entry: &Entry| perfetto.add(entry);
    export(&recordings, &axis, &machine::gross(), sink, &mut |_| {})?;
    Ok(trace)
}

/// Exports the files, checks that the trace processor finds no fault, and gives each query's rows.
fn query<const N: usize>(files: &[&[u8]], queries: [&str; N]) -> [Vec<String>; N] {
    let trace = tempfile::NamedTempFile::new().unwrap();
    fs::write(&trace, perfetto(files).unwrap()).unwrap();
    let mut node = Command::new("node");
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/trace-processor.js"));
    node.arg(env::var_os("PMUCLOCK_TRACE_PROCESSOR").expect("run `make test ONLY=cargo`"));
    let faults =
        "select name from stats where value > 0 and (severity != 'info' or name glob '*misplaced*')
        union all select 'unfinished ' || name from slice where dur < 0";
    node.arg(trace.path()).arg(faults).args(queries);
    let output = node.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let text = String::from_utf8(output.stdout).unwrap();
    let mut lines = text.lines().map(str::to_owned);
    let mut rows = || Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()));
    assert_eq!(rows(), [""; 0]);
    queries.map(|_| rows())
}

const TOTALS: &str = "
    select name, extract_arg(arg_set_id, 'debug.context') as context, count(*),
        sum(extract_arg(arg_set_id, 'debug.self_cycles')),
        sum(coalesce(extract_arg(arg_set_id, 'debug.cycles_once'), extract_arg(arg_set_id, 'debug.cycles')))
    from slice where category = 'call' and context is not null group by 1, 2";

/// The rows that [`TOTALS`] should give, according to the report.
fn report(bytes: &[u8]) -> Vec<String> {
    let summary =
        Summary::of(&machine::open(bytes).unwrap(), 0, &machine::gross(), |_| {}).unwrap();
    let mut rows = Vec::new();
    for (function, sums) in summary.paths.functions.iter().zip(&summary.functions) {
        let (name, context) = (&function.name, function.context.name());
        let (calls, own, total) = (sums.calls, sums.own.net, sums.total.cycles.net);
        rows.extend((calls > 0).then(|| format!("{name}\t{context}\t{calls}\t{own}\t{total}")));
    }
    rows.sort();
    rows
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn slices_have_the_reports_totals_even_where_events_were_lost() {
    let mut machine = Machine::new(1);
    machine.run(10_000);
    // A stamp needs a sync record that is above it.
    (0..machine::CPUS).for_each(|cpu| machine.work(cpu));
    machine.sync_all();
    machine.events[1].lose(9, 100);
    let bytes = machine.bytes();
    let doubts = "select count(*) > 0 from args where key = 'debug.doubt'";
    let losses = "select extract_arg(arg_set_id, 'debug.count') from slice where category = 'loss'";
    let stays = "select count(*) > 100, max(depth) from slice where category = 'sched'";
    let [totals, doubts, losses, stays] = query(&[&bytes], [TOTALS, doubts, losses, stays]);
    assert_eq!(stays, ["1\t0"]);
    assert!(totals.len() > 30);
    assert_eq!(
        (totals, doubts, losses),
        (report(&bytes), vec!["1".into()], vec!["100".into()])
    );
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn a_profile_gives_samples_scheduling_and_frequency() {
    let tracks =
        "select distinct slice.category, track.name from slice join track on track.id = track_id
        where track.parent_id = (select id from track where name glob 'host:*') order by 1, 2";
    let stray = "select count(*) from slice as sample where category = 'sample' and not exists (
        select 1 from slice join track on track.id = track_id
        where track.name = 'CPU ' || extract_arg(sample.arg_set_id, 'debug.on_cpu')
            and sample.ts between slice.ts and slice.ts + slice.dur)";
    // The emulated CPUs ran at 1 GHz.
    let speeds = "select name, unit, cast(round(max(value), 0) as int) between 995 and 1010
        from counter join counter_track on counter_track.id = track_id group by 1";
    let [tracks, stray, speeds] = query(&[PROFILE], [tracks, stray, speeds]);
    assert!(
        tracks[0].starts_with("sample\tpmuclock-exampl "),
        "{tracks:?}"
    );
    assert_eq!(tracks[1..], ["sched\tCPU 0", "sched\tCPU 1"]);
    assert_eq!(stray, ["0"]);
    assert_eq!(
        speeds,
        ["CPU 0 frequency\tMHz\t1", "CPU 1 frequency\tMHz\t1"]
    );
}

/// Where the profile's records of one type start.
fn records_of(kind: u32) -> Vec<usize> {
    let word = |at: usize| u64::from_le_bytes(PROFILE[at..at + 8].try_into().unwrap()) as usize;
    let (start, end) = (word(40), word(40) + word(48));
    let next = |&at: &usize| Some(at + (word(at) >> 48)).filter(|&next| next < end);
    let all = std::iter::successors(Some(start), next);
    all.filter(|&at| word(at) as u32 == kind).collect()
}

/// How many stays a profile has, and how long they last together.
fn stays(profile: &[u8]) -> [u64; 2] {
    let totals = "select count(*), sum(dur) from slice where category = 'sched'";
    let [rows] = query(&[profile], [totals]);
    let (count, time) = rows[0].split_once('\t').unwrap();
    [count, time].map(|number| number.parse().unwrap())
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn a_profiles_stay_lasts_until_its_task_exits() {
    const EXIT: u32 = 4;
    const UNTHROTTLE: u8 = 6;
    let mut without = PROFILE.to_vec();
    for at in records_of(EXIT) {
        without[at] = UNTHROTTLE;
    }
    assert!(stays(PROFILE)[1] > stays(&without)[1]);
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn a_profiles_switch_that_goes_back_in_time_is_left_out() {
    const SWITCH: u32 = 14;
    const OUT: u8 = 1 << 5;
    // A switch's record has a header, the task and the stamp. The rest depends only on its CPU.
    let mut arrivals = records_of(SWITCH);
    arrivals.retain(|at| PROFILE[at + 5] & OUT == 0);
    let cpu = |at: usize| &PROFILE[at + 24..at + usize::from(PROFILE[at + 6])];
    let last = *arrivals.last().unwrap();
    let first = *arrivals.iter().find(|&&at| cpu(at) == cpu(last)).unwrap();
    let mut disordered = PROFILE.to_vec();
    disordered.copy_within(first + 16..first + 24, last + 16);
    assert_eq!(stays(&disordered)[0], stays(PROFILE)[0] - 1);
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn a_stay_with_unseen_switches_inside_is_left_out() {
    let mut machine = Machine::new(4);
    for _ in 0..2000 {
        machine.run(1);
        (0..2 * machine::CPUS).for_each(|turn| machine.switch_unseen(turn / 2));
    }
    machine.sync_all();
    // Each CPU's last stay ends with no switch.
    let stays = "select count(*) <= 3 from slice where category = 'sched'";
    assert_eq!(query(&[&machine.bytes()], [stays]), [["1"]]);
}

#[test]
fn counts_are_never_given_as_time() {
    let error = |machine: &mut Machine| format!("{:#}", perfetto(&[&machine.bytes()]).unwrap_err());
    let mut machine = Machine::new(2);
    machine.run(100).finish().stats = "now ts: 1.5\n";
    assert!(error(&mut machine).contains("switched its clock"));
    machine.stats = "now ts: 1\n";
    machine.sync.clear();
    assert!(error(&mut machine).contains("no sync records"));
}

#[test]
fn sync_records_are_read_once() {
    let read = || {
        let text = fs::read_to_string("/proc/thread-self/io").unwrap();
        let rchar = text.split_whitespace().nth(1).unwrap();
        rchar.parse::<usize>().unwrap()
    };
    let mut machine = Machine::new(5);
    (0..30_000).for_each(|_| machine.run(1).sync_all());
    let (bytes, before) = (machine.bytes(), read());
    // Opening the file looks for the note among the records' pages. That is not counted.
    machine::open(&bytes).unwrap();
    let opened = read();
    perfetto(&[&bytes]).unwrap();
    let times = (read() - opened - (opened - before)) as f64 / bytes.len() as f64;
    assert!(times < 1.5, "the file was read {times} times");
}

#[test]
fn damage_never_panics() {
    let trace = Machine::new(3).run(300).finish().bytes();
    let mut accepted = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = [&trace[..], PROFILE][seed as usize % 2].to_vec();
        for _ in 0..random.u8(1..6) {
            let at = random.usize(..bytes.len() / 4) * 4;
            let value = [0, u32::MAX, random.u32(..64), random.u32(..)][random.usize(..4)];
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        accepted += u32::from(perfetto(&[&bytes]).is_ok());
    }
    assert!((50..300).contains(&accepted), "{accepted} were accepted");
}
