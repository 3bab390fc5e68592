# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A small x86-64 kernel with every check on, from Debian's source. It is laid out as the stock
# kernels are.

build_debug_kernel() {
	local dir=$1 source=$2 fragment=/src/scripts/lab.d/debug.config release
	mkdir "$dir/build"
	# Kconfig allows KASAN with Rust under clang only. Every later make, the module's included,
	# finds the choice in .kernelvariables, which Debian's Makefile reads.
	printf 'override %s\n' 'ARCH = x86' 'CROSS_COMPILE = x86_64-linux-gnu-' 'CC = clang' \
		>"$dir/build/.kernelvariables"
	# VMAP_PFN has no prompt, and only graphics drivers select it.
	printf 'config VMAP_PFN\n\tdef_bool y\n' | cat "$source/Kconfig" - >"$dir/Kconfig"
	kbuild() { make -C "$source" O="$dir/build" KBUILD_KCONFIG="$dir/Kconfig" -j"$(nproc)" "$@"; }

	kbuild KCONFIG_ALLCONFIG="$fragment" allnoconfig
	if grep ^CONFIG_ "$fragment" | grep -vxFf "$dir/build/.config"; then
		die "Kconfig dropped the options above: add what they depend on to $fragment"
	fi
	kbuild bzImage modules
	kbuild INSTALL_MOD_PATH="$dir" modules_install
	release=$(<"$dir/build/include/config/kernel.release")
	echo "$release" >"$dir/release"
	cp "$dir/build/arch/x86/boot/bzImage" "$dir/vmlinuz"
}

# debug_kernel SERIES
debug_kernel() {
	local source
	need_packages clang
	source=$(kernel_source "$1")
	cached "kernel-$1-debug" "building the debug kernel from Linux $1" build_debug_kernel \
		"$source" "$(rustc --version)" "$(digest <(grep ^CONFIG_ /src/scripts/lab.d/debug.config))"
}
