# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Small kernels with KUnit and lockdep, from upstream's source with none of Debian's patches. The
# x86-64 one has KASAN, kmemleak and fault injection too. They are laid out as the stock kernels are.

build_upstream_source() {
	fetch_source_package "$@" --tar-only
	tar -C "$1" --strip-components=1 -I 'xz -T0' -xf "$1"/linux_*.orig.tar.xz
	rm "$1"/linux_*.tar.xz
}

build_debug_kernel() {
	local dir=$1 source=$2 arch=$3 fragment=$1/fragment image=x86/boot/bzImage variables
	need_packages "${KERNEL_TOOLS[@]}" clang
	need_compilers trixie "$arch"
	mkdir "$dir/build"
	printf '%s\n' "$4" >"$fragment"
	variables=("ARCH=${arch/amd64/x86_64}" "CROSS_COMPILE=$(gnu_arch "$arch")-linux-gnu-")
	# Kconfig allows KASAN with Rust under clang only.
	if [[ $arch == amd64 ]]; then variables+=(CC=clang); else image=arm64/boot/Image; fi
	kbuild() { make -C "$source" O="$dir/build" -j"$(nproc)" "${variables[@]}" "$@"; }

	kbuild KCONFIG_ALLCONFIG="$fragment" allnoconfig
	if grep -vxFf "$dir/build/.config" "$fragment"; then
		die "Kconfig dropped the options above: add what they depend on to scripts/lab.d/debug*.config"
	fi
	kbuild "${image##*/}" modules
	kbuild INSTALL_MOD_PATH="$dir" modules_install
	cp "$dir/build/include/config/kernel.release" "$dir/release"
	cp "$dir/build/arch/$image" "$dir/vmlinuz"
	echo trixie-backports >"$dir/debian"
	printf '%s\n' "${variables[@]}" >"$dir/variables"
}

# debug_kernel SERIES ARCH
debug_kernel() {
	local version source
	version=$(package_version "$1")
	source=$(cached "upstream-$1" "unpacking upstream Linux $1" build_upstream_source "$1" "$version")
	cached "kernel-$1-debug-$2" "building the debug kernel for $2 from upstream Linux $1" build_debug_kernel \
		"$source" "$2" "$(grep -h ^CONFIG_ /src/scripts/lab.d/debug{,-"$2"}.config)" "$(rustc --version)"
}
