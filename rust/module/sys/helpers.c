// SPDX-License-Identifier: GPL-2.0
/* The kernel's macros and inline functions, as symbols that Rust can link to. */

#include "helpers.h"

DEFINE_MUTEX(pmuclock_counters_lock);
DEFINE_MUTEX(pmuclock_ordering_lock);
DEFINE_MUTEX(pmuclock_keeper_lock);

void pmuclock_mutex_lock(struct mutex *lock)
{
	mutex_lock(lock);
}

void pmuclock_mutex_unlock(struct mutex *lock)
{
	mutex_unlock(lock);
}

/* Both are in keeper.rs. */
void pmuclock_keeper_run(struct work_struct *work);
void pmuclock_keeper_kicked(struct irq_work *work);

DECLARE_DELAYED_WORK(pmuclock_keeper_work, pmuclock_keeper_run);
DEFINE_IRQ_WORK(pmuclock_keeper_kick, pmuclock_keeper_kicked);

void pmuclock_keeper_queue(unsigned int ms)
{
	queue_delayed_work(system_dfl_wq, &pmuclock_keeper_work, msecs_to_jiffies(ms));
}

void pmuclock_keeper_queue_now(void)
{
	mod_delayed_work(system_dfl_wq, &pmuclock_keeper_work, 0);
}

struct module *pmuclock_this_module(void)
{
	return THIS_MODULE;
}

struct task_struct *pmuclock_current(void)
{
	return current;
}

void pmuclock_preempt_disable(void)
{
	preempt_disable_notrace();
}

void pmuclock_preempt_enable(void)
{
	preempt_enable_notrace();
}

bool pmuclock_in_nmi(void)
{
	return in_nmi();
}

bool pmuclock_cpu_possible(unsigned int cpu)
{
	return cpu_possible(cpu);
}

void pmuclock_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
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

void pmuclock_unregister_pm_notifier(struct notifier_block *block)
{
	unregister_pm_notifier(block);
}

struct trace_buffer *pmuclock_ring_buffer_alloc(void)
{
	return ring_buffer_alloc(1, 0);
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

#ifdef CONFIG_X86_64
bool pmuclock_xen_pv(void)
{
	return cpu_feature_enabled(X86_FEATURE_XENPV);
}
#endif
