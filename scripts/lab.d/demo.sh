# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The commands `lab demo` and `lab demo-kvm`.

demo() {
	local logs arch=$NATIVE emulated=()
	# Stock QEMU emulates a PMU only for arm64, and building one for x86-64 would double the wait.
	# Without -icount, that emulated cycle counter jumps while perf is sampling.
	{ has_kvm && has_pmu; } || arch=arm64 emulated=(--icount)
	logs=$(new_logs demo)
	mkdir "$logs/out"
	need_compilers trixie "$arch"
	"$(gnu_arch "$arch")-linux-gnu-gcc" -O1 -fno-inline -o "$logs/out/app" scripts/lab.d/guest/app.c
	run_vm "$logs" --flavour "$arch" "${emulated[@]}" --timeout 600 -- /src/scripts/lab.d/guest/demo
}

demo_kvm() {
	local counted=()
	# -icount ties emulated time to the instructions that have run. Without it, a nested guest on a
	# busy machine would spend nearly all its time in timer interrupts.
	{ has_kvm && has_pmu && has_nested_kvm; } || counted=(--icount)
	run_vm "$(new_logs demo-kvm)" --nested --cpus 1 "${counted[@]}" --timeout 1800 -- /src/scripts/lab.d/guest/demo-kvm
}
