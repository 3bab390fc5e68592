# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The commands of the README and Documentation/, from a clean clone on a user's machine. The
# chapters in scripts/lab.d/manual take them from the pages.

# in_chroot WORK CHAPTER: what compiles or downloads runs before any boot, at the host's speed.
in_chroot() {
	local tree=$1/tree status
	# shellcheck disable=SC2016
	printf '#!/bin/sh\n[ "$*" != -r ] || exec ls /lib/modules\nexec /usr/bin/uname "$@"\n' >"$tree/usr/local/bin/uname"
	chmod +x "$tree/usr/local/bin/uname"
	mkdir -p "$tree/src"
	mount --bind /src "$tree/src"
	attempt in_tree "$tree" /src/scripts/lab.d/manual/read "$2"
	umount "$tree/src"
	rm "$tree/usr/local/bin/uname"
	return "$status"
}

clone_and_build() {
	local system
	system=$(user_system)
	cp -a "$system/tree" "$1/tree"
	snapshot "$1/tree/home/user/origin"
	in_tree "$1/tree" sh -ec 'cd /home/user && chown -R user: origin && runuser -u user git clone origin pmuclock'
	in_chroot "$1" build
	make_disk "$1/tree" "$1/disk"
}

install_as_packages() {
	in_chroot "$1" build-packages
	make_disk "$1/tree" "$1/disk"
	need_packages ovmf
	cp /usr/share/OVMF/OVMF_VARS_4M.ms.fd "$1/variables"
}

# on_machine CHAPTER LOGS: boot `machine_disk`, and read a chapter there.
on_machine() {
	# shellcheck disable=SC2317 # it replaces the lab's own, in this subshell only
	boot_initramfs() { boot_machine "$@"; }
	# Without -icount, function_graph or a guest's ticks can take all of a busy host's time.
	run_vm "$2" --flavour amd64 --pmu amd --nested --qemu -icount --qemu shift=1 --memory 3G --timeout 3600 \
		--no-module --no-tools -- /src/scripts/lab.d/manual/read "$1"
}

# read_chapter DIR CHAPTER: its results go beside DIR.
read_chapter() {
	mkdir -p "$1-$2"
	test_vm "manual-$2" "$1-$2" on_machine "$2" "$1-$2"
}

# every_block_ran DIR: but for those that start the lab itself.
every_block_ran() {
	local blocks=(awk -f scripts/lab.d/manual/blocks.awk) demo
	demo=$(TEXT='make demo' "${blocks[@]}" README.md | sed -n 1p)
	"${blocks[@]}" README.md Documentation/*.md | grep -vx -e "$demo" -e 'Documentation/lab.md:.*' | sort |
		diff - <(cat "$1"/*.log "$1"-*/output.log | grep -aoP '^# follows \K\S+' | sort -u)
}

# manual_tests DIR
# shellcheck disable=SC2034 # user-machine.sh reads the disk and the variables
manual_tests() {
	local dir=$1 work=$BUILD/manual machine_disk=$BUILD/manual/disk firmware_variables=
	mkdir -p "$dir"
	if [[ $NATIVE != amd64 ]]; then
		echo "skip the manual is tested on x86-64 only" >"$dir/results"
		return
	fi
	rm -rf --one-file-system "$work"
	mkdir "$work"
	check "$dir" "a clean clone builds" clone_and_build "$work"
	! grep -q ^fail "$dir/results" || return 0
	read_chapter "$dir" selftests &
	read_chapter "$dir" use
	read_chapter "$dir" kvm
	wait

	check "$dir" "its packages install" install_as_packages "$work"
	firmware_variables=$work/variables
	read_chapter "$dir" keys
	check "$dir" "shim enrols the keys" confirm_keys
	read_chapter "$dir" signed
	check "$dir" "no block of commands is left out" every_block_ran "$dir"
	grep -q ^fail "$dir"{,-*}/results || rm -rf --one-file-system "$work"
}
