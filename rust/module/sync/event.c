// SPDX-License-Identifier: GPL-2.0
/* Expands the kernel's macros for the trace event. */

#include "helpers.h"

/* Both are in raw.rs. */
int pmuclock_sync_enabled(void);
void pmuclock_sync_disabled(void);

#define CREATE_TRACE_POINTS
#include "event.h"

void pmuclock_trace_sync(const struct pmuclock_sync *record)
{
	trace_sync(record);
}
