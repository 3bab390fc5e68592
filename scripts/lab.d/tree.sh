# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Debian systems apart from the lab's root, in which the tests install pmuclock.

# bootstrap TREE VARIANT PACKAGE...: Debian 13 with its packages configured, so that it can boot
# as a user's machine does. Nothing else in the lab runs the scripts of Debian's packages.
bootstrap() {
	need_packages mmdebstrap
	local IFS=,
	mmdebstrap --mode=root --variant="$2" --skip=cleanup/apt/lists --aptopt='Acquire::Retries "3"' \
		--dpkgopt='path-exclude=/usr/share/locale/*' --include="${*:3}" trixie "$1" /etc/apt/sources.list
}

# in_tree TREE COMMAND...
in_tree() {
	# shellcheck disable=SC2016
	unshare --mount sh -ec '
		mount --rbind /dev "$0/dev"
		mount -t proc proc "$0/proc"
		for file in /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt; do
			[ ! -e "$0$file" ] || mount --bind $file "$0$file"
		done
		exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
			http_proxy="${http_proxy-}" https_proxy="${https_proxy-}" "$@"' "$@"
}

# snapshot DIR: a new git repository whose one commit is the checkout, uncommitted changes included.
snapshot() {
	local git=(git --git-dir="$1" --work-tree=/src -c user.name='The pmuclock lab' -c user.email=lab@pmuclock.test)
	need_packages git
	git init -q --bare "$1"
	"${git[@]}" add -A
	"${git[@]}" commit -qm 'The checkout'
}
