// SPDX-License-Identifier: GPL-2.0

//! The flame graph in a real browser, with a mouse and a keyboard.

use crate::{browser::Browser, json, report, with_samples, MARKUP, PROFILE, RECORDINGS};
use serde::Deserialize;
use std::collections::BTreeSet;
use tempfile::TempDir;

/// The width of a box that fills the graph, less the gap beside it.
const FULL: f64 = 1179.3;

#[derive(Debug, Deserialize)]
struct Shown {
    title: String,
    label: String,
    width: f64,
    fill: String,
}

fn open(dir: &TempDir, arguments: &[&str]) -> Browser {
    report(dir, &[arguments, &["--flamegraph", "graph.svg"]].concat());
    Browser::open(&dir.path().join("graph.svg"))
}

fn boxes(browser: &mut Browser) -> Vec<Shown> {
    let boxes = browser.evaluate(
        "[...document.getElementById('boxes').children].map(({ children: [title, rect, text] }) => ({
            title: title.textContent, label: text.textContent, fill: rect.getAttribute('fill'),
            width: rect.getBoundingClientRect().width }))",
    );
    serde_json::from_value(boxes).unwrap()
}

/// Expects exactly these boxes, each with its fraction of the graph's width.
#[track_caller]
fn expect(browser: &mut Browser, expected: &[(&str, f64)]) {
    let boxes = boxes(browser);
    let is_right = |(shown, (name, fraction)): (&Shown, &(&str, f64))| {
        shown.label == *name && (shown.width - fraction * FULL).abs() < 1.0
    };
    let are_right = boxes.len() == expected.len() && boxes.iter().zip(expected).all(is_right);
    assert!(are_right, "{boxes:#?}");
}

fn click_box(browser: &mut Browser, title: &str) {
    browser.click(&format!(
        "[...document.querySelectorAll('title')].find(it => it.textContent.startsWith({title:?})).nextSibling"
    ));
}

/// Types `text` in place of the last search, and gives what the graph says that it found.
fn search(browser: &mut Browser, text: &str) -> String {
    browser.press("Escape", 27);
    browser.click("document.getElementById('search')");
    browser.write(text);
    let found = browser.evaluate("document.getElementById('found').textContent");
    found.as_str().unwrap().into()
}

fn expect_no_error_and_no_request(browser: &Browser) {
    assert_eq!(browser.count("Runtime.exceptionThrown"), 0);
    // The one request is for the file itself.
    assert_eq!(browser.count("Network.requestWillBeSent"), 1);
}

#[test]
#[ignore = "needs Chromium"]
fn it_zooms_searches_and_changes_its_counter() {
    let dir = with_samples();
    let browser = &mut open(&dir, &[PROFILE]);
    let (all, main) = (("all", 1.0), ("main", 1.0));
    let whole = [
        all,
        main,
        ("parse", 0.1),
        ("parse", 0.1),
        ("work", 0.9),
        ("parse", 0.6),
    ];
    expect(browser, &whole);
    click_box(browser, "work:");
    expect(browser, &[all, main, ("work", 1.0), ("parse", 2.0 / 3.0)]);
    browser.click("document.getElementById('reset')");
    expect(browser, &whole);

    // A match inside a match counts once, and a box that is too narrow to draw counts too.
    assert_eq!(search(browser, "PARSE"), "Found: 699,900 cycles, 69.99%");
    let marked = boxes(browser).into_iter().filter(|it| it.fill == "#e680ff");
    assert_eq!(Vec::from_iter(marked.map(|it| it.label)), ["parse"; 3]);
    assert_eq!(
        search(browser, "^(tiny|work)$"),
        "Found: 900,100 cycles, 90.01%"
    );
    assert_eq!(search(browser, "("), "Found: 0 cycles, 0.00%");

    browser.evaluate("document.getElementById('counter').focus()");
    browser.press("ArrowDown", 40);
    assert_eq!(search(browser, "work"), "Found: 30 cache-misses, 75.00%");
    let markup = &boxes(browser)[2];
    assert_eq!(
        markup.title,
        format!("{MARKUP}: 0 cycles, 0.00%\n10 cache-misses, 25.00%")
    );
    assert!((markup.width - FULL / 4.0).abs() < 1.0);
    assert_eq!(
        browser.evaluate("document.querySelectorAll('script').length"),
        1
    );
    expect_no_error_and_no_request(browser);
}

#[test]
#[ignore = "needs Chromium"]
fn a_difference_is_drawn_alike_with_and_without_the_script() {
    let (dir, arguments) = (
        tempfile::tempdir().unwrap(),
        [RECORDINGS[0], "--diff", RECORDINGS[1]],
    );
    let browser = &mut open(&dir, &arguments);
    let shown = boxes(browser);
    let file = std::fs::read_to_string(dir.path().join("graph.svg")).unwrap();
    let drawn = Vec::from_iter(file.lines().filter(|line| line.starts_with("<g><title>")));
    assert!(shown.len() > 50 && shown.len() == drawn.len());
    for (shown, line) in shown.iter().zip(drawn) {
        let width = line.split("width=\"").nth(1).unwrap().split('"').next();
        let width: f64 = width.unwrap().parse().unwrap();
        let is_alike = line.contains(&shown.title) && line.contains(&shown.fill);
        assert!(
            is_alike && (width - shown.width).abs() < 0.1,
            "{line} {shown:?}"
        );
    }

    // Zooming in shows the boxes that were too narrow before.
    let callers = shown.iter().filter(|it| (3.0..100.0).contains(&it.width));
    let before = BTreeSet::from_iter(shown.iter().map(|it| &it.title));
    let reveals = |caller: &Shown| {
        browser.press("Escape", 27);
        click_box(browser, &caller.title);
        boxes(browser).iter().any(|it| !before.contains(&it.title))
    };
    assert!({ callers }.any(reveals));
    expect_no_error_and_no_request(browser);
}

#[test]
fn the_root_has_the_reports_grand_total() {
    let dir = &tempfile::tempdir().unwrap();
    for file in RECORDINGS {
        let svg = report(dir, &[file, "--flamegraph", "-"]).replace(',', "");
        let total = &json(dir, &[file])["total_cycles"];
        assert!(svg.contains(&format!("<title>all: {total} cycles 100.00%")));
    }
}

#[test]
fn only_what_the_table_calls_a_change_has_a_colour() {
    let (dir, [new, old]) = (tempfile::tempdir().unwrap(), RECORDINGS);
    let same = report(&dir, &[new, "--diff", new, "--flamegraph", "-"]);
    let boxes = Vec::from_iter(same.lines().filter(|line| line.starts_with("<g><title>")));
    assert!(boxes.len() > 50 && boxes.iter().all(|it| it.contains("#dddddd")));

    let svg = report(&dir, &[new, "--diff", old, "--flamegraph", "-"]);
    let diff = json(&dir, &[new, "--diff", old]);
    let mut seen = BTreeSet::new();
    for pair in diff["functions"].as_array().unwrap() {
        let title = format!("<g><title>{}: ", pair["new"]["function"].as_str().unwrap());
        let has = |fill| {
            svg.lines()
                .any(|it| it.starts_with(&title) && it.contains(fill))
        };
        match pair["self_change"].as_str().unwrap() {
            "more" => assert!(has("#ff6b5e"), "{pair}"),
            "less" => assert!(has("#62a0ff"), "{pair}"),
            _ => continue,
        }
        seen.insert(pair["self_change"].as_str());
    }
    assert_eq!(seen.len(), 2);
}
