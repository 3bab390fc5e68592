# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian 13 root that holds every tool. This file alone runs on the host.

root_packages() {
	local cross
	case $(dpkg --print-architecture) in
	amd64) cross='gcc-aarch64-linux-gnu libc6-dev-arm64-cross libstd-rust-dev:arm64' ;;
	arm64) cross='gcc-x86-64-linux-gnu libc6-dev-amd64-cross libstd-rust-dev:amd64' ;;
	*) die "the lab runs on x86-64 and arm64 machines only" ;;
	esac
	# The armhf compiler keeps COMPAT_VDSO, and with it arm64's layouts, as Debian built them.
	echo "$cross" gcc-arm-linux-gnueabihf build-essential bc bison flex pahole \
		libdw-dev libelf-dev libssl-dev cpio kmod xz-utils zstd lz4 ca-certificates \
		rustc cargo rust-src rust-clippy rustfmt bindgen shellcheck \
		meson ninja-build pkgconf python3-venv python3-setuptools python3-wheel python3-pip \
		libglib2.0-dev libfdt-dev zlib1g-dev \
		qemu-system-x86 qemu-system-arm ipxe-qemu virtme-ng busybox-static udev iproute2 file \
		procps mmdebstrap trace-cmd linux-perf/trixie-backports libvirt-clients libxml2-utils
}

build_root() {
	local dir=$1 packages=$2 native foreign=arm64
	native=$(dpkg --print-architecture)
	[[ $native == amd64 ]] || foreign=amd64
	# Backports and sources come from whichever mirror mmdebstrap chose for the base.
	# shellcheck disable=SC2016
	mmdebstrap --mode=root --variant=apt --architectures="$native,$foreign" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--skip=cleanup/apt/lists --aptopt='Acquire::Retries "3"' \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--setup-hook='sed -i -E "s/^deb (.*) trixie main$/&\ndeb \1 trixie-backports main\ndeb-src \1 trixie main/" "$1/etc/apt/sources.list"' \
		--include="${packages// /,}" trixie "$dir" ${PMUCLOCK_MIRROR:+"$PMUCLOCK_MIRROR"}
	mkdir "$dir/src" "$dir/cache"
}

install_host_tools() {
	if command -v mmdebstrap >/dev/null && [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
		return
	fi
	command -v apt-get >/dev/null ||
		die "mmdebstrap and debian-archive-keyring are missing and this is not Debian or Ubuntu: install them"
	logged "installing mmdebstrap" "$CACHE/host.log" \
		sh -c 'apt-get update; apt-get install -y --no-install-recommends mmdebstrap debian-archive-keyring'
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

# enter ARG...: run scripts/lab again inside the root, with the checkout read-only at /src.
#
# The mount and PID namespaces end with the command, so no mount and no VM outlives it.
enter() {
	local root
	install_host_tools
	root=$(cached root "making the Debian 13 root" build_root "$(root_packages)")
	kept_environment
	# shellcheck disable=SC2016
	exec unshare --mount --pid --fork --kill-child bash -ec '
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
		chroot "$root" env -i --chdir=/src "$@"
		exit' lab "$root" "$TOP" "$CACHE" "${environment[@]}" \
		PMUCLOCK_IN_LAB=1 PMUCLOCK_ROOT="${root##*/}" PMUCLOCK_CHECKOUT="$TOP" \
		HOME=/root LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin /src/scripts/lab "$@"
}
