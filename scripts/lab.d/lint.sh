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

# The README's table has a row for each line of scripts/kernels, and no other.
lint_kernel_table() {
	diff <(sed -nE '/^\| Linux \| found in /,/^$/{/^\| [0-9]/p}' README.md) <(listed_kernels |
		awk '{ row = "| " $1 " |"; flavours = $3; gsub(/,/, ", ", flavours); $1 = $2 = $3 = ""; sub(/ +/, " ")
			print row $0 " | " flavours " |" }')
}

# The manual must tell users of Debian 12 to install the very packages that the lab builds with.
lint_bookworm_packages() { grep -F "$BOOKWORM_PACKAGES" Documentation/install.md; }

# No crate's modules import each other in a circle, and the module's unsafe code is where it belongs.
lint_layout() {
	local dir
	for dir in rust/module rust/*/src selftests/lib; do
		scripts/lab.d/imports "$dir" | tsort >/dev/null
	done
	if grep -rl 'allow(unsafe_code)' rust/module | grep -vE '/(compat/|sys/|raw[./])'; then return 1; fi
	if grep -rn pmuclock_core rust/module/sys; then return 1; fi
}

# lint DIR
lint() {
	local dir=$1 arch kernel
	need_packages shellcheck rustfmt rust-clippy
	check "$dir" shellcheck lint_shell
	check "$dir" "the README lists the lab's kernels" lint_kernel_table
	check "$dir" "the manual lists Debian 12's packages" lint_bookworm_packages
	check "$dir" "imports run one way" lint_layout
	check "$dir" "rustfmt on the workspace" cargo fmt --all --check
	# cargo fmt misses the module, and the tests, which a macro declares.
	check "$dir" "rustfmt on the module and the tests" rustfmt --edition 2021 --check \
		rust/module/{pmuclock,compat/kernel/lib}.rs selftests/suite/*/*.rs
	for arch in amd64 arm64; do
		need_compilers trixie "$arch"
		check "$dir" "clippy on the workspace for $arch" lint_workspace "$arch"
		kernel=$(stock_kernel 6.12 "$arch")
		check "$dir" "clippy on the module and the stand-in for $arch" lint_module "$arch" "$kernel"
	done
	kernel=$(rust_kernel 7.3 amd64)
	check "$dir" "clippy on the module with the kernel's own rules" lint_module amd64 "$kernel"
}

# cargo_test DIR
cargo_test() {
	local dir=$1 status processor
	mkdir -p "$dir"
	need_packages chromium-headless-shell golang-go libvirt-clients libxml2-utils trace-cmd
	processor=$(trace_processor)
	attempt logged "cargo test" "$dir/output.log" env PMUCLOCK_TRACE_PROCESSOR="$processor" \
		cargo test --locked --workspace --no-fail-fast -- --include-ignored
	sed -nE 's/^test (.*) \.\.\. ok$/pass \1/p; s/^test (.*) \.\.\. FAILED$/fail \1/p
		s/^test (.*) \.\.\. ignored.*/skip \1/p' "$dir/output.log" >"$dir/results"
	((!status)) || grep -q ^fail "$dir/results" || echo "fail ended with status $status" >>"$dir/results"
	grep -qv ^skip "$dir/results" || echo "fail ran no test" >>"$dir/results"
}
