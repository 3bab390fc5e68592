# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Results. Each part of a run has a directory, whose file `results` has one line for each test:
# pass, fail or skip, and then the test's name. Lines that begin with note explain a failure.

# attempt COMMAND...: run it and set `status`. Testing it with `if` would turn errexit off in it.
attempt() {
	set +e
	(
		set -e
		"$@"
	)
	status=$?
	set -e
}

# check DIR TITLE COMMAND...: one test, which passes if the command does.
check() {
	local dir=$1 title=$2 status
	mkdir -p "$dir"
	attempt logged "$title" "$dir/${title//[^[:alnum:]]/-}.log" "${@:3}"
	if ((status)); then echo "fail $title"; else echo "pass $title"; fi >>"$dir/results"
}

# summarise LOGS: list the failures, print the totals, and succeed if all is well.
summarise() {
	say "the logs are in $(outside "$1")"
	awk '
		{ count[$1]++ }
		$1 == "fail" { n = split(FILENAME, path, "/"); print "FAILED " path[n - 1] ":" substr($0, 5) }
		$1 == "note" { print "      " substr($0, 5) }
		END {
			printf "%d passed, %d failed, %d skipped\n", count["pass"], count["fail"], count["skip"]
			exit count["fail"] || !count["pass"]
		}' "$1"/*/results
}
