# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian 13 root that holds the lab's tools, and the way into it from the host.

# Every job needs these packages. need_packages adds any other when a job first asks for it.
ROOT_PACKAGES='apt build-essential kmod mount cpio xz-utils ca-certificates procps busybox-static rustc cargo rust-src bindgen'
# The build tools that come with a kernel's headers need these.
ROOT_PACKAGES+=' libelf1t64 pahole'

# Print this machine's architecture, and then the other one that the lab builds for.
both_arches() {
	case $(dpkg --print-architecture) in
	amd64) echo amd64 arm64 ;;
	arm64) echo arm64 amd64 ;;
	*) die "the lab runs on x86-64 and arm64 machines only" ;;
	esac
}

# build_root DIR RELEASE 'PACKAGE...'
build_root() {
	local packages
	read -ra packages <<<"$3"
	lay_root "$1" "$2" "$(both_arches)" "${packages[@]}"
}

prepare_host() {
	command -v apt-get >/dev/null || die "the lab fetches its tools with apt: run it on Debian or Ubuntu"
	[[ -e /usr/share/keyrings/debian-archive-keyring.gpg && -n $(debian_mirror) ]] ||
		logged "fetching Debian's keys" "$CACHE/host.log" \
			sh -c 'apt-get update; apt-get install -y --no-install-recommends debian-archive-keyring'
	[[ -n $(debian_mirror) ]] || die "apt's settings name no mirror of Debian: give the address of one in PMUCLOCK_MIRROR"
}

# Fill `environment` with the variables that follow the user through sudo and into the root.
kept_environment() {
	local name
	environment=()
	for name in TERM CI http_proxy https_proxy no_proxy "${!PMUCLOCK_@}"; do
		[[ ! -v $name ]] || environment+=("$name=${!name}")
	done
}

# become_root ARG...
become_root() {
	((EUID)) || return 0
	command -v sudo >/dev/null || die "the lab needs root, to make a chroot and mount in it: run it as root"
	say "using sudo, to make a Debian root under $CACHE and to mount in it"
	kept_environment
	exec sudo env "${environment[@]}" "$TOP/scripts/lab" "$@"
}

# open_cache: make the cache, and hold it against `clean` for as long as this command runs.
open_cache() {
	local tag=$CACHE/CACHEDIR.TAG
	mkdir -p "$CACHE"
	if [[ ! -e $tag && -z $(find "$CACHE" -mindepth 1 -maxdepth 1 ! -name lost+found) ]]; then
		printf 'Signature: 8a477f597d28d172789f06886806bc55\n# pmuclock lab\n' >"$tag"
	fi
	grep -qsx '# pmuclock lab' "$tag" ||
		die "$CACHE holds files that are not the lab's: set PMUCLOCK_CACHE to a new or empty directory"
	exec {cache_lock}<"$tag"
	flock --shared "$cache_lock"
}

remove_cache() {
	flock --nonblock "$cache_lock" || die "another command is using $CACHE: wait for it to end"
	find "$CACHE" -mindepth 1 -maxdepth 1 ! -name CACHEDIR.TAG -exec rm -rf --one-file-system {} +
	rm "$CACHE/CACHEDIR.TAG"
	say "emptied $CACHE"
}

# This is the script that unshare runs. Its arguments are ROOT CHECKOUT CACHE VARIABLE=VALUE...
# COMMAND..., and it runs the command in ROOT, with the checkout mounted read-only at /src.
# shellcheck disable=SC2016
IN_ROOT='
	root=$1 top=$2 cache=$3
	shift 3
	mount --bind "$root" "$root"
	mount --bind -o ro "$top" "$root/src"
	mount --bind "$cache" "$root/cache"
	mount --rbind /dev "$root/dev"
	mount --rbind /sys "$root/sys"
	mount -t proc proc "$root/proc"
	mount -t tmpfs tmp "$root/tmp"
	for file in /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt; do
		[ ! -e $file ] || mount --bind -o ro $file "$root$file"
	done
	chroot "$root" env --chdir=/src "$@"
	exit'

# enter ARG...: run scripts/lab again inside the root.
#
# The mount and PID namespaces end with the command, so no mount and no VM outlives it.
enter() {
	local root
	prepare_host
	root=$(cached root "unpacking Debian 13" build_root trixie-backports "$ROOT_PACKAGES")
	kept_environment
	exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin unshare --mount --pid --fork --kill-child bash -ec "$IN_ROOT" lab "$root" "$TOP" "$CACHE" \
		"${environment[@]}" PMUCLOCK_IN_LAB=1 PMUCLOCK_CHECKOUT="$TOP" \
		HOME=/root LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin /src/scripts/lab "$@"
}
