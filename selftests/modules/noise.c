// SPDX-License-Identifier: GPL-2.0
/* Makes each record of a trace take a random time, where no emulated PMU can. */

#include <linux/device.h>
#include <linux/kprobes.h>
#include <linux/module.h>

static unsigned int instructions;
module_param(instructions, uint, 0444);
MODULE_PARM_DESC(instructions, "The most that a record is delayed by");

/* The kernel's own generators can be traced. */
static notrace int delay(struct kprobe *probe, struct pt_regs *regs)
{
	static u32 state = 1;
	u32 turns;

	state = state * 1664525 + 1013904223;
	/* A turn takes two instructions. */
	for (turns = (state >> 16) % (instructions / 2 + 1); turns; turns--)
		OPTIMIZER_HIDE_VAR(turns);
	return 0;
}

static struct kprobe probe = { .symbol_name = "ring_buffer_lock_reserve", .pre_handler = delay };

module_driver(probe, register_kprobe, unregister_kprobe);

MODULE_DESCRIPTION("Noise in the tracer's cost, for the selftests of pmuclock");
MODULE_LICENSE("GPL");
