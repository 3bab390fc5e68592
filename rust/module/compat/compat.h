/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The newest kernel's interfaces, on kernels that lack them. Each older form
 * is compiled against the headers too, so a kernel with neither fails to build.
 */
#ifndef PMUCLOCK_COMPAT_H
#define PMUCLOCK_COMPAT_H

#include <linux/clocksource.h>
#include <linux/ftrace.h>
#include <linux/kvm_host.h>
#include <linux/mm.h>
#include <linux/posix-clock.h>
#include <linux/rseq.h>
#include <linux/trace.h>
#ifdef CONFIG_ARM64
#include <asm/kvm_emulate.h>
#if __has_include(<linux/perf/arm_pmuv3.h>)
#include <linux/perf/arm_pmuv3.h>
#endif
#endif

#include "probes_generated.h"

enum { PMUCLOCK_HAVE_SCHED_EXIT_TP = __is_defined(HAVE_SCHED_EXIT_TP) };

#ifndef HAVE_SYSTEM_DFL_WQ
#define system_dfl_wq system_unbound_wq
#endif

#ifndef HAVE_RSEQ_SCHED_SWITCH_EVENT
#define rseq_sched_switch_event rseq_preempt
#endif

#ifndef HAVE_VM_FLAGS_SET
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#define vm_flags_clear(vma, flags) ((vma)->vm_flags &= ~(flags))
#endif

#ifndef HAVE_REGS_IRQS_DISABLED
#define regs_irqs_disabled(regs) (!interrupts_enabled(regs))
#endif

#ifndef HAVE_FTRACE_REGS_GET_ARGUMENT
#define ftrace_regs_get_argument(fregs, n) regs_get_kernel_argument(&(fregs)->regs, n)
#endif

/*
 * Where this macro exists, parts of the idle loop can be traced while RCU is
 * not watching, and only a grace period of this kind waits for them.
 */
#if defined(RCU_NONIDLE) && defined(CONFIG_TASKS_RUDE_RCU)
#define compat_synchronize_idle() synchronize_rcu_tasks_rude()
#else
#define compat_synchronize_idle() do { } while (0)
#endif

#ifdef class_create
#define compat_class_create(name) class_create(THIS_MODULE, name)
#else
#define compat_class_create(name) class_create(name)
#endif

/* What the operations on a POSIX clock's file are given. */
#ifdef HAVE_POSIX_CLOCK_CONTEXT
typedef struct posix_clock_context pmuclock_clock_file;
#define compat_clock_of(file) ((file)->clk)
#else
typedef struct posix_clock pmuclock_clock_file;
#define compat_clock_of(file) (file)
#endif

/* A trace instance, without the files of every event where that can be had. */
#ifdef HAVE_TRACE_ARRAY_SYSTEMS
#define compat_bare_trace_array(name) trace_array_get_by_name(name, "")
#else
#define compat_bare_trace_array(name) trace_array_get_by_name(name)
#endif

#ifdef HAVE_ONE_PERF_CONTEXT
#define compat_perf_context(task) ((task)->perf_event_ctxp)
#else
#define compat_perf_context(task) ((task)->perf_event_ctxp[perf_hw_context])
#endif

/* The last argument of the tracepoint hrtimer_expire_entry. */
#ifdef HAVE_HRTIMER_NOW_BY_VALUE
typedef ktime_t pmuclock_hrtimer_now;
#else
typedef ktime_t *pmuclock_hrtimer_now;
#endif

#ifdef CONFIG_X86_64

/* The per-CPU symbols that hold the preemption count and the current task, and where. */
#ifdef HAVE_PCPU_HOT
extern char pmuclock_preempt_symbol asm("pcpu_hot");
enum { PMUCLOCK_PREEMPT_OFFSET = offsetof(struct pcpu_hot, preempt_count) };
static_assert(sizeof(pcpu_hot.preempt_count) == sizeof(u32));
extern char pmuclock_current_symbol asm("pcpu_hot");
static_assert(offsetof(struct pcpu_hot, current_task) == 0);
#else
extern char pmuclock_preempt_symbol asm("__preempt_count");
enum { PMUCLOCK_PREEMPT_OFFSET = 0 };
static_assert(sizeof(__preempt_count) >= sizeof(u32));
extern char pmuclock_current_symbol asm("current_task");
#endif

#ifdef HAVE_CSID_X86_TSC
#define compat_is_cpu_counter(source) ((source)->id == CSID_X86_TSC)
#else
#define compat_is_cpu_counter(source) ((source)->vdso_clock_mode == VDSO_CLOCKMODE_TSC)
#endif

/* Before KVM told the two apart, a guest that hid its TSC hid all of its state. */
#ifndef HAVE_GUEST_TSC_PROTECTED
#define guest_tsc_protected guest_state_protected
#endif

#else /* CONFIG_ARM64 */

#define compat_is_cpu_counter(source) ((source)->id == CSID_ARM_ARCH_COUNTER)

/*
 * Perf's indices of the cycle counter and of the first general counter. It
 * took up the hardware's own numbers in the change that brought cntr_mask.
 */
#ifdef HAVE_ARM_PMU_CNTR_MASK
enum { PMUCLOCK_CYCLE_INDEX = ARMV8_PMU_CYCLE_IDX, PMUCLOCK_FIRST_INDEX = 0 };
#else
#include <linux/perf/arm_pmu.h>
enum { PMUCLOCK_CYCLE_INDEX = 0, PMUCLOCK_FIRST_INDEX = 1 };
static_assert(sizeof_field(struct arm_pmu, num_events));
#endif

#ifndef HAVE_TIMER_GET_OFFSET
#define compat_offset(pointer) ((pointer) ? *(pointer) : 0)
#if defined(HAVE_TIMER_VCPU_OFFSET)
#define timer_get_offset(timer) \
	(compat_offset((timer)->offset.vm_offset) + compat_offset((timer)->offset.vcpu_offset))
#elif defined(HAVE_TIMER_VM_OFFSET)
#define timer_get_offset(timer) compat_offset((timer)->offset.vm_offset)
#else
#define timer_get_offset(timer) __vcpu_sys_reg((timer)->vcpu, CNTVOFF_EL2)
#endif
#endif

enum {
	PMUCLOCK_TIMER_EL1 = TIMER_VTIMER,
#ifdef HAVE_TIMER_HVTIMER
	PMUCLOCK_TIMER_EL2 = TIMER_HVTIMER,
#else
	PMUCLOCK_TIMER_EL2 = TIMER_VTIMER,
#endif
};

#ifndef HAVE_VCPU_HAS_NV
#define vcpu_has_nv(vcpu) false
#endif

#endif

#endif /* PMUCLOCK_COMPAT_H */
