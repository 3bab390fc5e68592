# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# `lab demo`

demo() {
	local logs
	logs=$(new_logs demo)
	mkdir "$logs/out"
	gcc -O1 -fno-inline -o "$logs/out/app" scripts/lab.d/guest/app.c
	run_vm "$logs" --boot virtme --timeout 600 -- /src/scripts/lab.d/guest/demo
}
