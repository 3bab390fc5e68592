/* SPDX-License-Identifier: GPL-2.0 */
/* The trace event pmuclock:region, as Documentation/regions.md specifies it. */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM pmuclock

#if !defined(PMUCLOCK_REGIONS_EVENT_H) || defined(TRACE_HEADER_MULTI_READ)
#define PMUCLOCK_REGIONS_EVENT_H

#include <linux/tracepoint.h>

TRACE_EVENT_FN(region,

	TP_PROTO(bool begins, const char *text, unsigned int length),

	TP_ARGS(begins, text, length),

	TP_STRUCT__entry(
		__field(u8,		begins)
		__dynamic_array(char,	name, length + 1)
	),

	TP_fast_assign(
		__entry->begins = begins;
		memcpy(__get_str(name), text, length);
		__get_str(name)[length] = '\0';
	),

	TP_printk("begins=%u name=%s", __entry->begins, __get_str(name)),

	pmuclock_region_enabled, pmuclock_region_disabled
);

#endif /* PMUCLOCK_REGIONS_EVENT_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE event
#include <trace/define_trace.h>
