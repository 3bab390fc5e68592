/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel headers that the module uses, and what its C files share with Rust. */
#ifndef PMUCLOCK_HELPERS_H
#define PMUCLOCK_HELPERS_H

#include <linux/cc_platform.h>
#include <linux/cpu.h>
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/ftrace.h>
#include <linux/io.h>
#include <linux/irq_work.h>
#include <linux/kprobes.h>
#include <linux/kvm_host.h>
#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/namei.h>
#include <linux/pci.h>
#include <linux/perf_event.h>
#include <linux/posix-clock.h>
#include <linux/posix-timers.h>
#include <linux/proc_fs.h>
#include <linux/pvclock_gtod.h>
#include <linux/random.h>
#include <linux/ring_buffer.h>
#include <linux/rseq.h>
#include <linux/seq_file.h>
#include <linux/suspend.h>
#include <linux/timekeeper_internal.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>
#ifdef CONFIG_ARM64
#include <clocksource/arm_arch_timer.h>
#endif

#include "../compat/compat.h"

#if !defined(CONFIG_KRETPROBES) || !defined(CONFIG_PERF_EVENTS) || !defined(CONFIG_TRACING)
#error "pmuclock needs a kernel with CONFIG_KPROBES, CONFIG_PERF_EVENTS and CONFIG_TRACING"
#endif

/* Any of these bits of the preemption count keeps a task on its CPU. */
enum {
	PMUCLOCK_ATOMIC_MASK = (HARDIRQ_MASK | (HARDIRQ_OFFSET - 1)) &
			       ~(IS_ENABLED(CONFIG_PREEMPT_RT) ? SOFTIRQ_MASK : 0)
};

struct pmuclock_sync {
	u8 format, reason;
	u16 flags;
	u32 seq;
	u64 raw, offset, step, mono, span, mono_raw, kvm_host, counter;
	u64 instructions_raw, instructions_offset, instructions_step;
};

void pmuclock_trace_sync(const struct pmuclock_sync *record);

void pmuclock_region(bool begins, const char *name, unsigned int length);

void pmuclock_empty_traced(void);
void pmuclock_empty_untraced(void);
void pmuclock_calibration(void);

#endif /* PMUCLOCK_HELPERS_H */
