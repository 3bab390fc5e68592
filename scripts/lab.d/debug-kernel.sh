# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A small x86-64 kernel with every check on, from upstream's source with none of Debian's patches.
# It is laid out as the stock kernels are.

build_upstream_source() {
	fetch_source_package "$@" --tar-only
	tar -C "$1" --strip-components=1 -I 'xz -T0' -xf "$1"/linux_*.orig.tar.xz
	rm "$1"/linux_*.tar.xz
}

build_debug_kernel() {
	local dir=$1 source=$2 fragment=/src/scripts/lab.d/debug.config variables
	need_packages "${KERNEL_TOOLS[@]}" clang
	mkdir "$dir/build"
	# Kconfig allows KASAN with Rust under clang only.
	variables=(ARCH=x86_64 CROSS_COMPILE=x86_64-linux-gnu- CC=clang)
	# VMAP_PFN has no prompt, and only graphics drivers select it.
	printf 'config VMAP_PFN\n\tdef_bool y\n' | cat "$source/Kconfig" - >"$dir/Kconfig"
	kbuild() { make -C "$source" O="$dir/build" KBUILD_KCONFIG="$dir/Kconfig" -j"$(nproc)" "${variables[@]}" "$@"; }

	kbuild KCONFIG_ALLCONFIG="$fragment" allnoconfig
	if grep ^CONFIG_ "$fragment" | grep -vxFf "$dir/build/.config"; then
		die "Kconfig dropped the options above: add what they depend on to $fragment"
	fi
	kbuild bzImage modules
	kbuild INSTALL_MOD_PATH="$dir" modules_install
	cp "$dir/build/include/config/kernel.release" "$dir/release"
	cp "$dir/build/arch/x86/boot/bzImage" "$dir/vmlinuz"
	echo trixie-backports >"$dir/debian"
	printf '%s\n' "${variables[@]}" >"$dir/variables"
}

# debug_kernel SERIES
debug_kernel() {
	local version source
	version=$(package_version "$1")
	source=$(cached "upstream-$1" "unpacking upstream Linux $1" build_upstream_source "$1" "$version")
	cached "kernel-$1-debug" "building the debug kernel from upstream Linux $1" build_debug_kernel \
		"$source" "$(rustc --version)" "$(digest <(grep ^CONFIG_ /src/scripts/lab.d/debug.config))"
}
