# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel's own ftrace selftests, with the module and without it.

# ftrace_run DIR unloaded|loaded SOURCE OPTION
ftrace_run() {
	local tests
	read -ra tests <<<"${PMUCLOCK_FTRACE_TESTS-}"
	# One CPU and no mitigations: emulating either would only make the run longer.
	labelled "ftrace-$2" run_vm "$1/$2" "$4" --no-tools --cpus 1 --append mitigations=off --timeout 7200 -- \
		/src/scripts/lab.d/guest/ftracetest "$2" "$3/tools/testing/selftests/ftrace" "${tests[@]}"
}

# ftrace_selftests DIR
ftrace_selftests() {
	local dir=$1 source state status
	local -A job
	source=$(kernel_source "$SERIES")
	mkdir -p "$dir"
	attempt ftrace_run "$dir" loaded "$source" --build-only
	if ((status)); then
		echo "fail did not run" >"$dir/results"
		return
	fi
	for state in unloaded loaded; do
		ftrace_run "$dir" "$state" "$source" --no-build &
		job[$state]=$!
	done
	for state in unloaded loaded; do
		wait "${job[$state]}" || echo "fail the $state run ended with status $?"
		touch "$dir/$state/output.log"
	done >"$dir/results"
	awk -f scripts/lab.d/ftrace-compare.awk scripts/lab.d/ftrace-differences \
		"$dir"/{unloaded,loaded}/output.log >>"$dir/results"
}
