// SPDX-License-Identifier: GPL-2.0
/* Expands the kernel's macros for the trace event. */

#include "helpers.h"

/* Both are in raw.rs. */
int pmuclock_region_enabled(void);
void pmuclock_region_disabled(void);

#define CREATE_TRACE_POINTS
#include "event.h"

/* The function tracer sees this, so a recording can tell which ioctls report regions. */
void pmuclock_region(bool begins, const char *name, unsigned int length)
{
	trace_region(begins, name, length);
}
