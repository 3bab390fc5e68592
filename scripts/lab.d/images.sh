# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What a guest boots from. The root and the kernel's modules are read-only disk images, because
# a 9p mount does not survive suspend to RAM.

# guest_packages RELEASE ARCH
guest_packages() {
	local qemu='qemu-system-arm'
	[[ $2 == arm64 ]] || qemu='qemu-system-x86'
	echo busybox-static cpio kmod mount procps python3 trace-cmd "linux-perf/$1" "$qemu"
}

make_image() {
	need_packages erofs-utils
	mkfs.erofs --quiet -b4096 -x-1 "$@"
}

build_root_image() {
	local dir=$1 tree=$1/tree packages
	read -ra packages <<<"$4"
	lay_root "$tree" "$2" "$3" "${packages[@]}"
	make_image --exclude-path=var/{cache,lib/apt} "$dir/image" "$tree"
	cp "$tree/usr/bin/busybox" "$dir"
	rm -r "$tree"
}

# root_image RELEASE ARCH: print a directory with `image` and a static `busybox`.
root_image() {
	cached "image-$1-$2" "unpacking a guest's root from $1 for $2" build_root_image "$1" "$2" "$(guest_packages "$@")"
}

build_modules_image() {
	local dir=$1 kernel=$2 file name wanted=(virtio_pci virtio_blk erofs)
	make_image "$dir/image" "$kernel/lib/modules/"
	# The drivers that the initramfs loads, in order. Unpacking them is slow under emulation.
	mkdir "$dir/drivers"
	# The cloud kernel has no 9p, so its guests do without the shared directories.
	! grep -q ^CONFIG_9P_FS= "$kernel/build/.config" || { wanted+=(9pnet_virtio 9p) && touch "$dir/drivers/shares"; }
	modprobe -d "$kernel" -S "$(<"$kernel/release")" --show-depends -a "${wanted[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >"$dir/list"
	while read -r file; do
		name=$(basename "$file" .xz)
		xz -dcf "$file" >"$dir/drivers/$name"
		echo "$name"
	done <"$dir/list" >"$dir/drivers/order"
}

# modules_image KERNEL: print a directory with `image` and `drivers`.
modules_image() {
	cached "modules-$(<"$1/release")" "packing the modules of $(<"$1/release")" build_modules_image \
		"$(dirname "$(readlink -f "$1/release")")"
}

# make_initramfs TREE ROOT_IMAGE MODULES_IMAGE: write the archive of TREE and what boots it.
make_initramfs() {
	local tree=$1
	cp -r /src/scripts/lab.d/guest/init "$2/busybox" "$3/drivers" "$tree"
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0)
}
