/* SPDX-License-Identifier: GPL-2.0 */
/* All that the stand-in knows of the kernel. */
#ifndef PMUCLOCK_STAND_IN_HELPERS_H
#define PMUCLOCK_STAND_IN_HELPERS_H

#include <linux/err.h>
#include <linux/mm.h>
#include <linux/module.h>

struct seq_file;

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

void stand_in_bug_on(bool condition);
void stand_in_printk(int level, const char *text, int length);
unsigned int stand_in_nr_cpu_ids(void);
void *stand_in_kvmalloc(unsigned long size);
void stand_in_kvfree(void *memory);
void stand_in_seq_write(struct seq_file *file, const char *text, unsigned long length);
unsigned long stand_in_copy_to_user(unsigned long to, const char *from, unsigned long length);
unsigned long stand_in_vma_start(struct vm_area_struct *vma);
unsigned long stand_in_vma_end(struct vm_area_struct *vma);
unsigned long stand_in_vma_flags(struct vm_area_struct *vma);
void stand_in_vma_set(struct vm_area_struct *vma, unsigned long flags);
void stand_in_vma_clear(struct vm_area_struct *vma, unsigned long flags);

#endif /* PMUCLOCK_STAND_IN_HELPERS_H */
