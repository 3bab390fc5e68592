# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The suite and the benchmarks, installed, with nothing of the lab's to lean on.

the_suite_and_the_benchmarks_run() {
	follow user selftests 'install-selftests'
}

tests_are_chosen() {
	# The whole suite has just run.
	follow root selftests '--list' '/all but/d'
}

step the_suite_and_the_benchmarks_run
step tests_are_chosen
