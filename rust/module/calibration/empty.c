// SPDX-License-Identifier: GPL-2.0
/* Empty functions for ftrace to trace, which it cannot do to Rust's. */

#include "helpers.h"

/* The compiler must neither merge the two nor drop a call to either. */
noinline void pmuclock_empty_traced(void)
{
	asm volatile("/* traced */" ::: "memory");
}

noinline void pmuclock_empty_untraced(void)
{
	asm volatile("/* untraced */" ::: "memory");
}

/* Documentation/overhead.md specifies this sequence. */
void pmuclock_calibration(void)
{
	pmuclock_empty_traced();
	pmuclock_empty_traced();
	pmuclock_empty_untraced();
	pmuclock_empty_untraced();
	pmuclock_empty_untraced();
	pmuclock_empty_untraced();
	pmuclock_empty_traced();
	barrier();
}
