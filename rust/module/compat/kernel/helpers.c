// SPDX-License-Identifier: GPL-2.0
/* The kernel's macros and inline functions, as symbols that the stand-in can link to. */

#include <linux/module.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "../compat.h"

enum {
	STAND_IN_PAGE_SHIFT = PAGE_SHIFT,
	STAND_IN_VM_WRITE = VM_WRITE,
	STAND_IN_VM_EXEC = VM_EXEC,
	STAND_IN_VM_MAYWRITE = VM_MAYWRITE,
	STAND_IN_VM_MAYEXEC = VM_MAYEXEC,
	STAND_IN_VM_IO = VM_IO,
	STAND_IN_VM_DONTEXPAND = VM_DONTEXPAND,
	STAND_IN_VM_DONTDUMP = VM_DONTDUMP,
	STAND_IN_VM_DONTCOPY = VM_DONTCOPY,
};

/* The macro module! defines these two. */
int stand_in_load(void);
void stand_in_unload(void);

static int __init stand_in_init(void)
{
	return stand_in_load();
}
module_init(stand_in_init);

static void __exit stand_in_exit(void)
{
	stand_in_unload();
}
module_exit(stand_in_exit);

/* It takes a condition because objtool rejects unknown functions that never return. */
void stand_in_bug_on(bool condition)
{
	BUG_ON(condition);
}

void stand_in_printk(int level, const char *text, int length)
{
	printk(KERN_SOH "%d" KBUILD_MODNAME ": %.*s", level, length, text);
}

unsigned int stand_in_nr_cpu_ids(void)
{
	return nr_cpu_ids;
}

void *stand_in_kvmalloc(unsigned long size)
{
	return kvmalloc(size, GFP_KERNEL | __GFP_NOWARN);
}

unsigned long stand_in_copy_to_user(unsigned long to, const char *from, unsigned long length)
{
	return copy_to_user((void __user *)to, from, length);
}

unsigned long stand_in_copy_from_user(char *to, unsigned long from, unsigned long length)
{
	return copy_from_user(to, (void __user *)from, length);
}

unsigned long stand_in_vma_start(struct vm_area_struct *vma)
{
	return vma->vm_start;
}

unsigned long stand_in_vma_end(struct vm_area_struct *vma)
{
	return vma->vm_end;
}

unsigned long stand_in_vma_flags(struct vm_area_struct *vma)
{
	return vma->vm_flags;
}

void stand_in_vma_set(struct vm_area_struct *vma, unsigned long flags)
{
	vm_flags_set(vma, flags);
}

void stand_in_vma_clear(struct vm_area_struct *vma, unsigned long flags)
{
	vm_flags_clear(vma, flags);
}
