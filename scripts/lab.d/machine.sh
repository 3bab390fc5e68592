# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The machine that QEMU provides. These functions read the options in `vm`, and add to the
# arrays `qemu` (its command line), `append` (the kernel's) and `drivers` (modules to load).

declare -A vm

has_kvm() {
	[[ -c /dev/kvm ]] && { [[ $NATIVE == arm64 ]] || grep -qwE 'vmx|svm' /proc/cpuinfo; }
}

has_pmu() {
	local pmu
	for pmu in /sys/bus/event_source/devices/{cpu,cpu_core,armv[89]*}; do
		[[ ! -d $pmu ]] || return 0
	done
	return 1
}

has_nested_kvm() { grep -qsx '[Y1]' /sys/module/kvm_{amd,intel}/parameters/nested; }

# Whether this machine can give the guest all that was asked for, with no emulation.
use_kvm() {
	[[ ${vm[arch]} == "$NATIVE" && -z ${vm[emulate]}${vm[icount]}${vm[pmu-rate]} ]] || return
	[[ -z ${vm[nested]} ]] || has_nested_kvm || return
	case ${vm[pmu]} in
	auto) has_kvm && has_pmu ;;
	none) has_kvm ;;
	*) false ;;
	esac
}

amd64_machine() {
	local binary=/usr/bin/qemu-system-x86_64 cpu=max
	append+=(console=ttyS0 msr.allow_writes=on)
	drivers+=(msr)
	vm[port]=/dev/ttyS1
	if [[ ${vm[accel]} == kvm ]]; then
		cpu=host,pmu=on
		[[ ${vm[pmu]} != none ]] || cpu=host,pmu=off
	else
		[[ ${vm[pmu]} != intel* ]] || cpu+=,vendor=GenuineIntel,family=6,model=250,svm=off,monitor=off
		[[ ${vm[pmu]} != *-v? ]] || cpu+=,x-pmu-version=${vm[pmu]##*-v}
		[[ ${vm[pmu]} != intel-v4 ]] || cpu+=,x-pmu-freeze=on
		if [[ ${vm[pmu]} != none ]]; then
			binary=$(patched_qemu)
			cpu+=,x-pmu-rate=${vm[pmu-rate]:-1000}
		fi
		# The emulated CPUs share one TSC, but do not say so.
		append+=(tsc=reliable)
	fi
	[[ $binary != /usr/bin/* ]] || need_packages qemu-system-x86 ipxe-qemu
	if [[ -n ${vm[nested]} ]]; then
		if [[ ${vm[accel]} == kvm ]] && grep -qw vmx /proc/cpuinfo; then
			drivers+=(kvm_intel)
		else
			drivers+=(kvm_amd)
		fi
	fi
	qemu=("$binary" -cpu "$cpu")
}

arm64_machine() {
	local board=virt,gic-version=3 cpu=neoverse-n1 tree
	need_packages qemu-system-arm ipxe-qemu
	append+=(console=ttyAMA0)
	vm[port]=/dev/ttyAMA1
	[[ ${vm[accel]} != kvm ]] || board=virt,gic-version=host cpu=host
	[[ ${vm[pmu]} != none ]] || cpu+=,pmu=off
	[[ -z ${vm[nested]} ]] || board+=,virtualization=on
	qemu=(/usr/bin/qemu-system-aarch64 -M "$board" -cpu "$cpu")
	[[ ${vm[pmu]} == big-little ]] || return 0
	tree=$(cached big-little "describing a machine with two kinds of core" build_big_little \
		"$(digest /src/scripts/lab.d/big-little.awk)" "${qemu[@]}" -smp "${vm[cpus]}")
	qemu+=(-dtb "$tree/machine.dtb")
}

# QEMU's CPUs are all alike, but Linux goes by the device tree.
build_big_little() {
	need_packages device-tree-compiler
	"${@:3}" -nic none -display none -serial null -serial null -M "dumpdtb=$1/plain.dtb"
	dtc -q -O dts "$1/plain.dtb" | awk -f /src/scripts/lab.d/big-little.awk | dtc -q -o "$1/machine.dtb"
}

machine() {
	local threads=
	vm[accel]=kvm
	if ! use_kvm; then
		vm[accel]=tcg
		# With a thread for each CPU, QEMU can keep its translation of code that another CPU is
		# patching. The kernel then meets a breakpoint that it has removed, and oopses.
		[[ -n ${vm[parallel]} ]] || threads=,thread=single
	fi
	"${vm[arch]}_machine"
	qemu+=(-accel "${vm[accel]}$threads" -smp "${vm[cpus]}" -nic none)
	[[ -z ${vm[icount]} ]] || qemu+=(-icount shift=0)
}
