# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# `lab vm`: boot a kernel, run one command in it, and judge the run.

declare -A vm

# The status of a run that went wrong outside the command, as with timeout(1) and env(1).
VM_FAILED=125

# new_logs NAME: print a new directory for a run's logs, which stay for a week.
new_logs() {
	mkdir -p "$BUILD/logs"
	find "$BUILD/logs" -mindepth 1 -maxdepth 1 -mtime +6 -exec rm -rf {} +
	mktemp -d "$BUILD/logs/$1-$(date +%m%d-%H%M%S)-XXX"
}

# share TAG DIRECTORY [OPTION]
share() {
	qemu+=(-virtfs "local,mount_tag=$1,path=$2,security_model=none,multidevs=remap${3:+,$3}")
}

# add_module KERNEL DESTINATION
add_module() { locked "$BUILD/module-${1##*/}.lock" copy_module "${vm[arch]}" "$1" $((!vm[no-build])) "$2"; }

# make_payload DIRECTORY KERNEL: the guest's /run/lab, a private copy of all that may be rebuilt.
make_payload() {
	local dir=$1 kernel=$2 guest=$2 modules=
	mkdir -p "$dir/bin"
	cp /src/scripts/lab.d/guest/run "$dir"
	[[ -n ${vm[no-module]} ]] || add_module "$kernel" "$dir/pmuclock.ko"
	[[ -n ${vm[no-tools]} ]] || locked "$BUILD/tools-${vm[arch]}.lock" \
		copy_tools "$(<"$kernel/debian")" "${vm[arch]}" $((!vm[no-build])) "$dir/bin"
	if [[ -n ${vm[guest]} ]]; then
		guest=$(stock_kernel "${vm[guest]}" "${vm[arch]}")
		add_module "$guest" "$dir/guest.ko"
	fi
	# The cloud kernel has no 9p, so it cannot reach its guest's kernel in the cache.
	if [[ ${vm[flavour]} == cloud* && -n ${vm[nested]} && -z ${vm[guest]} ]]; then
		cp -L "$guest/vmlinuz" "$dir"
		guest=/run/lab
	fi
	if [[ -n ${vm[kselftest]} ]]; then
		need_packages rsync
		make -s -C /src/selftests kselftest-install KSRC="$(kernel_source 7.3)" PROGRAMS="$dir/bin" \
			MODULE="$dir/pmuclock.ko" INSTALL_PATH="$dir/kselftest"
	fi
	case ${vm[flavour]}:${vm[nested]:+nested}:${vm[icount]:+icount} in
	amd64:nested:* | arm64::icount) modules=$(test_modules "${vm[arch]}" "$kernel") ;;
	esac
	{
		declare -p command drivers
		printf '%s=%q\n' port "${vm[port]}" token "${vm[token]}" 'export PMUCLOCK_GUEST_KERNEL' "$guest/vmlinuz"
		[[ -n ${vm[no-module]} ]] || echo 'export PMUCLOCK_KO=/run/lab/pmuclock.ko'
		[[ -z ${vm[guest]} ]] ||
			echo "export PMUCLOCK_GUEST_KO=/run/lab/guest.ko PMUCLOCK_GUEST_MODULES=$guest/lib/modules/$(<"$guest/release")"
		[[ -z $modules ]] || echo "export PMUCLOCK_TEST_MODULES=$modules"
		[[ ${vm[accel]} == kvm ]] || echo 'export PMUCLOCK_EMULATED=1'
		[[ -z ${vm[icount]} ]] || echo 'export PMUCLOCK_ICOUNT=1'
	} >"$dir/job"
	chmod -R a+rX "$dir"
}

# Each way of booting fills `launch`, a command that sends the console to its stderr and the
# second serial port to descriptor 3.

# boot_initramfs SCRATCH KERNEL
boot_initramfs() {
	local scratch=$1 kernel=$2 root modules image
	root=$(root_image "$(<"$kernel/debian")" "${vm[arch]}")
	modules=$(modules_image "$kernel")
	make_initramfs "$scratch/tree" "$root" "$modules" >"$scratch/initramfs"
	for image in "$root" "$modules"; do
		qemu+=(-drive "file=$image/image,format=raw,if=virtio,readonly=on")
	done
	share src /src readonly=on
	share cache "$CACHE" readonly=on
	launch=("${qemu[@]}" -nodefaults -display none -no-reboot -m "${vm[memory]}"
		-serial file:/dev/fd/2 -serial file:/dev/fd/3
		-kernel "$kernel/vmlinuz" -initrd "$scratch/initramfs" -append "${append[*]}")
}

# boot_virtme SCRATCH KERNEL
boot_virtme() {
	local scratch=$1 kernel=$2 words
	read -ra words <<<"${append[*]}"
	need_packages virtme-ng udev iproute2 file trace-cmd linux-perf
	# virtme-ng's initramfs obeys the first init=.
	words+=(init=/src/scripts/lab.d/guest/virtme-init)
	share usr /usr readonly=on
	share cache "$CACHE" readonly=on
	# Under emulation, udev's rules and tmpfiles.d take half a minute. virtme-ng needs one rule.
	mkdir "$scratch"/{rules.d,tmpfiles.d}
	grep -h virtio-ports/ /usr/lib/udev/rules.d/* >"$scratch/rules.d/ports.rules"
	# The PID namespace ends QEMU with virtme-run. --disable-kvm leaves the choice of
	# accelerator and CPU to our own arguments.
	# shellcheck disable=SC2016
	launch=(unshare --pid --kill-child --mount-proc sh -ec '
			mount --bind "$0/rules.d" /usr/lib/udev/rules.d
			mount --bind "$0/tmpfiles.d" /usr/lib/tmpfiles.d
			exec "$@"' "$scratch"
		virtme-run --disable-kvm --disable-microvm --force-9p --show-boot-console
		--qemu-bin "${qemu[0]}" --memory "${vm[memory]}" "${words[@]/#/--kopt=}"
		--kimg "$(readlink -f "$kernel/vmlinuz")" --mods auto
		--script-sh "cp -a $scratch/tree/lab /run/ && exec /run/lab/run >/dev/console 2>&1"
		--qemu-opts "${qemu[@]:1}" -serial file:/dev/fd/3)
}

# splats CONSOLE: print the first of the kernel's complaints, and fail if there is none.
splats() {
	local start='WARNING: |BUG: |Oops|Kernel panic|kernel BUG at|Internal error|UBSAN: |-+\[ cut here'
	local anywhere='soft lockup|hard LOCKUP|detected (expedited )?stall|blocked for more than'
	anywhere+='|new suspected memory leak|rust_kernel: panicked'
	grep -aE -m1 -A40 "^(\[[^]]*\])+ +($start|.*($anywhere))" "$1"
}

# judge LOGS LAUNCH_STATUS: return the command's status, unless something else went wrong.
judge() {
	local console=$1/console.log status='' taint=0 problem=
	# Machine check, bad page, oops, warning and soft lockup, in case the console was silenced.
	local bad_taints=$((1 << 4 | 1 << 5 | 1 << 7 | 1 << 9 | 1 << 14))
	read -r status taint < <(sed -nE "s/.*${vm[token]} status=([0-9]+) taint=([0-9]+).*/\1 \2/p" "$console") || true
	if splats "$console" >&2; then
		problem="the kernel complained"
	elif (($2 == 124 || $2 == 137)); then
		awk 1 "$console" | tail -n 15 >&2
		problem="the VM was killed after ${vm[timeout]} s (if it is only slow, raise --timeout)"
	elif [[ -z $status ]]; then
		awk 1 "$console" | tail -n 15 >&2
		problem="the VM stopped before the command ended"
	elif ((taint & bad_taints)); then
		problem="the kernel's taint is $taint, so it warned or crashed"
	fi
	if [[ -n $problem ]]; then
		echo "$problem" >"$1/problem"
		say "$problem; see $(outside "$console")"
		return "$VM_FAILED"
	fi
	return "$status"
}

# run_vm LOGS ARG...
run_vm() {
	local logs=$1 kernel scratch status=0 start
	local command=() more_append=() more_qemu=() qemu=() drivers=() launch=()
	local append=(loglevel=7 printk.time=1 printk.devkmsg=on panic=-1 oops=panic)
	parse_vm_options "${@:2}"
	vm[token]=lab-done-$SRANDOM
	kernel=$(kernel "${vm[kernel]}" "${vm[flavour]}" "${vm[crate]}")
	machine
	mkdir -p "$logs/out"
	share out "$logs/out"
	qemu+=("${more_qemu[@]}")
	append+=("${more_append[@]}")
	scratch=$(mktemp -d)
	make_payload "$scratch/tree/lab" "$kernel"
	"boot_${vm[boot]}" "$scratch" "$kernel"
	if [[ -n ${vm[build-only]} ]]; then
		rm -r "$scratch"
		return
	fi

	say "booting $(<"$kernel/release") with ${vm[accel]}; logs in $(outside "$logs")"
	echo "${launch[@]@Q}" >"$logs/qemu.cmd"
	start=$SECONDS
	# QEMU opens its descriptors again by name, which only pipes bear well.
	{
		: | timeout --foreground -k 5 "${vm[timeout]}" "${launch[@]}" 2>&1 | cat >"$logs/console.log"
	} 3>&1 | tee "$logs/output.log" || status=$?
	rm -r "$scratch"
	say "the VM ran for $((SECONDS - start)) s"
	judge "$logs" "$status"
}
