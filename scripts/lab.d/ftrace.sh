# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel's own ftrace selftests, with the module and without it.

# ftrace_run DIR unloaded|loaded SUITE OPTION
ftrace_run() {
	local tests
	read -ra tests <<<"${PMUCLOCK_FTRACE_TESTS-}"
	# Emulated, arm64 switches the function tracer five times as fast as x86-64. A second CPU or
	# the mitigations would only make the run longer.
	labelled "ftrace-$2" run_vm "$1/$2" "$4" --kernel 7.3 --flavour arm64 --no-tools --cpus 1 --append mitigations=off \
		--timeout 7200 -- /src/scripts/lab.d/guest/ftracetest "$2" "$3" "${tests[@]}"
}

# ftrace_selftests DIR
ftrace_selftests() {
	local dir=$1 suite=$1/suite source state status
	local -A job
	need_compilers trixie arm64
	source=$(kernel_source 7.3)
	mkdir -p "$dir"
	cp -r "$source/tools/testing/selftests/ftrace" "$suite"
	aarch64-linux-gnu-gcc -O2 -o "$suite/poll" "$suite/poll.c"
	attempt ftrace_run "$dir" loaded "$suite" --build-only
	if ((status)); then
		echo "fail did not run" >"$dir/results"
		return
	fi
	for state in unloaded loaded; do
		ftrace_run "$dir" "$state" "$suite" --no-build &
		job[$state]=$!
	done
	for state in unloaded loaded; do
		wait "${job[$state]}" || echo "fail the $state run ended with status $?"
		touch "$dir/$state/output.log"
	done >"$dir/results"
	awk -f scripts/lab.d/ftrace-compare.awk scripts/lab.d/ftrace-differences \
		"$dir"/{unloaded,loaded}/output.log >>"$dir/results"
}
