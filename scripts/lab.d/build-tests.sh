# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The module's build: what it refuses, which tools it takes, and what it leaves in the module.

# fake_headers KERNEL: print a directory with as much of its headers as the checks read.
fake_headers() {
	local dir
	dir=$(mktemp -d)
	(cd "$1/build" && cp --parents .config .kernelvariables include/generated/utsrelease.h "$dir")
	[[ ! -e $1/build/rust ]] || { mkdir "$dir/rust" && touch "$dir/rust/libkernel.rmeta"; }
	echo "$dir"
}

# changed_headers KERNEL FILE SED-SCRIPT: print a copy of its headers in which FILE is edited.
changed_headers() {
	local dir
	dir=$(mktemp -d)
	cp -as "$1/usr" "$dir"
	sed -i "s,$1,$dir," "$dir/$(readlink "$1/build")/Makefile"
	# Turn this link into a real file, or make would follow it out of the copy.
	sed -i '' "$dir"/usr/src/*-common/Makefile
	sed -i "$3" "$dir"/usr/src/*-common/"$2"
	echo "$dir/$(readlink "$1/build")"
}

# fails_to_build PATTERN MAKE-ARGUMENT...: make must fail, print PATTERN and leave no module.
fails_to_build() {
	local out message
	out=$(mktemp -d)
	if message=$(make O="$out" CORE_CACHE="$CACHE/rust-core" "${@:2}" 2>&1); then return 1; fi
	echo "$message"
	# shellcheck disable=SC2053 # it is a pattern
	[[ $message == *$1* && -z $(find "$out" -name '*.ko') ]]
}

# refuses PATTERN MAKE-ARGUMENT...: the same, and the message must give a cause and a remedy.
refuses() { fails_to_build "pmuclock:*$1*remedy:" "${@:2}"; }

refuses_unfit_kernels() {
	local headers
	refuses 'no kernel headers' KDIR=/nowhere
	refuses 'no kernel crate to use' KDIR="$1/build" KSRC=/src
	refuses "CRATE cannot be 'other'" KDIR="$1/build" CRATE=other
	headers=$(fake_headers "$1")
	echo CONFIG_LTO=y >>"$headers/.config"
	refuses 'link-time optimisation' KDIR="$headers"
	sed -i /^CONFIG_KRETPROBES=/d "$headers/.config"
	refuses 'without CONFIG_KRETPROBES' KDIR="$headers"
	sed -i 's/"[0-9]*\.[0-9]*/"5.15/' "$headers/include/generated/utsrelease.h"
	refuses 'older than 6.1' KDIR="$headers"
}

refuses_unfit_machines() {
	refuses 'no space or colon' KDIR="$1/build" O="$(mktemp -d)/a b"
	refuses 'cargo is not installed' KDIR="$1/build" CARGO=no-such-cargo
	refuses 'lacks the source' KDIR="$1/build" RUST_LIB_SRC=/nowhere
	refuses 'no rustc of 1.85' KDIR="$1/build" RUSTC="$(old_rustc)/rustc"
}

refuses_unknown_mitigations() {
	refuses '-mharden-something' KDIR="$1/build" KCFLAGS=-mharden-something
	refuses CONFIG_CFI_CLANG KDIR="$1/build" CONFIG_CFI_CLANG=y
}

stops_at_a_changed_kernel() {
	fails_to_build 'trace_sched_migrate_task' KDIR="$(changed_headers "$1" include/trace/events/sched.h \
		's/struct task_struct \*p, int dest_cpu/struct task_struct *p, long dest_cpu/')"
	fails_to_build 'event_base_rdpmc' KDIR="$(changed_headers "$1" include/linux/perf_event.h \
		's/event_base_rdpmc/renamed/')"
}

# old_rustc: print a directory with a rustc that is too old.
old_rustc() {
	local dir
	dir=$(mktemp -d)
	printf '#!/bin/sh\necho rustc 1.63.0\n' >"$dir/rustc"
	chmod +x "$dir/rustc"
	echo "$dir"
}

chooses_the_crate_and_its_rustc() {
	local real headers old
	real=$(rust_kernel 7.3 "$NATIVE")
	headers=$(fake_headers "$real")
	old=$(old_rustc)
	choice() { PATH=$old:$PATH scripts/check-kernel "$headers" "$old" | sed -n 2,3p | xargs; }
	[[ $(choice) == 'real /usr/bin/rustc' && $(CRATE=stand-in choice) == 'stand-in /usr/bin/rustc' ]]
	mv "$headers"/rust{,.aside}
	[[ $(choice) == 'stand-in /usr/bin/rustc' ]]
	refuses 'no Rust metadata' KDIR="$headers" CRATE=real
	mv "$headers"/rust{.aside,}
	sed -i '/^CONFIG_RUSTC_VERSION_TEXT=/s/rustc [0-9.]*/rustc 1.2.3/' "$headers/.config"
	[[ $(choice) == 'stand-in /usr/bin/rustc' ]]
	refuses "built with 'rustc 1.2.3" KDIR="$headers" CRATE=real
}

list_debians_exports() {
	fetch_source_package "$@" --diff-only
	tar -C "$1" -xf "$1"/linux_*.debian.tar.xz debian/patches
	grep -rhoP '^\+\s*EXPORT_\w*SYMBOL\w*\(\K\w+' "$1/debian/patches" | sort -u >"$1/symbols"
	rm -r "$1"/debian "$1"/linux_*
}

# builds_cleanly SERIES FLAVOUR CRATE: the module must build with no network and no warning, and
# must not use a symbol that only Debian's patches export.
builds_cleanly() {
	local arch=${2##*-} kernel out version patched
	kernel=$(kernel "$@")
	out=$BUILD/module-${kernel##*/}
	version=$(package_version "$1")
	patched=$(cached "exports-$1" "listing what Debian's patches export" list_debians_exports "$1" "$version")
	need_compilers "$(<"$kernel/debian")" "$arch"
	rm -rf "$out"
	# shellcheck disable=SC2317 # it replaces the lab's own, in this subshell only
	in_release() { unshare --net /src/scripts/lab run in_release "$@"; }
	locked "$out.lock" make_module "$arch" "$kernel" "$out" 2>&1 | tee "$out.log"
	grep -F "${3/real/own Rust support}" "$out.log"
	if grep -iE 'objtool|warning' "$out.log"; then return 1; fi
	# Older kernels do not apply relocations to per-CPU data, so the module must have none.
	readelf -SW "$out/pmuclock.ko" >"$out/sections"
	if grep -F .rela.data..percpu "$out/sections"; then return 1; fi
	nm -uj "$out/pmuclock.ko" | sort -u >"$out/imports"
	[[ -s $out/imports && -s $patched/symbols ]]
	! grep -xFf "$patched/symbols" "$out/imports"
}

# stamps_are_fenced ARCH: no emulator reorders, so look for R4's barrier in each cycle clock's code.
stamps_are_fenced() {
	local kernel
	kernel=$(stock_kernel 6.12 "$1")
	"$(gnu_arch "$1")-linux-gnu-objdump" -d "$BUILD/module-${kernel##*/}/pmuclock.ko" | awk '
		/^[0-9a-f]+ </ { is_clock = /trace_clock.*pmu4read/; fenced = 0 }
		/\t(lfence|isb)/ { fenced = 1 }
		is_clock && /\trdpmc|mrs\t.*pm(cc|evc)ntr/ { reads++; if (!fenced) { print; bad = 1 } }
		END { exit bad || reads < 4 }'
}

# build_tests DIR
build_tests() {
	local dir=$1 kernel test
	check "$dir" "6.12 builds cleanly" builds_cleanly 6.12 amd64 stand-in
	check "$dir" "6.12 builds cleanly for arm64" builds_cleanly 6.12 arm64 stand-in
	check "$dir" "stamps are fenced" stamps_are_fenced amd64
	check "$dir" "stamps are fenced on arm64" stamps_are_fenced arm64
	check "$dir" "6.1 builds cleanly" builds_cleanly 6.1 amd64 stand-in
	check "$dir" "7.3 builds cleanly from its headers" builds_cleanly 7.3 amd64 stand-in
	check "$dir" "7.3 builds cleanly on its own crate" builds_cleanly 7.3 amd64 real
	kernel=$(stock_kernel 6.12 "$NATIVE")
	for test in refuses_unfit_kernels refuses_unfit_machines refuses_unknown_mitigations \
		stops_at_a_changed_kernel chooses_the_crate_and_its_rustc; do
		check "$dir" "${test//_/ }" "$test" "$kernel"
	done
}
