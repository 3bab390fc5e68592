# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Small kernels from upstream's source, with none of Debian's patches. They are laid out as the stock
# kernels are.

# For each flavour: its architecture, its compiler, and its files in configs/ beyond the basic two.
# Kconfig allows KASAN with Rust under clang only.
declare -A UPSTREAM=(
	[debug]='amd64 CC=clang checks debug-amd64'
	[debug-arm64]='arm64 LLVM= checks'
	[cfi]='amd64 LLVM=1 cfi cfi-amd64'
	[cfi-arm64]='arm64 LLVM=1 cfi cfi-arm64'
	[lto]='amd64 LLVM=1 lto'
)

is_upstream() { [[ -v UPSTREAM[$1] ]]; }

build_upstream_source() {
	fetch_source_package "$@" --tar-only
	tar -C "$1" --strip-components=1 -I 'xz -T0' -xf "$1"/linux_*.orig.tar.xz
	rm "$1"/linux_*.tar.xz
}

build_upstream_kernel() {
	local dir=$1 source=$2 arch=$3 compiler=$4 fragment=$1/fragment image=x86/boot/bzImage variables
	need_packages "${KERNEL_TOOLS[@]}" clang
	[[ $compiler != LLVM=1 ]] || need_packages lld llvm
	need_compilers trixie "$arch"
	mkdir "$dir/build"
	printf '%s\n' "$5" >"$fragment"
	variables=("ARCH=${arch/amd64/x86_64}" "CROSS_COMPILE=$(gnu_arch "$arch")-linux-gnu-")
	[[ $arch == amd64 ]] || image=arm64/boot/Image
	kbuild() { make -C "$source" O="$dir/build" -j"$(nproc)" "${variables[@]}" "$compiler" "$@"; }

	kbuild KCONFIG_ALLCONFIG="$fragment" allnoconfig
	if grep -vxFf "$dir/build/.config" "$fragment"; then
		die "Kconfig dropped the options above: add what they depend on to scripts/lab.d/configs"
	fi
	kbuild "${image##*/}" modules
	kbuild INSTALL_MOD_PATH="$dir" modules_install
	cp "$dir/build/include/config/kernel.release" "$dir/release"
	cp "$dir/build/arch/$image" "$dir/vmlinuz"
	echo trixie-backports >"$dir/debian"
	printf '%s\n' "${variables[@]}" >"$dir/variables"
}

# upstream_kernel SERIES FLAVOUR
upstream_kernel() {
	local version source arch compiler parts options
	read -r arch compiler parts <<<"${UPSTREAM[$2]}"
	read -ra parts <<<"base $arch $parts"
	options=$(cd /src/scripts/lab.d/configs && grep -h ^CONFIG_ "${parts[@]/%/.config}" | sort -u)
	version=$(package_version "$1")
	source=$(cached "upstream-$1" "unpacking upstream Linux $1" build_upstream_source "$1" "$version")
	cached "kernel-$1-$2" "building the kernel '$2' from upstream Linux $1" build_upstream_kernel \
		"$source" "$arch" "$compiler" "$options" "$(rustc --version)"
}
