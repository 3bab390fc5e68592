// SPDX-License-Identifier: GPL-2.0

//! The report of a profile.

use crate::{expect_failure, json, report, with_samples, PROFILE, RECORDINGS};
use expect_test::expect;
use pmuclock_formats::tracedat::attachments::{attach, Kind};
use std::fs::{self, File};

#[test]
fn every_form_gives_the_samples_sums() {
    let dir = &with_samples();
    let table = report(dir, &[PROFILE, "--limit", "3", "--counter", "cycles"]);
    expect![[r#"
        perf.data: 4 samples of cycles, which stand for 1,000,000 ± 2,034,655.

        samples  share     self          ±    total          ±  function, by cycles
              2  70.0%  699,900  1,824,780  699,900  1,824,780  parse  (app)
              1  30.0%  300,000    900,000  900,000  2,012,462  work  (app)
              1   0.0%      100        300      100        300  tiny  (app)
        (2 more: --limit 0 shows all)
    "#]]
    .assert_eq(&table.replace(PROFILE, "perf.data"));
    expect![[r#"
        main;parse;parse 99900
        main;rare;tiny 100
        main;work 300000
        main;work;parse 600000
    "#]]
    .assert_eq(&report(dir, &[PROFILE, "--folded"]));
    expect![[r#"
        function,object,event,samples,self,self_error,total,total_error
        work,/bin/app,cache-misses,1,30,90,30,90
        "</metadata>]]><script>document.title='x'</script>&""",/bin/app,cache-misses,1,10,30,10,30
        main,/bin/app,cache-misses,0,0,0,40,95
    "#]]
    .assert_eq(&report(
        dir,
        &[PROFILE, "--csv", "--counter", "cache_misses"],
    ));
    let json = json(dir, &[PROFILE]);
    assert!(json["kind"] == "samples" && json["format"] == 1);
    assert!(json["events"][0]["total"] == 1_000_000 && json["events"][1]["total"] == 40);
}

#[test]
fn a_recording_with_both_gives_its_calls_or_its_samples() {
    let dir = &with_samples();
    let both = dir.path().join("both.dat");
    fs::copy(RECORDINGS[0], &both).unwrap();
    let both = File::options().write(true).open(both).unwrap();
    attach(&both, Kind::Samples, &File::open(PROFILE).unwrap()).unwrap();
    let functions = |arguments: &[&str]| json(dir, arguments)["functions"].take();
    assert_eq!(functions(&["both.dat"]), functions(&[RECORDINGS[0]]));
    assert_eq!(functions(&["both.dat", "--samples"]), functions(&[PROFILE]));
    assert!(report(dir, &["both.dat", "--samples"]).contains("include the tracer's cost"));
}

#[test]
fn what_cannot_be_reported_is_explained() {
    let dir = &tempfile::tempdir().unwrap();
    expect_failure(dir, &[PROFILE], 1, "perf is not in PATH");
    expect_failure(dir, &[PROFILE, "--diff", PROFILE], 1, "perf diff");
    expect_failure(dir, &[RECORDINGS[0], "--samples"], 1, "--graph and --perf");
}
