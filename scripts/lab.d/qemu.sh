# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# QEMU for x86-64 with the PMU of scripts/qemu-pmu.patch: stock QEMU emulates none.
# scripts/qemu-svm.patch makes it fit to hold a KVM guest.

build_qemu() {
	local dir=$1 work=$1/work
	mkdir "$work"
	need_packages meson ninja-build pkgconf python3-{venv,setuptools,wheel,pip} libglib2.0-dev zlib1g-dev
	(
		cd "$work" || exit
		apt-get source --download-only qemu/trixie
		dpkg-source --no-copy -x qemu_*.dsc source
		cd source || exit
		patch -p1 </src/scripts/qemu-pmu.patch
		patch -p1 </src/scripts/qemu-svm.patch
		# VGA is a default device of both machines, and virtme-ng always adds the watchdog.
		printf 'CONFIG_%s=y\n' I440FX Q35 HPET ISA_DEBUG VGA_PCI IVSHMEM_DEVICE WDT_IB6300ESB \
			VIRTIO_{PCI,9P,SERIAL,RNG,BALLOON,BLK} >configs/devices/x86_64-softmmu/lab.mak
		./configure --target-list=x86_64-softmmu --prefix=/usr --disable-download \
			--without-default-features --without-default-devices --with-devices-x86_64=lab \
			--enable-tcg --enable-attr --enable-virtfs --enable-coroutine-pool \
			--disable-fdt --disable-debug-info --disable-qom-cast-debug --disable-werror \
			--disable-install-blobs --enable-trace-backends=nop --disable-relocatable \
			--firmwarepath=/usr/share/qemu:/usr/share/seabios:/usr/lib/ipxe/qemu
		ninja -C build -j "$(nproc)" qemu-system-x86_64
		strip -o "$dir/qemu-system-x86_64" build/qemu-system-x86_64
	)
	rm -r "$work"
}

# patched_qemu: print the binary's path. It has no network card, so give it `-nic none`.
patched_qemu() {
	local version dir
	# The upstream version alone: a revision of Debian's packaging is not worth a rebuild.
	version=$(apt-cache show --no-all-versions qemu-system-x86 | sed -nE 's/^Version: ([0-9]+:)?([0-9.]+).*/\2/p')
	need_packages qemu-system-data seabios ipxe-qemu libglib2.0-0t64
	dir=$(cached qemu "building QEMU $version with an x86 PMU" build_qemu \
		"$version" "$(digest /src/scripts/qemu-{pmu,svm}.patch)")
	printf '%s\n' "$dir/qemu-system-x86_64"
}
