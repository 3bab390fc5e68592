# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernels that the lab boots. Each is a directory with `vmlinuz`, `release`, `lib/modules`
# and `build`, a tree to build modules against.

# newest SERIES FLAVOUR: backports drop old versions, so the lab pins a series and no patch level.
newest() {
	apt-cache pkgnames "linux-headers-$1." | sed -nE "s/^linux-headers-([0-9.]+\+deb13)-$2$/\1/p" |
		sort -V | tail -n 1 | grep . ||
		die "Debian's backports hold no kernel $1 for $2: set PMUCLOCK_SERIES to one that they do"
}

package_version() { apt-cache show "$1" | sed -n 's/^Version: //p' | sort -V | tail -n 1; }

# unpack DIR PACKAGE...
unpack() {
	local dir=$1 downloads deb
	shift
	downloads=$(mktemp -d)
	(cd "$downloads" && apt-get -o APT::Sandbox::User=root download "$@")
	for deb in "$downloads"/*.deb; do dpkg-deb -x "$deb" "$dir"; done
	rm -r "$downloads"
}

build_source() {
	local dir=$1
	unpack "$dir/deb" "$2"
	tar -C "$dir" --strip-components=1 -I 'xz -T0' -xf "$dir"/deb/usr/src/linux-source-*.tar.xz
	rm -r "$dir/deb"
}

# kernel_source SERIES
kernel_source() {
	local abi
	abi=$(newest "$1" amd64)
	cached "source-$1" "unpacking the source of Linux $1" build_source \
		"linux-source-$1=$(package_version "linux-headers-$abi-common")"
}

# shellcheck disable=SC2034 # flavour only names its argument
build_stock_kernel() {
	local dir=$1 abi=$2 flavour=$3 source=$4 release=$2-$3 arch=${3##*-}
	unpack "$dir" linux-{base,binary-unsigned,modules,headers}-"$release:$arch" \
		"linux-headers-$abi-common" "linux-kbuild-$abi"
	ln -s usr/lib "$dir/lib"
	ln -s "lib/modules/$release/vmlinuz.unsigned" "$dir/vmlinuz"
	echo "$release" >"$dir/release"
	depmod -b "$dir" "$release"
	/src/scripts/rust-metadata "$dir/usr/src/linux-headers-$release" "$source" "$dir/build"
}

# stock_kernel SERIES FLAVOUR, where a flavour is amd64, arm64 or rt-amd64.
stock_kernel() {
	local abi source
	abi=$(newest "$1" "$2")
	source=$(kernel_source "$1")
	cached "kernel-$1-$2" "preparing Debian's kernel $abi-$2" build_stock_kernel \
		"$abi" "$2" "$source" "$(rustc --version)"
}

# kernel SERIES FLAVOUR, where the flavour may also be debug.
kernel() { if [[ $2 == debug ]]; then debug_kernel "$1"; else stock_kernel "$1" "$2"; fi; }
