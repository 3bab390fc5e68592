# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A user's machine: Debian 13 with systemd, udev, sudo and a disk of its own, on its default kernel.

declare -A vm
# The caller sets these to the disk to boot and, for Secure Boot, the firmware's variable store.
declare machine_disk firmware_variables

build_user_system() {
	local tree=$1/tree
	bootstrap "$tree" important sudo git ca-certificates dbus busybox-static initramfs-tools
	in_tree "$tree" useradd --create-home --shell /bin/bash user
	echo 'user ALL=(ALL) NOPASSWD: ALL' >"$tree/etc/sudoers.d/user"
	echo 'Defaults !fqdn, env_keep += "DEBIAN_FRONTEND http_proxy"' >>"$tree/etc/sudoers.d/user"
	echo 'APT::Get::Assume-Yes "true";' >"$tree/etc/apt/apt.conf.d/yes"
	echo machine >"$tree/etc/hostname"
	# Debian's usual initramfs takes a minute to unpack under emulation.
	echo MODULES=list >"$tree/etc/initramfs-tools/conf.d/small"
	printf '%s\n' virtio_pci virtio_blk ext4 >>"$tree/etc/initramfs-tools/modules"
	in_tree "$tree" apt-get install linux-image-amd64
	in_tree "$tree" runuser -u user -- bash -exc "$2"
	# Remove the modules that are not needed, since depmod unpacks them all at each `make install`.
	rm -r "$tree"/usr/lib/modules/*/kernel/sound
	find "$tree"/usr/lib/modules/*/kernel/{drivers,fs,net} -type f \
		! -regex '.*/\(virtio\|9p\|netfs\|ext4\|jbd2\|mbcache\|efivarfs\|ccp\|autofs\).*' -delete
	depmod -b "$tree" "$(ls "$tree/usr/lib/modules")"
}

# user_system: print a directory whose `tree` has what the manual says to install, and no other tool.
user_system() {
	local commands
	commands=$(TEXT=linux-headers-amd64 awk -f scripts/lab.d/manual/blocks.awk Documentation/install.md | tail -n +2)
	cached user-system "installing a user's Debian 13" build_user_system "$commands"
}

# make_disk TREE DISK: make a file system that runs the lab's job once systemd has started it up.
make_disk() {
	local tree=$1
	need_packages e2fsprogs
	mkdir -p "$tree/src"
	cp scripts/lab.d/guest/lab.service "$tree/etc/systemd/system"
	in_tree "$tree" apt-get clean
	rm -f "$2"
	mkfs.ext4 -q -L machine -d "$tree" "$2" 16G
}

# boot_machine SCRATCH: set `launch` to boot the machine's disk, and not the lab's usual images.
boot_machine() {
	local scratch=$1 tree=${machine_disk%/*}/tree
	append+=(root=/dev/vda rw systemd.unit=lab.service systemd.show_status=no)
	share lab "$scratch/tree/lab" readonly=on
	share src /src readonly=on
	if [[ -n ${firmware_variables-} ]]; then
		qemu+=(-drive "file=$machine_disk,format=raw,if=virtio")
		secure_boot "$scratch"
	else
		# The disk is attached a second time, read-only, for a nested guest to boot from.
		qemu+=(-drive "file=$machine_disk,format=raw,if=virtio,snapshot=on"
			-drive "file=$machine_disk,format=raw,if=virtio,readonly=on"
			-kernel "$(echo "$tree"/boot/vmlinuz-*)" -initrd "$(echo "$tree"/boot/initrd.img-*)" -append "${append[*]}")
	fi
	# shellcheck disable=SC2034 # it is the caller's
	launch=("${qemu[@]}" -nodefaults -display none -no-reboot -m "${vm[memory]}"
		-serial file:/dev/fd/2 -serial file:/dev/fd/3)
}

# secure_boot SCRATCH: add firmware to `qemu`, and a disk with Debian's signed shim and GRUB.
secure_boot() {
	local files=$1/loaders pflash=if=pflash,format=raw
	need_packages ovmf mtools
	mkdir -p "$files"/EFI/{BOOT,debian}
	unpack / "$1/signed" shim-signed shim-helpers-amd64-signed grub-efi-amd64-signed
	cp "$1/signed/usr/lib/shim/shimx64.efi.signed" "$files/EFI/BOOT/BOOTX64.EFI"
	cp "$1/signed/usr/lib/shim/mmx64.efi.signed" "$files/EFI/BOOT/mmx64.efi"
	cp "$1/signed/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" "$files/EFI/BOOT/grubx64.efi"
	printf '%s\n' 'search --set=root --label machine' "linux /vmlinuz ${append[*]}" 'initrd /initrd.img' boot \
		>"$files/EFI/debian/grub.cfg"
	mformat -i "$1/esp" -C -T 32768
	mcopy -i "$1/esp" -s "$files/EFI" ::
	qemu+=(-M 'q35,smm=on' -global 'driver=cfi.pflash01,property=secure,value=on'
		-drive "$pflash,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"
		-drive "$pflash,file=$firmware_variables" -drive "file=$1/esp,format=raw,if=virtio")
}

# confirm_keys: boot to shim's MokManager, and accept the keys that mokutil has asked for.
confirm_keys() {
	local qemu=("$(patched_qemu)" -accel tcg) append=()
	need_packages expect
	secure_boot "$(mktemp -d)"
	expect scripts/lab.d/manual/confirm-keys.exp "${qemu[@]}" -nodefaults -display none -no-reboot -m 1G -serial stdio
}
