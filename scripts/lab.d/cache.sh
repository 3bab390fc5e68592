# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The lab's cache: one directory per step, named after a digest of the step's inputs.

say() { printf 'lab: %s\n' "$*" >&2; }

die() {
	say "$@"
	exit 1
}

# outside PATH: a path in the cache, as the user sees it from outside the root.
outside() { printf '%s\n' "$PMUCLOCK_CACHE${1#"$CACHE"}"; }

# locked FILE COMMAND...
locked() {
	local lock
	exec {lock}>"$1"
	flock "$lock"
	"${@:2}"
	exec {lock}>&-
}

# logged TITLE LOG COMMAND...: run the command with its output in LOG, whose end a failure shows.
logged() {
	local title=$1 log=$2 start=$SECONDS status
	shift 2
	say "$title ..."
	# Run it in the background, because bash ignores errexit in a command whose status is tested.
	(
		set -e
		"$@"
	) >"$log" 2>&1 </dev/null &
	wait $! && status=0 || status=$?
	if ((status)); then
		tail -n 60 "$log" >&2
		die "$title failed; the log is $(outside "$log"). Run the command again to resume."
	fi
	say "$title: $((SECONDS - start)) s"
}

# cached NAME TITLE FUNCTION [INPUT...]: print the directory that `FUNCTION DIR INPUT...` fills.
#
# The function's own text is an input too. A step that was cut short starts again; the
# steps before it stand.
cached() {
	local name=$1 title=$2 build=$3 key dir lock
	shift 3
	key=$({ declare -f "$build" && printf '%s\n' "$@"; } | tr -d ' \t;' | sha256sum)
	dir=$CACHE/$name-${key:0:12}
	exec {lock}>"$dir.lock"
	flock "$lock"
	if [[ ! -e $dir.done ]]; then
		rm -rf --one-file-system "$dir"
		mkdir "$dir"
		logged "$title" "$dir.log" "$build" "$dir" "$@"
		touch "$dir.done"
	fi
	exec {lock}>&-
	printf '%s\n' "$dir"
}

# digest FILE...: print a hash of the files, which makes their contents an input of a cached step.
digest() { cat "$@" | sha256sum | cut -c1-16; }
