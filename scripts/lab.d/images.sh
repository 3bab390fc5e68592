# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a guest boots from. The root and the kernel's modules are read-only disk images, because
# a 9p mount does not survive suspend to RAM.

# guest_packages ARCH: what every guest has. A native guest has the rest of the lab's root too.
guest_packages() {
	local qemu='qemu-system-arm'
	[[ $1 == arm64 ]] || qemu='qemu-system-x86'
	echo base-files base-passwd libc-bin bash dash busybox-static coreutils cpio diffutils findutils \
		grep kmod mawk mount procps sed util-linux python3 trace-cmd linux-perf "$qemu"
}

make_image() {
	need_packages erofs-utils
	mkfs.erofs --quiet -b4096 -x-1 "$@"
}

build_native_image() {
	local dir=$1 wanted tree
	read -ra wanted <<<"$2"
	need_packages "${wanted[@]}"
	mkdir -p /usr/lib/modules
	# A bind mount shows the root without what is mounted on it.
	tree=$(mktemp -d)
	mount --bind / "$tree"
	make_image --exclude-path={var/cache,var/lib/apt,usr/lib/rustlib} "$dir/image" "$tree"
	umount "$tree"
	cp /usr/bin/busybox "$dir"
}

build_foreign_image() {
	local dir=$1 packages=${2/linux-perf/linux-perf\/trixie-backports} arch=$3 tree=$1/tree
	mmdebstrap --mode=root --variant=extract --architectures="$arch" --aptopt='Acquire::Retries "3"' \
		--include="${packages// /,}" trixie "$tree" /etc/apt/sources.list
	# No maintainer script has run, so do the little of their work that matters.
	cp "$tree/usr/share/base-passwd/passwd.master" "$tree/etc/passwd"
	cp "$tree/usr/share/base-passwd/group.master" "$tree/etc/group"
	ln -s mawk "$tree/usr/bin/awk"
	mkdir -p "$tree"/{cache,dev,proc,root,run,src,sys,tmp,usr/lib/modules}
	make_image --exclude-path=usr/share/{doc,locale,man} "$dir/image" "$tree"
	cp "$tree/usr/bin/busybox" "$dir"
	rm -r "$tree"
}

# root_image ARCH: print a directory with `image` and a static `busybox`.
root_image() {
	local build=build_foreign_image
	[[ $1 != "$NATIVE" ]] || build=build_native_image
	cached "image-$1" "making the $1 guest's root" "$build" "$(guest_packages "$1")" "$1" "$PMUCLOCK_ROOT"
}

build_modules_image() {
	local dir=$1 kernel=$2 file name
	make_image "$dir/image" "$kernel/lib/modules/"
	# The drivers that the initramfs loads, in order. Unpacking them is slow under emulation.
	mkdir "$dir/drivers"
	modprobe -d "$kernel" -S "$(<"$kernel/release")" --show-depends -a virtio_blk erofs 9pnet_virtio 9p |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >"$dir/list"
	while read -r file; do
		name=$(basename "$file" .xz)
		xz -dcf "$file" >"$dir/drivers/$name"
		echo "$name"
	done <"$dir/list" >"$dir/drivers/order"
}

# modules_image KERNEL: print a directory with `image` and `drivers`.
modules_image() {
	cached "modules-$(<"$1/release")" "packing the modules of $(<"$1/release")" build_modules_image "$1"
}

# make_initramfs TREE ROOT_IMAGE MODULES_IMAGE: write the archive of TREE and what boots it.
make_initramfs() {
	local tree=$1
	cp -r /src/scripts/lab.d/guest/init "$2/busybox" "$3/drivers" "$tree"
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0)
}
