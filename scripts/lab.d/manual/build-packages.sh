# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Before a boot: all that compiles or downloads, for a user who installs the packages.

packages_install() {
	follow user install 'make deb' '/modprobe/d'
	getent group pmuclock
}

cargo_installs_the_command() {
	follow user install 'cargo install'
	as user 'cd / && ~/.cargo/bin/pmuclock --version'
}

a_crate_depends_on_the_library() {
	cd ..
	follow user library 'cargo add'
	cd app || return
	as user 'cp ../pmuclock/examples/region.rs src/main.rs && cargo build'
}

a_moved_clone_still_builds() {
	mv ../{pmuclock,moved}
	cd ../moved || return
	as user 'make pmuclock.ko'
	mv ../{moved,pmuclock}
	cd ../pmuclock || return
	as user 'make'
}

step packages_install
step a_crate_depends_on_the_library
step a_moved_clone_still_builds
step cargo_installs_the_command
