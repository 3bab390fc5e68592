// SPDX-License-Identifier: GPL-2.0
/*
 * Questions to the kernel's headers. Vendors backport, so a version number
 * would not answer them.
 *
 * Each #line directive names a probe. run-probes compiles the file once, and
 * defines that name if the compiler had nothing to say about its lines. A
 * compiler complains of an unknown name only once, so no two probes may ask
 * about the same one.
 */

#include <linux/clocksource.h>
#include <linux/ftrace.h>
#include <linux/kvm_host.h>
#include <linux/mm.h>
#include <linux/perf_event.h>
#include <linux/posix-clock.h>
#include <linux/rseq.h>
#include <linux/trace.h>
#include <linux/workqueue.h>
#include <trace/events/sched.h>
#include <trace/events/timer.h>
#ifdef CONFIG_ARM64
#include <linux/perf/arm_pmu.h>
#include <asm/kvm_emulate.h>
#endif

#define PROBE(statement) static void __used __PASTE(probe_, __COUNTER__)(void) { statement; }
#define EXISTS(expression) PROBE((void)(expression))
#define FIELD(type, field) EXISTS(offsetof(struct type, field))
#define TYPE(expression, type) PROBE(static_assert(__same_type(expression, type)))

#line 1 "HAVE_SYSTEM_DFL_WQ"
EXISTS(system_dfl_wq)
#line 1 "HAVE_RSEQ_SCHED_SWITCH_EVENT"
EXISTS(rseq_sched_switch_event)
#line 1 "HAVE_VM_FLAGS_SET"
EXISTS(vm_flags_set)
#line 1 "HAVE_REGS_IRQS_DISABLED"
EXISTS(regs_irqs_disabled(NULL))
#line 1 "HAVE_FTRACE_REGS_GET_ARGUMENT"
EXISTS(ftrace_regs_get_argument((struct ftrace_regs *)NULL, 0))
#line 1 "HAVE_POSIX_CLOCK_CONTEXT"
FIELD(posix_clock_context, clk)
#line 1 "HAVE_TRACE_ARRAY_SYSTEMS"
TYPE(trace_array_get_by_name, struct trace_array *(const char *, const char *))
#line 1 "HAVE_ONE_PERF_CONTEXT"
TYPE(*current->perf_event_ctxp, struct perf_event_context)
#line 1 "HAVE_SCHED_EXIT_TP"
TYPE(trace_sched_exit_tp, void (bool))
#line 1 "HAVE_HRTIMER_NOW_BY_VALUE"
TYPE(trace_hrtimer_expire_entry, void (struct hrtimer *, ktime_t))

/* x86-64 */
#line 1 "HAVE_PCPU_HOT"
FIELD(pcpu_hot, preempt_count)
#line 1 "HAVE_CSID_X86_TSC"
EXISTS(CSID_X86_TSC)
#line 1 "HAVE_GUEST_TSC_PROTECTED"
FIELD(kvm_vcpu_arch, guest_tsc_protected)

/* arm64 */
#line 1 "HAVE_ARM_PMU_CNTR_MASK"
FIELD(arm_pmu, cntr_mask)
#line 1 "HAVE_TIMER_GET_OFFSET"
EXISTS(timer_get_offset(NULL))
#line 1 "HAVE_TIMER_VM_OFFSET"
FIELD(arch_timer_offset, vm_offset)
#line 1 "HAVE_TIMER_VCPU_OFFSET"
FIELD(arch_timer_offset, vcpu_offset)
#line 1 "HAVE_TIMER_HVTIMER"
EXISTS(TIMER_HVTIMER)
#line 1 "HAVE_VCPU_HAS_NV"
EXISTS(vcpu_has_nv(NULL))

/* The compiler must have come this far, or its silence would mean nothing. */
#line 1 "END"
#error
