# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A first day with pmuclock: installing it, each walk-through, and removing it.

TRACING=/sys/kernel/tracing

system_files() { find /usr/local "/lib/modules/$(uname -r)" ! -type d | sort; }

installs_as_the_readme_says() {
	system_files >/tmp/before
	follow user README 'sudo make install'
	rmmod pmuclock
}

installs_as_its_own_page_says() {
	follow user install 'sudo make install'
	as user 'pmuclock status' | has 'pmu_cycles +counting'
	as user 'man pmuclock' | has 'selfcheck'
	rmmod pmuclock
}

the_three_lines_work() {
	cp "$HERE/app" .
	follow root README 'insmod pmuclock.ko'
	has '\[pmu_cycles\]' <$TRACING/trace_clock
	perf evlist -v | has 'clockid: -77'
	fails 'in use' rmmod pmuclock
	echo local >$TRACING/trace_clock
}

the_group_gives_access() {
	as user '! test -r /dev/pmuclock/pmu_cycles'
	# shellcheck disable=SC2016
	quote user install 'sudo usermod -aG pmuclock "$USER"'
	as user 'test -r /dev/pmuclock/pmu_cycles'
}

programs_build_against_the_library() {
	local line
	cp examples/region.c app.c
	block library pkg-config | while IFS= read -r line; do
		as user "$line"$'\n./a.out\nrm a.out'
	done
}

perf_takes_the_clock() {
	follow root perf 'without the link'
	follow root perf 'record -k -77'
	perf script -F time | has '[0-9]'
}

traces_are_recorded() {
	local server
	follow root recording 'vfs_read -- ' | has ' vfs_read$| rw_verify_area$'
	sh -c 'while read -r _ </proc/net/tcp; do sleep 0.5; done' &
	server=$!
	follow root recording 'server.dat' "s/1234/$server/; \$s|^|$HERE/interrupt |"
	kill "$server"
	pmuclock report server.dat | has ' tcp_'
	pmuclock report system.dat | has 'calls in'
	follow root recording 'rare.dat' "s|^|$HERE/interrupt |"
	trace-cmd report rare.dat | has 'sched_switch'
}

reports_are_made() {
	follow root walkthroughs '--limit 4' | has 'limit 0 shows all'
	chown user app.dat
	follow user walkthroughs 'app.svg'
	has '<svg' <app.svg
	follow root walkthroughs 'before.dat'
	follow root report 'trace-cmd record'
	pmuclock report | has 'calls in'
	trace-cmd reset
}

other_views_are_written() {
	follow root views 'paths.svg'
	follow root views 'change.svg'
	follow root views 'report app.dat --pprof'
	follow root views 'app.folded'
	gzip --test app.pb.gz
	has ';vfs_read' <app.folded
	follow root samples 'random.data' | has 'samples of'
	follow root guard 'base.dat'
}

one_call_is_explained() {
	printf 'import os\nfor _ in range(200):\n    os.eventfd(0)\n' >app.py
	follow root walkthroughs 'slow.dat' | has 'The slowest beside the typical one'
	rm -f trace.dat perf.data
	follow root counts 'cache-misses' | has 'self_cache_misses'
	rm trace.dat
	follow root recording 'both.dat'
	rm -f trace.dat
	follow root regions 'pmuclock:region'
	rm trace.dat
	follow root own-code 'app:parse' "s|./app:parse|/usr/lib/x86_64-linux-gnu/libc.so.6:read|; s/1234/$$/; /fopen/s/record/& -o fopen.dat/" |
		has 'calls in'
	pmuclock report --limit 0 | has ' read$'
}

profiles_are_converted() {
	follow root walkthroughs 'cycles.data' | has 'error bound|20[0-9][0-9]-'
	printf 'def work():\n    return sum(range(3000000))\nwork()\n' >app.py
	follow root profiles 'perf_jit' | has 'py::work'
}

sync_records_are_made_by_hand() {
	follow root sync-records 'instances/sync'
	has ' sync: ' <$TRACING/instances/sync/trace
	rmdir $TRACING/instances/sync
}

it_loads_at_boot_and_reloads() {
	follow user install 'modules-load.d'
	quote user install 'sudo rmmod pmuclock && sudo modprobe pmuclock'
	rmmod pmuclock
	systemctl restart systemd-modules-load.service
	has '^guest_cycles: excluded' </proc/pmuclock/status
	rmmod pmuclock
	quote root kvm 'insmod pmuclock.ko exclude_guest=1'
	has '^guest_cycles: excluded' </proc/pmuclock/status
	rmmod pmuclock
}

uninstalls() {
	as user 'sudo make uninstall'
	system_files | diff /tmp/before -
	fails 'not found' modprobe pmuclock
}

step installs_as_the_readme_says
step installs_as_its_own_page_says
step the_three_lines_work
step the_group_gives_access
step programs_build_against_the_library
step perf_takes_the_clock
step traces_are_recorded
step reports_are_made
step other_views_are_written
step one_call_is_explained
step profiles_are_converted
step sync_records_are_made_by_hand
step it_loads_at_boot_and_reloads
step uninstalls
