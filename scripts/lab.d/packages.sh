# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Packages that only some jobs need. They join the root on first use, and leave its key alone.

installed() {
	local package
	for package; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || return
	done
}

install_packages() {
	export DEBIAN_FRONTEND=noninteractive
	dpkg --configure -a
	# Fresh lists may name a newer kernel, which costs minutes: fetch them only when needed.
	apt-get install -y --no-install-recommends --download-only "$@" || apt-get update
	apt-get install -y --no-install-recommends "$@"
	apt-get clean
}

# need_packages PACKAGE...
need_packages() {
	installed "$@" ||
		locked "$CACHE/packages.lock" logged "installing $*" "$CACHE/packages.log" install_packages "$@"
}
