# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian packages, from `make deb` to their removal from a clean Debian 13.

PACKAGE_SERIES=(6.12 7.3)

build_clean_root() {
	local modules
	lay_root "$1/tree" trixie-backports amd64 "${@:2}"
	for modules in "$1"/tree/usr/lib/modules/*; do depmod -b "$1/tree" "${modules##*/}"; done
	touch "$1"/tree/etc/{shadow,gshadow,.pwd.lock}
}

# clean_root: print a directory with a Debian system that has both kernels and our dependencies.
# Any difference after our packages are installed and removed again is then their fault.
clean_root() {
	local series abi packages=(apt busybox-static kmod mount linux-perf linux-base/trixie-backports dkms openssl systemd-standalone-sysusers
		passwd bindgen libclang1 rust-src rustc)
	for series in "${PACKAGE_SERIES[@]}"; do
		abi=$(newest "$series" amd64)
		packages+=(linux-{image,headers}-"$abi-amd64")
	done
	cached clean-root "making a clean Debian 13" build_clean_root "${packages[@]}"
}

# List the files and groups, leaving out apt's and dpkg's records and DKMS's shared signing key.
list_tree() {
	(cd "$1" && find . -path ./var/log -prune -o -path ./var/lib/dpkg -prune -o -path ./var/lib/apt -prune \
		-o -path './var/cache/[!p]*' -prune -o -path ./tmp -prune -o ! -name 'mok.*' ! -name '*-' -print | sort)
	cat "$1"/etc/group
}

build_packages() {
	need_packages debhelper dh-dkms lintian
	DEBFULLNAME="The pmuclock lab" DEBEMAIL=lab@pmuclock.test make deb O="$1"
}

lint_packages() { lintian --allow-root --fail-on error,warning "$1"/deb/*.deb; }

install_debs() {
	local work=$1 tree=$1/tree root modules
	root=$(clean_root)
	cp -a "$root/tree" "$tree"
	list_tree "$tree" >"$work/before"
	cp "$work"/deb/*.deb "$tree/tmp"
	in_tree "$tree" sh -c 'apt-get install -y --no-install-recommends /tmp/*.deb' ||
		{ cat "$tree"/var/lib/dkms/pmuclock/*/build/make.log && return 1; }
	modules=("$tree"/usr/lib/modules/*/updates/dkms/pmuclock.ko*)
	((${#modules[@]} == ${#PACKAGE_SERIES[@]}))
	make_image --exclude-path=usr/{src,lib/rustlib} --exclude-path=var "$work/image" "$tree"
	mkdir "$work/modules"
	make_image "$work/modules/image" "$tree/usr/lib/modules"
	cp /usr/bin/busybox "$work"
}

# Run the hooks as a package of kernel headers does. If one failed, apt would not configure it.
survives_a_failed_build() {
	local tree=$1/tree release hooks
	release=$(<"$(stock_kernel "${PACKAGE_SERIES[0]}" amd64)/release")
	hooks=(in_tree "$tree" run-parts --exit-on-error --arg="$release" /etc/kernel/header_postinst.d)
	in_tree "$tree" sh -c "dkms remove \$(dkms status pmuclock | sed -n '1s/,.*//p') -k $release"
	mv "$tree"/usr/bin/bindgen{,.aside}
	"${hooks[@]}" 2>&1 | tee "$1/said"
	grep 'installed without the pmuclock module' "$1/said"
	mv "$tree"/usr/bin/bindgen{.aside,}
	"${hooks[@]}"
	ls "$tree/usr/lib/modules/$release"/updates/dkms/pmuclock.ko*
}

# boot_installed WORK LOGS SERIES OPTION...: run the README's three lines on the installed system.
boot_installed() {
	local work=$1 stock
	stock=$(modules_image "$(stock_kernel "$3" amd64)")
	rm -rf "$work/modules/drivers"
	cp -r "$stock/drivers" "$work/modules"
	# shellcheck disable=SC2317 # they replace the lab's own images, in this subshell only
	{
		root_image() { echo "$work"; }
		modules_image() { echo "$work/modules"; }
	}
	# selfcheck compares a report with perf, and emulated cycles are steady enough only with -icount.
	run_vm "$2" --kernel "$3" --flavour amd64 --emulate --qemu -icount --qemu shift=1 --timeout 900 \
		--no-module --no-tools "${@:4}" -- /src/scripts/lab.d/guest/installed "$work/by-hand.ko"
}

# Debian's kernels trust the firmware's certificates for modules, as they do those that shim enrols.
boot_locked_down() {
	local work=$1 pflash=if=pflash,format=raw stock owner
	need_packages openssl ovmf python3-virt-firmware
	stock=$(stock_kernel "$3" amd64)
	owner=$(</proc/sys/kernel/random/uuid)
	# Sign the module with the commands in Documentation/install.md.
	openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=pmuclock -keyout "$work/mok.key" \
		-outform der -out "$work/mok.der"
	copy_module amd64 "$stock" 1 "$work/pmuclock.ko"
	"$stock/build/scripts/sign-file" sha256 "$work"/{mok.key,mok.der,pmuclock.ko,by-hand.ko}

	openssl x509 -inform der -in "$work/tree/var/lib/dkms/mok.pub" -out "$work/dkms.pem"
	openssl x509 -inform der -in "$work/mok.der" -out "$work/by-hand.pem"
	virt-fw-vars --input /usr/share/OVMF/OVMF_VARS_4M.fd --output "$work/variables" \
		--add-db "$owner" "$work/dkms.pem" --add-db "$owner" "$work/by-hand.pem"
	boot_installed "$@" --append lockdown=integrity \
		--qemu -drive --qemu "$pflash,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd" \
		--qemu -drive --qemu "$pflash,file=$work/variables"
	grep -a 'unsigned module loading is restricted' "$2/console.log"
}

purge_debs() {
	in_tree "$1/tree" apt-get purge -y '*pmuclock*'
	list_tree "$1/tree" | diff "$1/before" -
}

# package_tests DIR
package_tests() {
	local dir=$1 work=$BUILD/packages series
	mkdir -p "$dir"
	if [[ $NATIVE != amd64 ]]; then
		echo "skip the packages are tested on x86-64 only" >"$dir/results"
		return
	fi
	rm -rf --one-file-system "$work"
	mkdir "$work"
	check "$dir" "make deb" build_packages "$work"
	check "$dir" lintian lint_packages "$work"
	check "$dir" "DKMS builds for each kernel" install_debs "$work"
	check "$dir" "a failed build fails no kernel's installation" survives_a_failed_build "$work"
	for series in "${PACKAGE_SERIES[@]}"; do
		check "$dir" "the installed packages work on $series" boot_installed "$work" "$dir/$series" "$series"
	done
	check "$dir" "the signed module works under lockdown" boot_locked_down "$work" "$dir/lockdown" "${PACKAGE_SERIES[-1]}"
	check "$dir" "removal leaves no trace" purge_debs "$work"
	grep -q ^fail "$dir/results" || rm -rf --one-file-system "$work"
}
