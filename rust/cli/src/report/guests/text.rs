// SPDX-License-Identifier: GPL-2.0

//! What a host cost its guests, for a terminal and as CSV.

use super::model::{Cause, Guest, Reason, Report, Served, Site, Wait};
use crate::report::table::{lay_out, preamble, Column};
use crate::report::{csv, grouped};
use serde_json::json;
use std::fmt;

/// How many of one reason's causes and servers a table shows.
const FEW: usize = 3;
const COLUMNS: &str =
    "reason,count,total_ns,error_ns,asleep_ns,idle_ns,wait_ns,median_ns,p90_ns,p99_ns,max_ns";

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.task)?;
        if let Some(pid) = self.pid {
            write!(f, "-{pid}")?;
        }
        write!(f, " in {}", self.function)?;
        self.within
            .iter()
            .try_for_each(|call| write!(f, ", from {call}"))
    }
}

fn milliseconds(ns: u64) -> String {
    format!("{}.{:03} ms", grouped(ns / 1_000_000), ns / 1000 % 1000)
}

pub fn heading(report: &Report) -> String {
    let count = report.guests.len();
    let guests = if count == 1 { "guest" } else { "guests" };
    let line = format!(
        "{}: a host and {count} {guests}. Times are nanoseconds.",
        report.file
    );
    preamble(vec![line], &report.warnings)
}

/// Says where a guest's time went, and what took its CPUs.
pub fn overview(guest: &Guest, limit: usize) -> String {
    let threads = guest
        .vcpus
        .iter()
        .map(|it| format!("{} on {}", it.cpu, it.host_thread));
    let [recorded, ran, exits, error, waits] = [
        guest.recorded_ns,
        guest.ran_ns,
        guest.exit_ns,
        guest.error_ns,
        guest.wait_ns,
    ]
    .map(milliseconds);
    let text = format!(
        "\n{} ({}), for {recorded}. Its CPUs and their host threads: {}.\n\
         Its tasks ran for {ran}. Exits took {exits} ± {error}, and waits for a host CPU {waits}.\n",
        guest.name,
        guest.command,
        Vec::from_iter(threads).join(", "),
    );
    let columns: &[Column<Wait>] = &[
        ("waits", |wait| grouped(wait.count)),
        ("total", |wait| grouped(wait.total_ns)),
        ("longest", |wait| grouped(wait.longest_ns)),
        ("at", |wait| {
            let at = wait.longest_at_ns;
            format!("{}.{:06}", at / 1_000_000_000, at / 1000 % 1_000_000)
        }),
    ];
    let name = |wait: &Wait| {
        let most = wait.victims.first().map(|victim| {
            let share = 100.0 * victim.total_ns as f64 / wait.total_ns as f64;
            format!(": {} ({share:.0}%)", victim.site)
        });
        format!(
            "{}-{}{}",
            wait.host_task,
            wait.host_pid,
            most.unwrap_or_default()
        )
    };
    let heading = "the host task that had the CPU: what it held up most";
    text + &lay_out(
        &Vec::from_iter(&guest.waits),
        columns,
        (heading, &name),
        limit,
    )
}

pub fn table(report: &Report, limit: usize) -> String {
    let guest = |guest| overview(guest, limit) + &exits(guest, limit);
    heading(report) + &String::from_iter(report.guests.iter().map(guest))
}

fn exits(guest: &Guest, limit: usize) -> String {
    let columns: &[Column<Reason>] = &[
        ("exits", |row| grouped(row.count)),
        ("total", |row| grouped(row.total_ns)),
        ("±", |row| grouped(row.error_ns)),
        ("asleep", |row| grouped(row.asleep_ns)),
        ("median", |row| grouped(row.median_ns)),
        ("p90", |row| grouped(row.p90_ns)),
        ("p99", |row| grouped(row.p99_ns)),
        ("max", |row| grouped(row.max_ns)),
    ];
    let reasons = Vec::from_iter(&guest.reasons);
    let text = lay_out(
        &reasons,
        columns,
        ("reason", &|row| row.reason.clone()),
        limit,
    );

    let few = if limit == usize::MAX { limit } else { FEW };
    let causes = reasons
        .iter()
        .flat_map(|&row| row.causes.iter().take(few).map(move |it| (row, it)));
    let causes = Vec::from_iter(causes);
    let columns: &[Column<(&Reason, &Cause)>] = &[
        ("exits", |(_, cause)| grouped(cause.count)),
        ("total", |(_, cause)| grouped(cause.total_ns)),
        ("reason", |(row, _)| row.reason.clone()),
    ];
    let name = |(_, cause): &(_, &Cause)| cause.site.to_string();
    let text = text
        + &lay_out(
            &Vec::from_iter(&causes),
            columns,
            ("caused by", &name),
            limit,
        );

    let servers = reasons
        .iter()
        .flat_map(|&row| row.servers.iter().take(few).map(move |it| (row, it)));
    let servers = Vec::from_iter(servers);
    let columns: &[Column<(&Reason, &Served)>] = &[
        ("self", |(_, served)| grouped(served.self_ns)),
        ("reason", |(row, _)| row.reason.clone()),
    ];
    let name = |(_, served): &(_, &Served)| served.function.clone();
    text + &lay_out(
        &Vec::from_iter(&servers),
        columns,
        ("served by", &name),
        limit,
    )
}

/// A line for each guest and reason.
pub fn csv(report: &Report) -> String {
    let mut text = format!("guest,{COLUMNS}\n");
    for guest in &report.guests {
        for row in guest.reasons.iter().map(|row| json!(row)) {
            let cells = Vec::from_iter(COLUMNS.split(',').map(|name| csv::cell(&row[name])));
            text += &format!("{},{}\n", csv::cell(&json!(guest.name)), cells.join(","));
        }
    }
    text
}
