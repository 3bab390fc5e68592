// SPDX-License-Identifier: GPL-2.0

//! Runs the tests and prints KTAP. Each test is a file in its group's directory.

mod kmemleak;
mod restless;
mod scenarios;
mod workload;

use clap::Parser;
use std::{process::ExitCode, time::Instant};
use testlib::{
    prelude::*,
    sandbox::{Outcome, Sandbox},
    throttle::Throttle,
};

struct Entry {
    group: &'static str,
    name: &'static str,
    test: Test,
}

impl Entry {
    fn full_name(&self) -> String {
        format!("{}.{}", self.group, self.name)
    }

    fn matches(&self, word: &str) -> bool {
        word == self.group || word == self.name || word == self.full_name()
    }
}

macro_rules! suite {
    ($($group:ident: [$($name:ident),* $(,)?],)*) => {
        $(mod $group { $(pub mod $name;)* })*
        const SUITE: &[Entry] = &[$($(Entry {
            group: stringify!($group),
            name: stringify!($name),
            test: $group::$name::TEST,
        },)*)*];
    };
}

suite! {
    load: [
        status_describes_the_clocks,
        no_pmu_is_explained,
        unload_is_refused_in_use,
        unload_leaves_nothing,
        probes_attach_only_in_use,
        memory_is_a_page_per_cpu,
        killed_users_let_go,
        disarmed_kprobes_fail_closed,
        useless_probe_costs_its_feature,
        kprobes_may_be_optimised,
    ],
    lto: [costs_only_what_is_inlined],
    device: [unprivileged_user_gains_nothing, clock_cannot_be_set],
    ftrace: [
        selection_is_per_instance,
        selection_waits_for_ordering,
        bad_names_are_refused,
        stamps_print_as_counts,
        selection_under_writers,
        cat_hides_no_cpu,
        hist_trigger_takes_the_clock,
        many_instances_at_once,
    ],
    perf: [
        samples_lie_between_reads,
        groups_share_one_clock,
        children_inherit_the_clock,
        bad_clockids_are_refused,
    ],
    instructions: [counter_is_taken_only_in_use, r1_counts_as_perf_does, o2_stays_in_order],
    rings: [
        every_stamp_has_its_counts,
        records_are_never_anothers,
        requests_are_checked,
        counts_follow_hotplug,
        a_leap_leaves_a_gap,
    ],
    tools: [trace_cmd_records, perf_records_by_name, perf_keeps_symbols, selfcheck_passes],
    record: [
        tracing_is_left_as_found,
        follows_its_subject,
        flight_recording_converts,
        settings_left_behind,
        machine_changes_meanwhile,
        full_disk_keeps_what_fitted,
        any_ending_is_clean,
        samples_ride_with_calls,
    ],
    count: [
        events_match_perf_stat,
        events_follow_a_migration,
        too_few_counters_are_refused,
        instructions_convert_to_time,
    ],
    report: [
        totals_match_perf,
        subject_runs_during_a_fold,
        diff_finds_changes,
        samples_match_perf_report,
        guard_fails_on_more_instructions,
        selfcheck_checks_the_report,
        known_work,
        own_code_is_exact,
        trouble_is_reported,
        slowest_call_is_explained,
        plain_trace_cmd_file,
    ],
    exact: [r1_unread_overflows, r1_across_32_bits, r1_across_48_bits],
    leap: [r2_small_leap_is_refused],
    hybrid: [reads_are_direct_and_private, report_names_mixed_calls],
    counter: [
        usual_counter_is_taken,
        watchdog_is_left_alone,
        r2_moved_to_another_counter,
        r2_lost_and_regained,
        r2_leap_is_refused,
        full_at_load,
        only_some_cpus_count,
        barely_counting_is_refused,
    ],
    order: [
        o1_steps_only_at_switches,
        o2_migrations,
        o2_threads_pushed_around,
        o2_perf_records,
        o3_wakeups,
        o3_forks,
        o4_catches_up,
        o4_nohz_full_is_left_alone,
        raw_stays_with_its_cpu,
    ],
    sync: [
        fields_match_the_clocks,
        every_step_is_recorded,
        switches_idle_and_ticks_are_recorded,
        nothing_happens_while_disabled,
        event_holds_the_module,
    ],
    profile: [
        stamps_lie_within_the_bound,
        stock_perf_reads_the_output,
        each_clock_records,
        example_jit_resolves,
        python_jitdump_resolves,
        any_ending_restores_tracing,
        unconvertible_files_are_explained,
    ],
    library: [
        direct_reads_make_no_call,
        marker_lies_between_reads,
        exact_across_overflows,
        follows_the_counter,
        leap_is_refused,
        migrations_keep_order,
        pushed_threads_keep_their_cpu,
        any_thread_child_or_handler,
        opening_leaves_no_trace,
        access_changes_while_reading,
        fallbacks_say_why,
        page_is_guarded,
        examples_work,
        regions_reach_the_trace,
        thread_counts_its_own_cycles,
    ],
    export: [
        marker_lies_between_reads,
        totals_match_the_report,
        stock_traces,
        stock_profiles,
        request_crosses_guest_and_host,
    ],
    hotplug: [r2_offline_and_back, offline_at_load],
    suspend: [r2_suspend_to_ram],
    host: [
        k1_line_is_the_kernels,
        k1_scaled_counter,
        k3_clocksource_switch,
        k4_page_is_read_only,
        k4_vms_are_apart,
        k4_vcpu_beyond_the_page,
        mappings_are_limited,
        r3_guest_cycles,
        sync_has_the_hosts_counter,
        r3_mediated_vpmu,
        kvm_comes_and_goes,
    ],
    page: [
        version_1_is_accepted,
        k2_unplug_under_readers,
        k3_host_behind,
        k3_other_epoch_waits,
        k4_bad_pages_are_refused,
        k4_other_devices_are_left_alone,
        k4_mapping_follows_the_device,
        status_changes_nothing,
        library_reads_directly,
    ],
    guest: [
        k1_round_trips,
        k2_trapped_reads_are_reported,
        k3_every_scenario,
        k3_migration,
        k3_host_suspend,
        r3_mediated_guest_starts,
    ],
    guests: [
        planted_causes_are_named,
        a_guest_costs_only_its_part,
        samples_have_their_symbols,
        attach_can_be_repeated,
        page_is_cached,
        mte_guest_has_the_page,
    ],
    inject: [load_fails_at_each_step, load_fails_at_some_steps, selection_fails_at_each_step, refused_event_is_retried],
    stress: [r2_everything_at_once, reloads_under_traffic],
    soak: [ten_minutes],
}

/// kselftest's exit code for a run that tested nothing.
const SKIPPED: u8 = 4;

/// Test the module $PMUCLOCK_KO, and print KTAP
#[derive(Parser)]
#[command(name = "pmuclock-selftest", version)]
struct Args {
    /// List the tests and what they need
    #[arg(long)]
    list: bool,
    /// Leave out a test or a group
    #[arg(long, value_name = "NAME_OR_GROUP")]
    except: Vec<String>,
    /// Keep perf throttled on every CPU meanwhile
    #[arg(long)]
    throttled: bool,
    /// Be the program that a test profiles
    #[arg(long, hide = true)]
    workload: Option<workload::Stage>,
    /// What to run [default: every test that is not disruptive]
    #[arg(value_name = "NAME_OR_GROUP")]
    names: Vec<String>,
}

impl Args {
    fn selection(&self) -> Result<Vec<&'static Entry>> {
        for name in self.names.iter().chain(&self.except) {
            let known = SUITE.iter().any(|entry| entry.matches(name));
            ensure!(known, "no test or group is called {name}: see --list");
        }
        let among = |entry: &Entry, names: &[String]| names.iter().any(|name| entry.matches(name));
        let wanted = |entry: &&Entry| {
            let by_default = self.names.is_empty() && (self.list || !entry.test.disruptive);
            (by_default || among(entry, &self.names)) && !among(entry, &self.except)
        };
        Ok(SUITE.iter().filter(wanted).collect())
    }
}

fn main() -> ExitCode {
    testlib::nested::agent::serve_if_init();
    testlib::nested::login::relay_if_asked();
    run(&Args::parse()).unwrap_or_else(|error| {
        println!("Bail out! {error:#}");
        ExitCode::FAILURE
    })
}

fn run(args: &Args) -> Result<ExitCode> {
    if let Some(stage) = args.workload {
        return workload::run(stage).map(|()| ExitCode::SUCCESS);
    }
    let mut entries = args.selection()?;
    if args.list {
        for entry @ Entry { test, .. } in entries {
            let mark = if test.disruptive { " disruptive" } else { "" };
            println!("{:<42} {:?}{mark}", entry.full_name(), test.needs());
        }
        return Ok(ExitCode::SUCCESS);
    }
    println!("KTAP version 1");
    if !nix::unistd::geteuid().is_root() {
        println!("1..0 # SKIP the tests load a module: run them as root");
        return Ok(SKIPPED.into());
    }
    let _throttle = args.throttled.then(Throttle::begin).transpose()?;
    let mut sandbox = Sandbox::new()?;
    if kmemleak::begin()? {
        entries.push(&kmemleak::ENTRY);
    }
    println!("1..{}", entries.len());
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (number, entry) in (1..).zip(entries) {
        let start = Instant::now();
        let outcome = entry.test.run_in(&mut sandbox, entry.name)?;
        let time = format!("time={:.1}s", start.elapsed().as_secs_f64());
        let (count, result, directive) = match outcome {
            Outcome::Pass => (&mut passed, "ok", time),
            Outcome::Fail => (&mut failed, "not ok", time),
            Outcome::Skip(reason) => (&mut skipped, "ok", format!("SKIP {reason}")),
        };
        *count += 1;
        println!("{result} {number} {} # {directive}", entry.full_name());
    }
    note!("Totals: pass:{passed} fail:{failed} skip:{skipped}");
    Ok(match (passed, failed) {
        (0, 0) => SKIPPED.into(),
        (_, 0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}
