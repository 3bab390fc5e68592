# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Under Secure Boot, after shim has enrolled both keys.

the_packaged_module_works() {
	has '\[integrity\]' </sys/kernel/security/lockdown
	follow user install 'make deb' '/modprobe/!d'
	as user 'sudo pmuclock selfcheck'
	[[ $(stat -c %G /dev/pmuclock/pmu_cycles) == pmuclock ]]
	as user 'sudo perf record -k pmu_cycles -o /tmp/perf.data true'
	rmmod pmuclock
}

the_packages_are_purged() {
	quote user install "sudo apt purge '*pmuclock*'"
	fails 'not found' modprobe pmuclock
}

the_module_signed_by_hand_works() {
	follow user install 'sudo make install'
}

step the_packaged_module_works
step the_packages_are_purged
step the_module_signed_by_hand_works
