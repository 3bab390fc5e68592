# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# `lab demo` and `lab demo-kvm`

demo() {
	local logs
	logs=$(new_logs demo)
	mkdir "$logs/out"
	gcc -O1 -fno-inline -o "$logs/out/app" scripts/lab.d/guest/app.c
	run_vm "$logs" --boot virtme --timeout 600 -- /src/scripts/lab.d/guest/demo
}

demo_kvm() {
	local counted=()
	# Emulated ticks come by the instruction, or on a busy machine a nested guest would do little else.
	{ has_kvm && has_pmu && has_nested_kvm; } || counted=(--emulate --qemu -icount --qemu shift=2)
	run_vm "$(new_logs demo-kvm)" --nested --cpus 1 "${counted[@]}" --timeout 1200 -- /src/scripts/lab.d/guest/demo-kvm
}
