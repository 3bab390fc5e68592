# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The suite and the benchmarks, installed, as on real hardware.

the_suite_and_the_benchmarks_run() {
	# The benchmarks' files would take an hour to record at their full size.
	follow user selftests 'install-selftests' '/bench/s/env/& PMUCLOCK_EMULATED=1/'
}

tests_are_chosen() {
	# The whole suite has just run.
	follow root selftests '--list' '/all but/d'
}

step the_suite_and_the_benchmarks_run
step tests_are_chosen
