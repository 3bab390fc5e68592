# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The command line of `lab vm`.

declare -A vm

vm_usage() {
	cat <<-USAGE
		usage: scripts/lab vm [OPTION...] -- COMMAND...

		  --kernel SERIES    a series in scripts/kernels, such as 6.1 [$SERIES]
		  --flavour NAME     one of that series' flavours, such as rt-amd64, arm64 or debug [$NATIVE]
		  --crate NAME       stand-in, real, or newest: the stand-in with the newest rustc [stand-in]
		  --pmu NAME         auto, none, or an emulated amd, amd-v2, intel, intel-v4, intel-v5 or big-little [auto]
		  --pmu-rate N       cycles per 1000 ns of an emulated x86-64 PMU [1000]
		  --icount           emulate, with one instruction to each nanosecond
		  --emulate          emulate even where KVM would do
		  --parallel         run emulated CPUs at once, not in turns; unsafe while code is patched
		  --nested           let the guest run KVM guests
		  --guest SERIES     the kernel of those guests [the same series]
		  --cpus N           CPUs, or anything else that QEMU's -smp takes [2; 1 with --icount]
		  --memory SIZE      [1G; 2G with --nested or the debug kernel]
		  --append TEXT      more kernel arguments; may be repeated
		  --qemu ARGUMENT    one more argument for QEMU; may be repeated
		  --boot METHOD      initramfs, or virtme for the machine's own architecture [initramfs]
		  --kselftest        install the suite as a kselftest collection, in /run/lab/kselftest
		  --timeout SECONDS  the limit from power-on to power-off [300]
		  --build-only       build what the run needs, and do not boot
		  --no-build         take the module and the programs as they were last built
		  --no-module        leave pmuclock.ko out
		  --no-tools         leave the workspace's programs out
	USAGE
}

# one_of OPTION VALUE...
one_of() {
	local option=$1 value
	shift
	for value; do [[ ${vm[$option]} != "$value" ]] || return 0; done
	die "--$option cannot be '${vm[$option]}' here: use one of: $*"
}

# parse_vm_options ARG...: fill `vm`, and the arrays `command`, `more_append` and `more_qemu`.
# shellcheck disable=SC2034 # the arrays are the caller's
parse_vm_options() {
	local option
	vm=([kernel]=$SERIES [flavour]=$NATIVE [pmu]=auto [boot]=initramfs [timeout]=300
		[emulate]=${PMUCLOCK_EMULATE-})
	for option in crate guest pmu-rate icount parallel nested kselftest cpus memory build-only no-build no-module no-tools; do vm[$option]=; done
	while (($#)) && [[ $1 != -- ]]; do
		option=$1
		shift
		[[ $option != --*=* ]] || { set -- "${option#*=}" "$@" && option=${option%%=*}; }
		case $option in
		--icount | --emulate | --parallel | --nested | --kselftest | --build-only | --no-build | --no-module | --no-tools)
			vm[${option#--}]=1
			;;
		--kernel | --flavour | --crate | --guest | --pmu | --pmu-rate | --cpus | --memory | --boot | --timeout | --append | --qemu)
			(($#)) || die "$option needs a value: see scripts/lab vm --help"
			case $option in
			--append) more_append+=("$1") ;;
			--qemu) more_qemu+=("$1") ;;
			*) vm[${option#--}]=$1 ;;
			esac
			shift
			;;
		-h | --help) vm_usage && exit ;;
		*) die "'$option' is no option of vm: put the command after --, or see scripts/lab vm --help" ;;
		esac
	done
	(($# > 1)) || die "vm needs a command: scripts/lab vm [OPTION...] -- COMMAND..."
	command=("${@:2}")
	check_vm_options
}

check_vm_options() {
	local known flavours
	mapfile -t known < <(listed_kernels | cut -d' ' -f1)
	one_of kernel "${known[@]}"
	read -ra flavours < <(flavours_of "${vm[kernel]}")
	one_of flavour "${flavours[@]}"
	[[ -z ${vm[guest]} ]] || one_of guest "${known[@]}"
	if is_upstream "${vm[flavour]}"; then
		[[ -z ${vm[crate]} ]] || die "the configuration of '${vm[flavour]}' decides its crate: drop --crate"
	else
		[[ -z ${vm[crate]} ]] || one_of crate stand-in real newest
	fi
	if [[ ${vm[flavour]} == *arm64 ]]; then
		vm[arch]=arm64
		one_of pmu auto none big-little
		[[ -z ${vm[pmu-rate]} ]] || die "QEMU's arm64 PMU always counts at 1 GHz: drop --pmu-rate"
	else
		vm[arch]=amd64
		one_of pmu auto none amd amd-v2 intel intel-v4 intel-v5
	fi
	# virtme-ng boots the lab's own root, which has Debian 13's perf.
	if [[ ${vm[flavour]} == "$NATIVE" && $(debian_of "${vm[kernel]}") == trixie ]]; then
		one_of boot initramfs virtme
	else
		one_of boot initramfs
	fi
	[[ ${vm[pmu]} != intel* || -z ${vm[nested]} ]] ||
		die "QEMU does not emulate Intel's VMX: use --nested with --pmu amd"
	[[ -z ${vm[guest]} || -n ${vm[nested]} ]] || die "--guest needs --nested"
	[[ ${vm[timeout]} =~ ^[1-9][0-9]*$ ]] || die "--timeout takes a number of seconds, not '${vm[timeout]}'"
	[[ ${vm[pmu-rate]} =~ ^[0-9]*$ ]] || die "--pmu-rate takes a whole number, not '${vm[pmu-rate]}'"

	[[ -n ${vm[cpus]} ]] || vm[cpus]=$((vm[icount] ? 1 : 2))
	[[ -n ${vm[memory]} ]] || if [[ -n ${vm[nested]} || ${vm[flavour]} == debug ]]; then
		vm[memory]=2G
	else
		vm[memory]=1G
	fi
}
