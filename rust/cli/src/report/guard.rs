// SPDX-License-Identifier: GPL-2.0

//! `--fail-above`, which turns a comparison into an exit status.

use super::diff::{Change, Diff};

/// Statuses 1 and 2 are taken by other failures and by a wrong command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Passed = 0,
    Exceeded = 3,
    /// The recordings cannot settle it. That is no pass, or a noisy test would guard nothing.
    Undecided = 4,
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.strip_suffix('%').unwrap_or(text).parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("give a percentage of 0 or more, such as 2.5"),
    }
}

/// Gives the status, and a sentence that explains it.
pub fn judge(diff: &Diff, limit: f64) -> (Status, String) {
    let old = diff.old.total_cycles;
    let percent = |count: f64| 100.0 * count / old.max(1) as f64;
    let growth = percent(diff.new.total_cycles as f64 - old as f64);
    let (unit, margin) = (&diff.new.unit, percent(diff.margin_cycles as f64));
    let found = format!("the total of {unit} differs by {growth:+.2}% ± {margin:.2}%");
    let status = status(diff.change, growth > limit);
    let sentence = match status {
        Status::Passed => format!("passed: {found}, and the limit is +{limit}%"),
        Status::Exceeded => format!("failed: {found}, which is above the limit of +{limit}%"),
        Status::Undecided if diff.change == Change::Unknown => {
            "undecided: a recording lacks calls, so the totals cannot be compared: \
             mend what the warnings name, and record again"
                .into()
        }
        Status::Undecided => format!(
            "undecided: {found}, which is above the limit of +{limit}% but inside its margin: \
             raise the limit, or make the margin smaller by recording both in one boot"
        ),
    };
    (status, sentence)
}

fn status(change: Change, is_above_limit: bool) -> Status {
    match change {
        Change::Unknown => Status::Undecided,
        _ if !is_above_limit => Status::Passed,
        Change::More => Status::Exceeded,
        _ => Status::Undecided,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_told_neither_passes_nor_is_called_a_change() {
        assert_eq!(status(Change::None, true), Status::Undecided);
        assert_eq!(status(Change::Unknown, false), Status::Undecided);
        assert_eq!(status(Change::None, false), Status::Passed);
    }
}
