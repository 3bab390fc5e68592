// SPDX-License-Identifier: GPL-2.0
/*
 * Makes each stamp take a random time, where no emulated PMU can. It wraps the
 * clock of every ring buffer that gets one of pmuclock's, so those must all get
 * the same, and must let go of it before this module is removed.
 */

#include <linux/device.h>
#include <linux/kallsyms.h>
#include <linux/kprobes.h>
#include <linux/module.h>

static unsigned int instructions;
module_param(instructions, uint, 0444);
MODULE_PARM_DESC(instructions, "The most that a stamp is delayed by");

static u64 (*real_clock)(void);

static notrace u64 noisy_clock(void)
{
	/* The kernel's own generators can be traced. */
	static u32 state = 1;
	u32 turns;

	state = state * 1664525 + 1013904223;
	/* A turn takes two instructions. */
	for (turns = (state >> 16) % (instructions / 2 + 1); turns; turns--)
		OPTIMIZER_HIDE_VAR(turns);
	return real_clock();
}

static int wrap(struct kprobe *probe, struct pt_regs *regs)
{
	unsigned long clock = regs_get_kernel_argument(regs, 1);
	char name[KSYM_SYMBOL_LEN];

	sprint_symbol_no_offset(name, clock);
	if (!strstr(name, "[pmuclock]"))
		return 0;
	real_clock = (void *)clock;
#ifdef CONFIG_ARM64
	regs->regs[1] = (unsigned long)noisy_clock;
#else
	regs->si = (unsigned long)noisy_clock;
#endif
	return 0;
}

static struct kprobe probe = { .symbol_name = "ring_buffer_set_clock", .pre_handler = wrap };

module_driver(probe, register_kprobe, unregister_kprobe);

MODULE_DESCRIPTION("Noise in the tracer's cost, for the selftests of pmuclock");
MODULE_LICENSE("GPL");
