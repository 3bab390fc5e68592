# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# `lab test`, `lab test-full` and `lab bench`: the VMs of the matrix, and the parts around them.

MATRIX=${PMUCLOCK_MATRIX:-selftests/lab-matrix}
# The parts that are not in the matrix.
PARTS='lint|cargo|build|install|packages|manual|ftrace'
declare -A suite_of arguments_of

# Fill `names`, in the file's order, and `suite_of` and `arguments_of`.
read_matrix() {
	local suite name arguments
	[[ -r $MATRIX ]] || die "the checkout has no $MATRIX, which lists the VMs to run"
	while read -r suite name arguments || [[ -n $suite ]]; do
		[[ -n $suite && $suite != '#'* ]] || continue
		[[ $suite =~ ^(test|full|bench)$ && $name =~ ^[[:alnum:]][[:alnum:]._-]*$ ]] ||
			die "$MATRIX: '$suite $name' should be test, full or bench, and then a name"
		[[ ! -v suite_of[$name] && ! $name =~ ^($PARTS)$ ]] ||
			die "$MATRIX: the name '$name' is taken: choose another"
		if [[ $arguments =~ ^(.*)@([[:alnum:]._-]+)$ ]]; then
			[[ -v arguments_of[${BASH_REMATCH[2]}] ]] || die "$MATRIX: '$name' refers to a line that is not above it"
			arguments=${BASH_REMATCH[1]}${arguments_of[${BASH_REMATCH[2]}]}
		fi
		xargs true <<<"$arguments" || die "$MATRIX: correct the quoting of '$name'"
		names+=("$name")
		suite_of[$name]=$suite
		arguments_of[$name]=$arguments
	done <"$MATRIX"
}

# labelled NAME COMMAND...: say whose each line is, as several VMs may be printing.
labelled() { "${@:2}" 2>&1 | sed -u "s/^/[$1] /"; }

# run_line NAME DIR OPTION...
run_line() {
	local words
	mapfile -d '' words < <(xargs printf '%s\0' <<<"${arguments_of[$1]}")
	run_vm "$2" "${@:3}" "${words[@]}"
}

# test_vm NAME DIR COMMAND...: COMMAND boots a VM whose logs go to DIR. Write its results there.
test_vm() {
	local name=$1 dir=$2 status
	touch "$dir"/{output.log,console.log}
	attempt labelled "$name" "${@:3}"
	{
		if [[ ${suite_of[$name]-} == bench ]]; then
			((status)) || echo "pass $name"
		else
			awk -f scripts/lab.d/ktap.awk "$dir/output.log"
			! grep -aq 'Linux version [^ ]*-debug ' "$dir/console.log" ||
				awk -f scripts/lab.d/kunit.awk "$dir/console.log"
		fi
		[[ ! -e $dir/problem ]] || echo "fail $(<"$dir/problem")"
	} | awk -v vm="$name" -f scripts/lab.d/skips.awk selftests/lab-skips - >"$dir/results.new"
	((!status)) || grep -q ^fail "$dir/results.new" || echo "fail ended with status $status" >>"$dir/results.new"
	mv "$dir/results.new" "$dir/results"
}

# test_lines LOGS JOBS NAME...
test_lines() {
	local logs=$1 jobs=$2 name status ready=() running=0
	# Build first, so that no compiler competes with a VM's clock.
	for name in "${@:3}"; do
		mkdir "$logs/$name"
		echo "fail did not run" >"$logs/$name/results"
		attempt labelled "$name" run_line "$name" "$logs/$name" --build-only
		((status)) || ready+=("$name")
	done
	for name in "${ready[@]}"; do
		((running++ < jobs)) || wait -n || true
		test_vm "$name" "$logs/$name" run_line "$name" "$logs/$name" --no-build &
	done
	wait
}

# run_suite COMMAND [NAME...]
run_suite() {
	local command=$1 jobs=${PMUCLOCK_JOBS:-$(nproc)} names=() chosen=("${@:2}") lines=() name logs
	[[ $jobs =~ ^[1-9][0-9]*$ ]] || die "PMUCLOCK_JOBS should be a number of VMs, not '$jobs'"
	read_matrix
	if ((${#chosen[@]} == 0)); then
		[[ $command == bench ]] || chosen+=(lint cargo build install)
		[[ $command != test-full ]] || chosen+=(packages manual ftrace)
		for name in "${names[@]}"; do
			case $command:${suite_of[$name]} in
			test:test | test-full:test | test-full:full | bench:bench) lines+=("$name") ;;
			esac
		done
		((${#lines[@]})) || die "$MATRIX has no line for $command: add one"
	fi
	for name in "${chosen[@]}"; do
		[[ ! $name =~ ^($PARTS)$ ]] || continue
		[[ " ${names[*]} " == *" $name "* && $name != *' '* ]] ||
			die "nothing is named '$name': choose from ${PARTS//|/ } ${names[*]}"
		[[ " ${lines[*]} " == *" $name "* ]] || lines+=("$name")
	done
	[[ $command != bench ]] || jobs=1

	logs=$(new_logs "$command")
	[[ " ${chosen[*]} " != *' lint '* ]] || lint "$logs/lint"
	[[ " ${chosen[*]} " != *' cargo '* ]] || cargo_test "$logs/cargo"
	[[ " ${chosen[*]} " != *' build '* ]] || build_tests "$logs/build"
	[[ " ${chosen[*]} " != *' install '* ]] || install_tests "$logs/install"
	test_lines "$logs" "$jobs" "${lines[@]}"
	[[ " ${chosen[*]} " != *' packages '* ]] || package_tests "$logs/packages"
	[[ " ${chosen[*]} " != *' manual '* ]] || manual_tests "$logs/manual"
	[[ " ${chosen[*]} " != *' ftrace '* ]] || ftrace_selftests "$logs/ftrace"
	summarise "$logs"
}

run_lint() {
	local logs
	logs=$(new_logs lint)
	lint "$logs/lint"
	summarise "$logs"
}
