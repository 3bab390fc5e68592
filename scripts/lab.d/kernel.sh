# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernels that the lab boots. Each is a directory with `vmlinuz`, `release`, `lib/modules`,
# `debian`, which names the release whose compilers suit it, and `build`, a tree to build modules
# against. `variables` holds what else that build needs on make's command line.

# listed_kernels: the rows of scripts/kernels.
listed_kernels() { grep -v '^#' /src/scripts/kernels; }

# listed SERIES COLUMN
listed() { listed_kernels | awk -v series="$1" -v column="$2" '$1 "" == series { print $column }'; }

debian_of() { listed "$1" 2; }
flavours_of() { listed "$1" 3 | tr , ' '; }

# newest SERIES FLAVOUR: Debian drops old versions, so the lab pins a series and no patch level.
newest() {
	local root
	root=$(release_root "$(debian_of "$1")")
	apt_in "$root" apt-cache pkgnames "linux-headers-$1." |
		sed -nE "s/^linux-headers-([0-9.]+(\+deb[0-9]+|-[0-9]+))-$2$/\1/p" | sort -V | tail -n 1 | grep . ||
		die "Debian no longer has Linux $1 for $2: put a series that it has in scripts/kernels"
}

# package_version SERIES: that of its newest packages.
package_version() {
	local root abi
	root=$(release_root "$(debian_of "$1")")
	abi=$(newest "$1" amd64)
	apt_in "$root" apt-cache show --no-all-versions "linux-headers-$abi-common" | sed -n 's/^Version: //p'
}

build_source() {
	local dir=$1
	unpack "$3" "$dir/deb" "$2"
	tar -C "$dir" --strip-components=1 -I 'xz -T0' -xf "$dir"/deb/usr/src/linux-source-*.tar.xz
	rm -r "$dir/deb"
}

# kernel_source SERIES: with Debian's patches.
kernel_source() {
	local root version
	root=$(release_root "$(debian_of "$1")")
	version=$(package_version "$1")
	cached "source-$1" "unpacking the source of Linux $1" build_source "linux-source-$1=$version" "$root"
}

# fetch_source_package DIR SERIES VERSION --tar-only|--diff-only
fetch_source_package() {
	local root
	root=$(release_root "$(debian_of "$2")")
	(cd "$1" && apt_in "$root" apt-get source --only-source --download-only "$4" "linux=$3")
}

# shellcheck disable=SC2034 # flavour only names its argument
build_stock_kernel() {
	local dir=$1 series=$2 abi=$3 flavour=$4 release=$3-$4 arch=${4##*-} debian root packages
	debian=$(debian_of "$series")
	root=$(release_root "$debian")
	# Debian divides a kernel among packages differently in each release.
	mapfile -t packages < <(apt_in "$root" apt-cache depends --recurse --important \
		"linux-image-$release-unsigned:$arch" linux-{binary-unsigned,modules,headers}-"$release:$arch" |
		grep -E "^linux-(image-.*-unsigned|binary-unsigned-|(modules|headers|base|kbuild)-[0-9])" |
		sed -E '/kbuild|common/s/:.*//' | sort -u)
	unpack "$root" "$dir" "${packages[@]}"
	[[ -e $dir/lib ]] || ln -s usr/lib "$dir/lib"
	ln -s "$(cd "$dir" && find . -type f -name 'vmlinuz*')" "$dir/vmlinuz"
	sed -i "s,/usr/src/,$dir&," "$dir/usr/src/linux-headers-$release/Makefile"
	ln -s "usr/src/linux-headers-$release" "$dir/build"
	echo "$release" >"$dir/release"
	echo "$debian" >"$dir/debian"
	: >"$dir/variables"
	depmod -b "$dir" "$release"
}

# stock_kernel SERIES FLAVOUR
stock_kernel() {
	local abi
	abi=$(newest "$1" "$2")
	cached "kernel-$1-$2" "unpacking Debian's kernel $abi-$2" build_stock_kernel "$1" "$abi" "$2"
}

# What building in a kernel's source needs.
KERNEL_TOOLS=(bc bison flex lz4 python3 libdw-dev libelf-dev libssl-dev)

build_rust_kernel() {
	local dir=$1 stock=$2 source=$3 arch=$4 toolchain
	need_compilers trixie "$arch"
	need_packages "${KERNEL_TOOLS[@]}" zstd lz4
	# This keeps COMPAT_VDSO, and with it arm64's layouts, as Debian built them.
	[[ $arch != arm64 ]] || need_packages gcc-arm-linux-gnueabihf
	ln -s "$stock"/{vmlinuz,release,lib,debian,variables} "$dir"
	toolchain=$(KSRC=$source /src/scripts/check-kernel "$stock/build" "$dir")
	ln -s "${toolchain%%$'\n'*}" "$dir/build"
}

# rust_kernel SERIES FLAVOUR: the stock kernel, with the metadata of its `kernel` crate.
rust_kernel() {
	local stock source
	stock=$(stock_kernel "$1" "$2")
	source=$(kernel_source "$1")
	cached "kernel-$1-$2-rust" "making the Rust metadata of $(<"$stock/release")" build_rust_kernel \
		"$stock" "$source" "${2##*-}" "$(rustc --version)"
}

build_newest_rustc_kernel() {
	local dir=$1 stock=$2 rust=$3
	ln -s "$stock"/{vmlinuz,release,lib,debian,build} "$dir"
	printf '%s\n' "RUSTC=$rust/rustc" "RUST_LIB_SRC=$(echo "$rust"/usr/src/rustc-*/library)" >"$dir/variables"
}

# newest_rustc_kernel SERIES FLAVOUR: the stock kernel, to be built for with the backports' rustc.
newest_rustc_kernel() {
	local stock rust
	stock=$(stock_kernel "$1" "$2")
	rust=$(newest_rustc)
	cached "kernel-$1-$2-newest" "choosing $("$rust/rustc" --version)" build_newest_rustc_kernel "$stock" "$rust"
}

# kernel SERIES FLAVOUR [stand-in|real|newest]
kernel() {
	local crate=${3-}
	! is_upstream "$2" || crate=upstream
	case $crate in
	upstream) upstream_kernel "$1" "$2" ;;
	real) rust_kernel "$1" "$2" ;;
	newest) newest_rustc_kernel "$1" "$2" ;;
	*) stock_kernel "$1" "$2" ;;
	esac
}
