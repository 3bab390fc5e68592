# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Building with the compilers of a kernel's own release of Debian, as its users do.

BOOKWORM_PACKAGES='build-essential rustc-web cargo-web rust-web-src bindgen libclang1'

# release_root RELEASE: print the root that has its compilers. Debian 13's is the lab's own.
release_root() {
	if [[ $1 == bookworm ]]; then
		cached root-bookworm "unpacking Debian 12" build_root bookworm "$BOOKWORM_PACKAGES kmod libelf1"
	else
		echo /
	fi
}

# in_release RELEASE COMMAND...
in_release() {
	local root
	root=$(release_root "$1")
	if [[ $root == / ]]; then
		"${@:2}"
	else
		unshare --mount bash -ec "$IN_ROOT" lab "$root" /src "$CACHE" "${@:2}"
	fi
}

gnu_arch() { if [[ $1 == amd64 ]]; then echo x86_64; else echo aarch64; fi; }

# need_compilers RELEASE ARCH
need_compilers() {
	local root rust=rust triplet
	[[ $2 != "$NATIVE" ]] || return 0
	root=$(release_root "$1")
	triplet=$(gnu_arch "$2")-linux-gnu
	[[ $1 != bookworm ]] || rust='rust-web'
	need_packages_in "$root" "gcc-${triplet/_/-}" "libc6-dev-$2-cross" "libstd-$rust-dev:$2"
}

build_newest_rustc() {
	lay_root "$1" trixie-backports "$NATIVE" --target-release trixie-backports rustc rust-src
	# shellcheck disable=SC2016
	printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$1/usr/lib/$(gnu_arch "$NATIVE")-linux-gnu" "$1/usr/bin/rustc" >"$1/rustc"
	chmod +x "$1/rustc"
}

# newest_rustc: print a directory whose `rustc` is the newest that Debian has.
newest_rustc() { cached newest-rustc "unpacking the newest rustc" build_newest_rustc; }
