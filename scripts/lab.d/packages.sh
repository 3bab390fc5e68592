# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Debian systems made by unpacking packages. No package's script runs, so a system of any
# architecture takes about a minute, and nothing in it can act on the machine.

debian_mirror() {
	# shellcheck disable=SC2016 # apt expands it
	printf '%s\n' "${PMUCLOCK_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian')}" |
		sed -n 1p
}

# apt_in ROOT PROGRAM ARG...: run one of apt's programs on the lists and the state of ROOT.
apt_in() {
	local root=${1%/} settings status=0
	settings=$(mktemp)
	cat >"$settings" <<-SETTINGS
		Dir "$root/"; Dir::State::status "$root/var/lib/dpkg/status";
		Dir::Etc::trusted "/usr/share/keyrings/debian-archive-keyring.gpg";
	SETTINGS
	APT_CONFIG=$settings "${@:2}" || status=$?
	rm "$settings"
	return "$status"
}

# empty_root ROOT RELEASE ARCH...: make a system with apt's lists and no package. The first ARCH is
# its native one.
empty_root() {
	local root=$1 release=${2%-backports} mirror dir
	mirror=$(debian_mirror)
	mkdir -p "$root"/{cache,dev,proc,root,run,src,sys,tmp,usr/{bin,sbin,lib/modules,lib64}} \
		"$root"/etc/{apt/{apt.conf,preferences,sources.list}.d,ssl/certs} \
		"$root"/var/{lib/apt/lists/partial,cache/apt/archives/partial,lib/dpkg/{info,updates,stanzas}}
	for dir in bin sbin lib lib64; do ln -s "usr/$dir" "$root/$dir"; done
	touch "$root"/{etc/resolv.conf,etc/ssl/certs/ca-certificates.crt,var/lib/dpkg/status}
	echo 1 >"$root/var/lib/dpkg/info/format"
	printf '%s\n' "${@:3}" >"$root/var/lib/dpkg/arch"
	cat >"$root/etc/apt/apt.conf.d/lab" <<-SETTINGS
		APT::Architecture "$3"; APT::Architectures { $(printf '"%s"; ' "${@:3}")};
		APT::Install-Recommends "false"; APT::Sandbox::User "root";
		Acquire::Languages "none"; Acquire::Retries "3";
	SETTINGS
	for release in $(printf '%s\n' "$release" "$2" | uniq); do
		printf '%s %s %s main\n' deb "$mirror" "$release" deb-src "$mirror" "$release"
	done >"$root/etc/apt/sources.list"
	apt_in "$root" apt-get update -q --error-on=any
}

# unpack_package ROOT DEB: unpack its files, and record it where apt and dpkg's tools look.
unpack_package() {
	local root=$1 deb=$2 state=$1/var/lib/dpkg name control file
	set -eo pipefail
	control=$(mktemp -d)
	dpkg-deb --control "$deb" "$control"
	name=$(sed -n 's/^Package: //p' "$control/control")
	! grep -qx 'Multi-Arch: same' "$control/control" || name+=:$(sed -n 's/^Architecture: //p' "$control/control")
	# Two architectures of a library share files, and must not write them at once.
	dpkg-deb --fsys-tarfile "$deb" |
		flock "$state/stanzas/.${name%:*}" tar -xvC "$root" --keep-directory-symlink --exclude=./usr/share/{doc,info,locale,man} |
		sed -E 's/^\.//; s,(.)/$,\1,; s,^/$,/.,' >"$state/info/$name.list"
	# dpkg would take a package with no file of its own for one that is gone.
	echo "/usr/share/doc/${name%:*}" >>"$state/info/$name.list"
	for file in shlibs symbols; do
		[[ ! -e $control/$file ]] || cp "$control/$file" "$state/info/$name.$file"
	done
	{ grep . "$control/control" && printf 'Status: install ok installed\n\n'; } >"$state/stanzas/$name"
	rm -r "$control" "$deb"
}

# The packages' scripts do not run, so do by hand the few things of theirs that the lab needs.
finish_root() {
	local root=$1 file link
	for file in passwd group; do
		[[ -e $root/etc/$file ]] || cp "$root/usr/share/base-passwd/$file.master" "$root/etc/$file"
	done
	for link in awk:mawk cc:gcc c++:g++ which:which.debianutils lex:flex yacc:bison.yacc; do
		[[ ! -e $root/usr/bin/${link#*:} ]] || ln -sf "${link#*:}" "$root/usr/bin/${link%:*}"
	done
	cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc/"
	ln -sf debian "$root/etc/dpkg/origins/default"
	echo 127.0.0.1 localhost >"$root/etc/hosts"
	ldconfig -r "$root"
}

# add_packages ROOT PACKAGE...: unpack the packages and their dependencies.
add_packages() {
	local root=$1 download=(apt_in "$1" apt-get install -qy --download-only "${@:2}")
	# Fresh lists may name a newer kernel, which costs minutes: fetch them only when needed.
	"${download[@]}" || { apt_in "$root" apt-get update -q && "${download[@]}"; }
	export -f unpack_package
	# shellcheck disable=SC2016
	find "$root/var/cache/apt/archives" -name '*.deb' -print0 |
		xargs -0 -r -n1 -P"$(nproc)" bash -c 'unpack_package "$0" "$1"' "$root"
	finish_root "$root"
	cat "$root"/var/lib/dpkg/stanzas/* >"$root/var/lib/dpkg/status"
}

# lay_root ROOT RELEASE 'ARCH...' PACKAGE...: make a system of these and the essential packages.
lay_root() {
	local arches
	read -ra arches <<<"$3"
	empty_root "$1" "$2" "${arches[@]}"
	add_packages "$1" "?narrow(?essential,?architecture(${arches[0]}))" mawk "${@:4}"
}

# installed ROOT PACKAGE...
installed() {
	local package
	for package in "${@:2}"; do
		[[ $(dpkg-query --admindir="$1/var/lib/dpkg" -Wf '${db:Status-Status}\n' "${package%/*}" 2>/dev/null) == installed* ]] ||
			return
	done
}

# need_packages_in ROOT PACKAGE...: add the packages to ROOT, unless it has them already.
need_packages_in() {
	installed "$@" || locked "$CACHE/packages.lock" logged "unpacking ${*:2}" "$CACHE/packages.log" add_packages "$@"
}

# need_packages PACKAGE...: the same, for the lab's own root.
need_packages() { need_packages_in / "$@"; }

# unpack ROOT DIR PACKAGE...: unpack just these packages into DIR, using ROOT's lists.
unpack() {
	local downloads
	downloads=$(mktemp -d)
	(cd "$downloads" && apt_in "$1" apt-get download "${@:3}")
	mkdir -p "$2"
	# shellcheck disable=SC2016
	find "$downloads" -name '*.deb' -print0 | xargs -0 -I{} -P"$(nproc)" \
		sh -c 'dpkg-deb --fsys-tarfile "$1" | tar -xC "$0" --keep-directory-symlink' "$2" {}
	rm -r "$downloads"
}
