# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# `make install` and `make uninstall`.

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
	need_packages linux-perf pkgconf udev
	kernel=$(kernel 6.12 "$NATIVE")
	check "$dir" make locked "$BUILD/module-${kernel##*/}.lock" \
		make -j"$(nproc)" KDIR="$kernel/build" O="$BUILD/module-${kernel##*/}" CORE_CACHE="$CACHE/rust-core"
	for test in installs_and_uninstalls leaves_another_perf_alone links_through_pkg_config; do
		check "$dir" "${test//_/ }" "$test" "$kernel"
	done
}
