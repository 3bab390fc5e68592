// SPDX-License-Identifier: GPL-2.0
/*
 * Never linked. Kbuild turns each line of this file's assembly into a Rust
 * assertion, so the build stops if bindgen and the C compiler disagree. It
 * also stops on a change to what the module assumes and Rust cannot check.
 */

#include "helpers.h"

#include <trace/events/power.h>
#include <trace/events/sched.h>
#include <trace/events/timer.h>

/* A probe is registered as a bare pointer. */
#define TRACEPOINT(name, ...) static_assert(__same_type(trace_##name, void (__VA_ARGS__)))

TRACEPOINT(sched_switch, bool, struct task_struct *, struct task_struct *, unsigned int);
TRACEPOINT(sched_waking, struct task_struct *);
TRACEPOINT(sched_wakeup_new, struct task_struct *);
TRACEPOINT(sched_migrate_task, struct task_struct *, int);
TRACEPOINT(cpu_idle, unsigned int, unsigned int);
TRACEPOINT(hrtimer_expire_entry, struct hrtimer *, pmuclock_hrtimer_now);
static_assert(PWR_EVENT_EXIT == -1);

/* A kprobe's handler reads registers. The other probed functions are declared in no header. */
static_assert(__same_type(ring_buffer_set_clock, void (struct trace_buffer *, u64 (*)(void))));
static_assert(__same_type(ring_buffer_normalize_time_stamp, void (struct trace_buffer *, int, u64 *)));
static_assert(__same_type(ring_buffer_record_enable, void (struct trace_buffer *)));
static_assert(__same_type(ring_buffer_free, void (struct trace_buffer *)));
static_assert(__same_type(security_perf_event_free, void (struct perf_event *)));
static_assert(__same_type(perf_event_update_userpage, void (struct perf_event *)));

/* These are reached through casts. */
static_assert(sizeof_field(struct perf_event, count) == sizeof(u64));
static_assert(sizeof_field(struct hw_perf_event, prev_count) == sizeof(u64));
static_assert(sizeof(__per_cpu_offset[0]) == sizeof(long));
static_assert(offsetof(struct kretprobe_instance, data) == sizeof(struct kretprobe_instance));
static_assert(offsetof(struct task_struct, thread_info) == 0);

#define EMIT(rust, value) asm volatile("\n.ascii \"->" rust " %0\"" : : "i" (value))
#define SIZE(type) EMIT("size_of::<" #type ">()", sizeof(struct type))
#define FIELD(type, field) EMIT("offset_of!(" #type ", " #field ")", offsetof(struct type, field))
/* A field of an anonymous structure in an anonymous union, to which bindgen gives names. */
#define INNER(type, field) \
	EMIT("offset_of!(" #type ", __bindgen_anon_1.__bindgen_anon_1." #field ")", offsetof(struct type, field))

static void __used layout(void)
{
	SIZE(perf_event);
	FIELD(perf_event, attr);
	FIELD(perf_event, clock);
	FIELD(perf_event, count);
	FIELD(perf_event, hw);
	FIELD(perf_event, parent);
	FIELD(perf_event, pmu);
	FIELD(perf_event, state);
	FIELD(pmu, capabilities);
	SIZE(perf_event_attr);
	FIELD(perf_event_attr, clockid);
	SIZE(hw_perf_event);
	FIELD(hw_perf_event, state);
	INNER(hw_perf_event, config);
	INNER(hw_perf_event, event_base_rdpmc);
	INNER(hw_perf_event, idx);

	SIZE(task_struct);
	FIELD(task_struct, on_rq);
	FIELD(task_struct, thread_info);
	FIELD(task_struct, thread_info.cpu);

	SIZE(ftrace_ops);
	FIELD(ftrace_ops, flags);
	SIZE(kprobe);
	SIZE(kretprobe);
	SIZE(kretprobe_instance);
	SIZE(pt_regs);
	SIZE(tracepoint);
	SIZE(notifier_block);
	SIZE(completion);
	SIZE(mutex);
	SIZE(lock_class_key);
	SIZE(device);
	FIELD(device, class);
	FIELD(device, devt);
	FIELD(device, release);
	SIZE(posix_clock);
	FIELD(posix_clock, dev);
	FIELD(file, f_inode);
	FIELD(file, f_op);
	FIELD(file_operations, write);
	FIELD(vfsmount, mnt_sb);
	FIELD(super_block, s_magic);
	SIZE(inode);
	FIELD(inode, i_rdev);
	SIZE(proc_ops);
	SIZE(seq_file);
	FIELD(seq_file, private);
	FIELD(file, private_data);
	SIZE(vm_area_struct);
	FIELD(vm_area_struct, vm_mm);
	FIELD(vm_area_struct, vm_ops);
	FIELD(vm_area_struct, vm_pgoff);
	SIZE(vm_operations_struct);
	SIZE(vm_fault);
	FIELD(file, f_mapping);

	SIZE(module);
	FIELD(module, mkobj);
	FIELD(module, tracepoints_ptrs);
	FIELD(module_attribute, show);
	EMIT("offset_of!(kernfs_node, priv_)", offsetof(struct kernfs_node, priv));
	SIZE(pci_driver);
	FIELD(pci_dev, resource);
	FIELD(timekeeper, tkr_raw);
	SIZE(tk_read_base);

	SIZE(kvm);
	FIELD(kvm, mm);
	SIZE(kvm_vcpu);
	FIELD(kvm_vcpu, kvm);
	FIELD(kvm_vcpu, vcpu_id);
	FIELD(kvm_vcpu, vcpu_idx);
#ifdef CONFIG_PREEMPT_NOTIFIERS
	FIELD(task_struct, preempt_notifiers.first);
	FIELD(kvm_vcpu, preempt_notifier.link);
#endif
#ifdef CONFIG_X86_64
	FIELD(kvm_vcpu, arch.guest_state_protected);
	FIELD(kvm_vcpu, arch.l1_tsc_offset);
	FIELD(kvm_vcpu, arch.l1_tsc_scaling_ratio);
#else
	FIELD(kvm_vcpu, arch.timer_cpu.timers);
	SIZE(arch_timer_context);
#endif
}
