// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel's macros and inline functions, as symbols that Rust can link to.
 * bindgen reads this file, so they need no prototypes.
 */

#include "helpers.h"

void pmuclock_mutex_init(struct mutex *lock, const char *name, struct lock_class_key *class)
{
	__mutex_init(lock, name, class);
}

void pmuclock_mutex_lock(struct mutex *lock)
{
	mutex_lock(lock);
}

/* Both are in work.rs. */
void pmuclock_poll_run(struct work_struct *work);
void pmuclock_poll_kicked(struct irq_work *work);

DECLARE_DELAYED_WORK(pmuclock_poll_work, pmuclock_poll_run);
DEFINE_IRQ_WORK(pmuclock_poll_kick, pmuclock_poll_kicked);

void pmuclock_poll_queue(unsigned int ms)
{
	queue_delayed_work(system_dfl_wq, &pmuclock_poll_work, msecs_to_jiffies(ms));
}

void pmuclock_poll_queue_now(void)
{
	mod_delayed_work(system_dfl_wq, &pmuclock_poll_work, 0);
}

struct module *pmuclock_this_module(void)
{
	return THIS_MODULE;
}

struct task_struct *pmuclock_get_task_struct(struct task_struct *task)
{
	return get_task_struct(task);
}

void pmuclock_put_task_struct(struct task_struct *task)
{
	put_task_struct(task);
}

void pmuclock_preempt_disable(void)
{
	preempt_disable_notrace();
}

void pmuclock_preempt_enable(void)
{
	preempt_enable_notrace();
}

unsigned long pmuclock_local_irq_save(void)
{
	unsigned long flags;

	local_irq_save(flags);
	return flags;
}

void pmuclock_local_irq_restore(unsigned long flags)
{
	local_irq_restore(flags);
}

void pmuclock_rseq_sched_switch_event(void)
{
	rseq_sched_switch_event(current);
}

#if defined(CONFIG_DYNAMIC_FTRACE_WITH_ARGS) || defined(CONFIG_DYNAMIC_FTRACE_WITH_REGS)
unsigned long pmuclock_ftrace_regs_first_argument(struct ftrace_regs *regs)
{
	return ftrace_regs_get_argument(regs, 0);
}
#endif

bool pmuclock_current_has_user_event(void)
{
#ifdef CONFIG_X86_64
	return current->mm && atomic_read(&current->mm->context.perf_rdpmc_allowed);
#else
	struct perf_event_context *ctx = rcu_dereference_sched(compat_perf_context(current));

	return ctx && READ_ONCE(ctx->nr_user);
#endif
}

bool pmuclock_uses_pseudo_nmi(void)
{
#ifdef CONFIG_ARM64
	return system_uses_irq_prio_masking();
#else
	return false;
#endif
}

bool pmuclock_in_nmi(void)
{
	return in_nmi();
}

bool pmuclock_irqs_disabled(void)
{
	return irqs_disabled();
}

bool pmuclock_cpu_possible(unsigned int cpu)
{
	return cpu_possible(cpu);
}

void pmuclock_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

void pmuclock_synchronize_idle(void)
{
	compat_synchronize_idle();
}

void pmuclock_tracepoint_synchronize_unregister(void)
{
	tracepoint_synchronize_unregister();
}

void pmuclock_init_completion(struct completion *completion)
{
	init_completion(completion);
}

int pmuclock_register_pm_notifier(struct notifier_block *block)
{
	return register_pm_notifier(block);
}

int pmuclock_unregister_pm_notifier(struct notifier_block *block)
{
	return unregister_pm_notifier(block);
}

struct trace_array *pmuclock_bare_trace_array(const char *name)
{
	return compat_bare_trace_array(name);
}

long pmuclock_work_on_cpu(long (*function)(void *), void *argument)
{
	return work_on_cpu(raw_smp_processor_id(), function, argument);
}

struct class *pmuclock_class_create(const char *name)
{
	return compat_class_create(name);
}

struct posix_clock *pmuclock_clock_of(pmuclock_clock_file *file)
{
	return compat_clock_of(file);
}

bool pmuclock_is_cpu_counter(struct clocksource *source)
{
	return compat_is_cpu_counter(source);
}

bool pmuclock_cpu_online(unsigned int cpu)
{
	return cpu_online(cpu);
}

unsigned int pmuclock_raw_smp_processor_id(void)
{
	return raw_smp_processor_id();
}

struct tracepoint *pmuclock_tracepoint_ptr_deref(tracepoint_ptr_t *p)
{
	return tracepoint_ptr_deref(p);
}

/* KVM clears the tags of memory that a VM with MTE maps, so the pointer must match any. */
void *pmuclock_vmalloc_user(unsigned long size)
{
	return kasan_reset_tag(vmalloc_user(size));
}

void pmuclock_mmgrab(struct mm_struct *mm)
{
	mmgrab(mm);
}

void pmuclock_mmdrop(struct mm_struct *mm)
{
	mmdrop(mm);
}

bool pmuclock_is_confidential_guest(void)
{
	return cc_platform_has(CC_ATTR_GUEST_MEM_ENCRYPT);
}

void pmuclock_vm_set_pfnmap(struct vm_area_struct *vma)
{
	vm_flags_set(vma, VM_PFNMAP);
}

void pmuclock_vm_set_mte_allowed(struct vm_area_struct *vma)
{
	vm_flags_set(vma, VM_MTE_ALLOWED);
}

unsigned long pmuclock_zero_pfn(void)
{
	return page_to_pfn(ZERO_PAGE(0));
}

unsigned long pmuclock_regs_argument(struct pt_regs *regs, unsigned int n)
{
	return regs_get_kernel_argument(regs, n);
}

unsigned long pmuclock_regs_return_value(struct pt_regs *regs)
{
	return regs_return_value(regs);
}

void pmuclock_regs_set_return_value(struct pt_regs *regs, unsigned long value)
{
	regs_set_return_value(regs, value);
}

bool pmuclock_regs_irqs_disabled(struct pt_regs *regs)
{
	return regs_irqs_disabled(regs);
}

void pmuclock_instruction_pointer_set(struct pt_regs *regs, unsigned long address)
{
	instruction_pointer_set(regs, address);
}

#ifdef CONFIG_ARM64
u64 pmuclock_timer_get_offset(struct arch_timer_context *timer)
{
	return timer_get_offset(timer);
}

u64 pmuclock_vcpu_mpidr(struct kvm_vcpu *vcpu)
{
	return ctxt_sys_reg(&vcpu->arch.ctxt, MPIDR_EL1) & MPIDR_HWID_BITMASK;
}

bool pmuclock_vcpu_has_nv(struct kvm_vcpu *vcpu)
{
	return vcpu_has_nv(vcpu);
}

bool pmuclock_kvm_vm_is_protected(struct kvm *kvm)
{
	return kvm_vm_is_protected(kvm);
}
#endif

#ifdef CONFIG_X86_64
bool pmuclock_has_svm(void)
{
	return boot_cpu_has(X86_FEATURE_SVM);
}

bool pmuclock_guest_tsc_protected(struct kvm_vcpu *vcpu)
{
	return vcpu->arch.guest_tsc_protected;
}

u32 pmuclock_cpu_physical_id(void)
{
	return cpu_physical_id(raw_smp_processor_id());
}

bool pmuclock_xen_pv(void)
{
	return cpu_feature_enabled(X86_FEATURE_XENPV);
}

bool pmuclock_pte_none(pte_t *pte)
{
	return pte_none(ptep_get(pte));
}

void pmuclock_set_pte_cached(pte_t *pte)
{
	set_pte(pte, pte_clear_flags(ptep_get(pte), _PAGE_CACHE_MASK));
}

void pmuclock_set_special_pte(struct vm_area_struct *vma, unsigned long addr, pte_t *pte,
			      unsigned long pfn)
{
	set_pte_at(vma->vm_mm, addr, pte, pte_mkspecial(pfn_pte(pfn, vma->vm_page_prot)));
}
#endif
