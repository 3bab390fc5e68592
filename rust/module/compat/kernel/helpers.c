// SPDX-License-Identifier: GPL-2.0
/* The kernel's macros and inline functions, as symbols that the stand-in can link to. */

#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "../compat.h"
#include "helpers.h"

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

/* With no way to return, objtool would want to find it in its own list of such functions. */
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

void stand_in_kvfree(void *memory)
{
	kvfree(memory);
}

void stand_in_seq_write(struct seq_file *file, const char *text, unsigned long length)
{
	seq_write(file, text, length);
}

unsigned long stand_in_copy_to_user(unsigned long to, const char *from, unsigned long length)
{
	return copy_to_user((void __user *)to, from, length);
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
