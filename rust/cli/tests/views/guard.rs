// SPDX-License-Identifier: GPL-2.0

//! `--fail-above`.

use crate::{expect_failure, json, report, run, RECORDINGS};

#[test]
fn the_status_follows_the_growth_of_the_total() {
    let dir = &tempfile::tempdir().unwrap();
    let mut totals = RECORDINGS.map(|it| {
        (
            json(dir, &[it, "--gross"])["total_cycles"]
                .as_u64()
                .unwrap(),
            it,
        )
    });
    totals.sort();
    let [(less, small), (more, large)] = totals;
    let growth = 100.0 * (more as f64 / less as f64 - 1.0);
    let [below, above] = [growth - 0.01, growth + 0.01].map(|it| it.to_string());

    // These recordings are so short that only their gross totals differ by more than the margin.
    let guard = |new, old, limit| [new, "--gross", "--diff", old, "--fail-above", limit];
    expect_failure(
        dir,
        &guard(large, small, &below),
        3,
        "failed: the total of cycles",
    );
    report(dir, &guard(large, small, &above));
    report(dir, &guard(small, large, "0"));
    report(dir, &guard(small, small, "0%"));

    // A guard that fails still writes its report.
    let drawn = [&guard(large, small, "1")[..], &["--flamegraph", "why.svg"]].concat();
    assert_eq!(run(dir, &drawn).status.code(), Some(3));
    assert!(dir.path().join("why.svg").exists());
}

#[test]
fn growth_inside_the_margin_is_no_pass() {
    let (dir, [a, b]) = (&tempfile::tempdir().unwrap(), RECORDINGS);
    let total = |file| json(dir, &[file])["total_cycles"].as_u64();
    let [old, new] = if total(a) < total(b) { [a, b] } else { [b, a] };
    let guard = [new, "--diff", old, "--fail-above", "1"];
    expect_failure(dir, &guard, 4, "inside its margin");
}

#[test]
fn a_limit_that_could_guard_nothing_is_refused() {
    let (dir, [new, old]) = (&tempfile::tempdir().unwrap(), RECORDINGS);
    for limit in ["nan", "inf", "-1", "", "ten"] {
        let limit = format!("--fail-above={limit}");
        expect_failure(dir, &[new, "--diff", old, &limit], 2, "give a percentage");
    }
    expect_failure(dir, &[new, "--fail-above", "1"], 2, "--diff");
    let other = [
        new,
        "--diff",
        old,
        "--fail-above",
        "1",
        "--counter",
        "branches",
    ];
    expect_failure(dir, &other, 1, "one of [\"cycles\"]");
}
