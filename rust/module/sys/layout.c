// SPDX-License-Identifier: GPL-2.0
/*
 * Never linked. Kbuild turns each line of this file's assembly into a Rust
 * assertion, so the build stops if bindgen and the C compiler disagree.
 */

#include "helpers.h"

#define EMIT(rust, value) asm volatile("\n.ascii \"->" rust " %0\"" : : "i" (value))
#define SIZE(type) EMIT("size_of::<" #type ">()", sizeof(struct type))
#define FIELD(type, field) EMIT("offset_of!(" #type ", " #field ")", offsetof(struct type, field))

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
	SIZE(device);
	FIELD(device, class);
	FIELD(device, devt);
	FIELD(device, release);
	SIZE(posix_clock);
	FIELD(posix_clock, dev);
	FIELD(file, f_inode);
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
	FIELD(module, kp);
	FIELD(module, mkobj);
	FIELD(module, tracepoints_ptrs);
	SIZE(kernel_param);
	SIZE(pci_driver);
	FIELD(pci_dev, resource);
	FIELD(timekeeper, cs_id);
	FIELD(timekeeper, tkr_raw);
	SIZE(tk_read_base);

	SIZE(kvm);
	FIELD(kvm, mm);
	SIZE(kvm_vcpu);
	FIELD(kvm_vcpu, kvm);
	FIELD(kvm_vcpu, vcpu_id);
	FIELD(kvm_vcpu, vcpu_idx);
#ifdef CONFIG_X86_64
	FIELD(kvm_vcpu, arch.guest_state_protected);
	FIELD(kvm_vcpu, arch.guest_tsc_protected);
	FIELD(kvm_vcpu, arch.l1_tsc_offset);
	FIELD(kvm_vcpu, arch.l1_tsc_scaling_ratio);
#else
	FIELD(arch_timer_context, timer_id);
	FIELD(kvm, arch.pkvm.is_protected);
#endif
}
