# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The checks that need no VM.

lint_shell() {
	local scripts
	mapfile -t scripts < <(grep -rlIE --exclude-dir={.git,target} --exclude='*.md' \
		'^(#!.*[/ ](ba)?sh$|# shellcheck shell=)' .)
	shellcheck --external-sources "${scripts[@]}"
}

lint_workspace() {
	cargo clippy --locked --workspace --all-targets --target "$(gnu_arch "$1")-unknown-linux-gnu" -- -D warnings
}

# lint_module ARCH KERNEL
lint_module() {
	local out=$BUILD/clippy-${2##*/}
	locked "$out.lock" make_module "$1" "$2" "$out" CLIPPY=1 KRUSTFLAGS=-Dwarnings
}

# lint DIR
lint() {
	local dir=$1 arch kernel
	check "$dir" shellcheck lint_shell
	check "$dir" "rustfmt on the workspace" cargo fmt --all --check
	# cargo fmt misses the module, and the tests, which a macro declares.
	check "$dir" "rustfmt on the module and the tests" rustfmt --edition 2021 --check \
		rust/module/pmuclock.rs selftests/suite/*/*.rs
	for arch in amd64 arm64; do
		check "$dir" "clippy on the workspace for $arch" lint_workspace "$arch"
		kernel=$(kernel "$SERIES" "$arch")
		check "$dir" "clippy on the module for $arch" lint_module "$arch" "$kernel"
	done
}

# cargo_test DIR
cargo_test() {
	local dir=$1 status processor
	mkdir -p "$dir"
	processor=$(trace_processor)
	attempt logged "cargo test" "$dir/output.log" env PMUCLOCK_TRACE_PROCESSOR="$processor" \
		cargo test --locked --workspace --no-fail-fast -- --include-ignored
	sed -nE 's/^test (.*) \.\.\. ok$/pass \1/p; s/^test (.*) \.\.\. FAILED$/fail \1/p
		s/^test (.*) \.\.\. ignored.*/skip \1/p' "$dir/output.log" >"$dir/results"
	((!status)) || grep -q ^fail "$dir/results" || echo "fail ended with status $status" >>"$dir/results"
	grep -qv ^skip "$dir/results" || echo "fail ran no test" >>"$dir/results"
}
