# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The command line of `lab vm`.

declare -A vm

vm_usage() {
	cat <<-USAGE
		usage: scripts/lab vm [OPTION...] -- COMMAND...

		  --kernel SERIES    Debian's kernel series, such as 7.2 [$SERIES]
		  --flavour NAME     amd64, rt-amd64, arm64 or debug [$NATIVE]
		  --pmu NAME         auto, none, or on x86-64 the emulated amd or intel [auto]
		  --pmu-rate N       cycles per 1000 ns of an emulated x86-64 PMU [1000]
		  --icount           emulate, with one instruction to each nanosecond
		  --emulate          emulate even where KVM would do
		  --parallel         run emulated CPUs at once, not in turns; unsafe while code is patched
		  --nested           let the guest run KVM guests
		  --cpus N           CPUs, or anything else that QEMU's -smp takes [2; 1 with --icount]
		  --memory SIZE      [1G; 2G with --nested or the debug kernel]
		  --append TEXT      more kernel arguments; may be repeated
		  --qemu ARGUMENT    one more argument for QEMU; may be repeated
		  --boot METHOD      initramfs, or virtme for the machine's own architecture [initramfs]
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
	for option in pmu-rate icount parallel nested cpus memory build-only no-build no-module no-tools; do vm[$option]=; done
	while (($#)) && [[ $1 != -- ]]; do
		option=$1
		shift
		[[ $option != --*=* ]] || { set -- "${option#*=}" "$@" && option=${option%%=*}; }
		case $option in
		--icount | --emulate | --parallel | --nested | --build-only | --no-build | --no-module | --no-tools)
			vm[${option#--}]=1
			;;
		--kernel | --flavour | --pmu | --pmu-rate | --cpus | --memory | --boot | --timeout | --append | --qemu)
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
	one_of flavour amd64 rt-amd64 arm64 debug
	if [[ ${vm[flavour]} == arm64 ]]; then
		vm[arch]=arm64
		one_of pmu auto none
		[[ -z ${vm[pmu-rate]} ]] || die "QEMU's arm64 PMU always counts at 1 GHz: drop --pmu-rate"
	else
		vm[arch]=amd64
		one_of pmu auto none amd intel
	fi
	if [[ ${vm[arch]} == "$NATIVE" && ${vm[flavour]} != debug ]]; then
		one_of boot initramfs virtme
	else
		one_of boot initramfs
	fi
	[[ ${vm[pmu]}${vm[nested]} != intel1 ]] ||
		die "QEMU does not emulate Intel's VMX: use --nested with --pmu amd"
	[[ ${vm[kernel]} =~ ^[0-9]+\.[0-9]+$ ]] || die "--kernel takes a series such as $SERIES, not '${vm[kernel]}'"
	[[ ${vm[timeout]} =~ ^[1-9][0-9]*$ ]] || die "--timeout takes a number of seconds, not '${vm[timeout]}'"
	[[ ${vm[pmu-rate]} =~ ^[0-9]*$ ]] || die "--pmu-rate takes a whole number, not '${vm[pmu-rate]}'"

	[[ -n ${vm[cpus]} ]] || vm[cpus]=$((vm[icount] ? 1 : 2))
	[[ -n ${vm[memory]} ]] || if [[ -n ${vm[nested]} || ${vm[flavour]} == debug ]]; then
		vm[memory]=2G
	else
		vm[memory]=1G
	fi
}
