# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a user meets before any VM: the build's checks, `make install` and `make uninstall`.

# fake_headers KERNEL: print a directory with as much of its headers as the checks read.
fake_headers() {
	local dir
	dir=$(mktemp -d)
	(cd "$1/build" && cp --parents .config .kernelvariables include/generated/utsrelease.h rust/libkernel.rmeta "$dir")
	echo "$dir"
}

# refuses PATTERN MAKE-ARGUMENT...: the build stops before it compiles, with a cause and a remedy.
refuses() {
	local out message
	out=$(mktemp -d)
	if message=$(make O="$out" "${@:2}" 2>&1); then return 1; fi
	echo "$message"
	[[ $message == *pmuclock:*$1*remedy:* && -z $(find "$out" -name '*.o') ]]
}

refuses_unfit_kernels() {
	local headers
	refuses 'no kernel headers' KDIR=/nowhere
	headers=$(fake_headers "$1")
	sed -i /^CONFIG_RUST=/d "$headers/.config"
	refuses 'without CONFIG_RUST' KDIR="$headers"
	sed -i 's/"[0-9]*\.[0-9]*/"6.12/' "$headers/include/generated/utsrelease.h"
	refuses 'older than 7.2' KDIR="$headers"
}

refuses_unfit_machines() {
	refuses 'no space or colon' KDIR="$1/build" O="$(mktemp -d)/a b"
	refuses 'cargo is not installed' KDIR="$1/build" CARGO=no-such-cargo
}

refuses_missing_metadata() {
	local headers
	headers=$(fake_headers "$1")
	rm "$headers/rust/libkernel.rmeta"
	refuses 'its source is not at hand' KDIR="$headers"
	rm "$headers/.kernelvariables"
	refuses 'no Rust metadata' KDIR="$headers"
}

finds_the_kernels_rustc() {
	local headers other
	headers=$(fake_headers "$1")
	other=$(mktemp -d)
	printf '#!/bin/sh\necho rustc 1.0.0\n' >"$other/rustc"
	chmod +x "$other/rustc"
	PATH=$other:$PATH scripts/check-kernel "$headers" "$other" | grep -x /usr/bin/rustc
	refuses 'no such rustc' KDIR="$headers" RUSTC="$other/rustc"
	sed -i '/^CONFIG_RUSTC_VERSION_TEXT=/s/rustc [0-9.]*/rustc 1.2.3/' "$headers/.config"
	refuses "built with 'rustc 1.2.3" KDIR="$headers"
}

# staged KERNEL TARGET DESTDIR [VARIABLE=VALUE...]
staged() { make -s "$2" O="$BUILD/module-${1##*/}" DESTDIR="$3" "${@:4}"; }

installs_and_uninstalls() {
	local stage prefix='/opt/a b'
	stage=$(mktemp -d)
	staged "$1" install "$stage" PREFIX="$prefix"
	staged "$1" install "$stage" PREFIX="$prefix"
	staged "$1" install-selftests "$stage" PREFIX="$prefix"
	[[ -s $stage/lib/modules/$(<"$1/release")/extra/pmuclock.ko ]]
	[[ $(readlink "$stage$prefix/bin/perf") == pmuclock ]]
	"$stage$prefix/bin/perf" --version | grep '^perf version'
	"$stage$prefix/bin/pmuclock-selftest" --list | grep -c r1_
	bash -c '. "$0" && complete -p pmuclock' "$stage$prefix/share/bash-completion/completions/pmuclock"
	grep '^\.SH "PMUCLOCK STATUS"' "$stage$prefix/share/man/man1/pmuclock.1"
	udevadm verify --resolve-names=never "$stage$prefix/lib/udev/rules.d/60-pmuclock.rules"
	staged "$1" uninstall "$stage" PREFIX="$prefix"
	[[ -z $(find "$stage" ! -type d) ]]
}

leaves_another_perf_alone() {
	local stage perf
	stage=$(mktemp -d)
	perf=$stage/usr/local/bin/perf
	staged "$1" install "$stage" PERF_SHIM=0
	[[ ! -L $perf ]]
	echo theirs >"$perf"
	staged "$1" install "$stage" | grep 'was left as it is'
	staged "$1" uninstall "$stage"
	[[ $(<"$perf") == theirs ]]
}

links_through_pkg_config() {
	local prefix flags
	prefix=$(mktemp -d)
	staged "$1" install "$prefix"
	cd "$prefix" || return
	export PKG_CONFIG_SYSROOT_DIR=$prefix PKG_CONFIG_PATH=$prefix/usr/local/lib/pkgconfig
	cat >program.c <<-'PROGRAM'
		#include <errno.h>
		#include <pmuclock.h>
		int main(void) { struct pmuclock *c; return pmuclock_open("no such clock", 0, &c) != -EINVAL; }
	PROGRAM
	read -ra flags < <(pkg-config --cflags --libs pmuclock)
	gcc -Wall -Werror -o shared program.c "${flags[@]}"
	LD_LIBRARY_PATH=$prefix/usr/local/lib ./shared
	read -ra flags < <(pkg-config --static --cflags --libs pmuclock)
	gcc -Wall -Werror -static -o static program.c "${flags[@]}"
	./static
}

# install_tests DIR
install_tests() {
	local dir=$1 kernel test
	kernel=$(kernel "$SERIES" "$NATIVE")
	check "$dir" make locked "$BUILD/module-${kernel##*/}.lock" \
		make -j"$(nproc)" KDIR="$kernel/build" O="$BUILD/module-${kernel##*/}"
	for test in refuses_unfit_kernels refuses_unfit_machines refuses_missing_metadata finds_the_kernels_rustc \
		installs_and_uninstalls leaves_another_perf_alone links_through_pkg_config; do
		check "$dir" "${test//_/ }" "$test" "$kernel"
	done
}
