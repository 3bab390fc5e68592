/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What bindgen reads: the headers that the kernel crate lacks, and wrappers
 * for their macros and inline functions.
 */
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

void pmuclock_mutex_init(struct mutex *lock, const char *name, struct lock_class_key *class);
void pmuclock_mutex_lock(struct mutex *lock);
void pmuclock_mutex_unlock(struct mutex *lock);

extern struct delayed_work pmuclock_poll_work;
extern struct irq_work pmuclock_poll_kick;
void pmuclock_poll_queue(unsigned int ms);
void pmuclock_poll_queue_now(void);

struct pmuclock_sync {
	u8 format, reason;
	u16 flags;
	u32 seq;
	u64 raw, offset, step, mono, span, mono_raw, kvm_host, counter;
};

void pmuclock_trace_sync(const struct pmuclock_sync *record);

void pmuclock_empty_traced(void);
void pmuclock_empty_untraced(void);
void pmuclock_calibration(void);

struct module *pmuclock_this_module(void);
struct task_struct *pmuclock_current(void);
void pmuclock_preempt_disable(void);
void pmuclock_preempt_enable(void);
unsigned long pmuclock_local_irq_save(void);
void pmuclock_local_irq_restore(unsigned long flags);
void pmuclock_rseq_sched_switch_event(void);
unsigned long pmuclock_ftrace_regs_first_argument(struct ftrace_regs *regs);
bool pmuclock_current_has_user_event(void);
bool pmuclock_uses_pseudo_nmi(void);
bool pmuclock_in_nmi(void);
bool pmuclock_irqs_disabled(void);
bool pmuclock_cpu_possible(unsigned int cpu);
void pmuclock_synchronize_rcu_tasks(void);
void pmuclock_synchronize_idle(void);
void pmuclock_tracepoint_synchronize_unregister(void);
void pmuclock_init_completion(struct completion *completion);
int pmuclock_register_pm_notifier(struct notifier_block *block);
int pmuclock_unregister_pm_notifier(struct notifier_block *block);
struct trace_array *pmuclock_bare_trace_array(const char *name);
long pmuclock_work_on_cpu(long (*function)(void *), void *argument);
struct class *pmuclock_class_create(const char *name);
struct posix_clock *pmuclock_clock_of(pmuclock_clock_file *file);
bool pmuclock_is_cpu_counter(struct clocksource *source);

bool pmuclock_cpu_online(unsigned int cpu);
unsigned int pmuclock_raw_smp_processor_id(void);
struct tracepoint *pmuclock_tracepoint_ptr_deref(tracepoint_ptr_t *p);
void *pmuclock_vmalloc_user(unsigned long size);
void pmuclock_mmgrab(struct mm_struct *mm);
void pmuclock_mmdrop(struct mm_struct *mm);
bool pmuclock_pfn_valid(unsigned long pfn);
void *pmuclock_vmap_pfn_readonly(unsigned long *pfns, unsigned int count);
bool pmuclock_is_confidential_guest(void);
void pmuclock_vm_set_pfnmap(struct vm_area_struct *vma);
unsigned long pmuclock_zero_pfn(void);

unsigned long pmuclock_regs_argument(struct pt_regs *regs, unsigned int n);
unsigned long pmuclock_regs_return_value(struct pt_regs *regs);
void pmuclock_regs_set_return_value(struct pt_regs *regs, unsigned long value);
bool pmuclock_regs_irqs_disabled(struct pt_regs *regs);
void pmuclock_instruction_pointer_set(struct pt_regs *regs, unsigned long address);

struct kvm_vcpu *pmuclock_loaded_vcpu(void);

#ifdef CONFIG_ARM64
struct arch_timer_context *pmuclock_vcpu_get_timer(struct kvm_vcpu *vcpu, unsigned int index);
u64 pmuclock_timer_get_offset(struct arch_timer_context *timer);
u64 pmuclock_vcpu_mpidr(struct kvm_vcpu *vcpu);
bool pmuclock_vcpu_has_nv(struct kvm_vcpu *vcpu);
bool pmuclock_kvm_vm_is_protected(struct kvm *kvm);
#endif

#ifdef CONFIG_X86_64
bool pmuclock_has_svm(void);
bool pmuclock_guest_tsc_protected(struct kvm_vcpu *vcpu);
u32 pmuclock_cpu_physical_id(void);
bool pmuclock_xen_pv(void);
bool pmuclock_pte_none(pte_t *pte);
void pmuclock_set_special_pte(struct vm_area_struct *vma, unsigned long addr, pte_t *pte,
			      unsigned long pfn);
#endif

#endif /* PMUCLOCK_HELPERS_H */
