# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Before the first boot: all that compiles or downloads, for a user who installs from the source.

the_remedy_for_missing_tools_works() {
	local remedy
	dpkg --remove rust-src
	remedy=$(fails 'lacks the source' as user make | sed -n 's/^ *remedy: on Debian 13, \([^;]*\);.*/\1/p')
	as user "sudo $remedy"
}

make_needs_only_the_listed_packages() {
	# user-machine.sh has run this block.
	block install linux-headers-amd64
	quote user install make
	[[ -z $(as user 'git status --porcelain') ]]
}

programs_of_other_chapters_install() {
	as user 'sudo apt install --no-install-recommends pkgconf python3 man-db mokutil openssl qemu-system-x86 \
		libvirt-daemon-system libvirt-clients'
	# Only one chapter needs libvirt, and the others should not wait for it.
	systemctl disable libvirtd.service libvirt-guests.service
}

step the_remedy_for_missing_tools_works
step make_needs_only_the_listed_packages
step programs_of_other_chapters_install
