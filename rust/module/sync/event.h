/* SPDX-License-Identifier: GPL-2.0 */
/* The trace event pmuclock:sync, as Documentation/sync-records.md specifies it. */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM pmuclock

#if !defined(PMUCLOCK_SYNC_EVENT_H) || defined(TRACE_HEADER_MULTI_READ)
#define PMUCLOCK_SYNC_EVENT_H

#include <linux/tracepoint.h>

TRACE_EVENT_FN(sync,

	TP_PROTO(const struct pmuclock_sync *record),

	TP_ARGS(record),

	TP_STRUCT__entry(
		__field(u8,	format)
		__field(u8,	reason)
		__field(u16,	flags)
		__field(u32,	seq)
		__field(u64,	raw)
		__field(u64,	offset)
		__field(u64,	step)
		__field(u64,	mono)
		__field(u64,	span)
		__field(u64,	mono_raw)
		__field(u64,	kvm_host)
		__field(u64,	counter)
		__field(u64,	instructions_raw)
		__field(u64,	instructions_offset)
		__field(u64,	instructions_step)
	),

	TP_fast_assign(
		__entry->format		= record->format;
		__entry->reason		= record->reason;
		__entry->flags		= record->flags;
		__entry->seq		= record->seq;
		__entry->raw		= record->raw;
		__entry->offset		= record->offset;
		__entry->step		= record->step;
		__entry->mono		= record->mono;
		__entry->span		= record->span;
		__entry->mono_raw	= record->mono_raw;
		__entry->kvm_host	= record->kvm_host;
		__entry->counter	= record->counter;
		__entry->instructions_raw = record->instructions_raw;
		__entry->instructions_offset = record->instructions_offset;
		__entry->instructions_step = record->instructions_step;
	),

	TP_printk("format=%u reason=%u flags=%u seq=%u raw=%llu offset=%llu step=%llu mono=%llu span=%llu mono_raw=%llu kvm_host=%llu counter=%llu instructions_raw=%llu instructions_offset=%llu instructions_step=%llu",
		  __entry->format, __entry->reason, __entry->flags, __entry->seq,
		  __entry->raw, __entry->offset, __entry->step, __entry->mono,
		  __entry->span, __entry->mono_raw, __entry->kvm_host,
		  __entry->counter, __entry->instructions_raw,
		  __entry->instructions_offset, __entry->instructions_step),

	pmuclock_sync_enabled, pmuclock_sync_disabled
);

#endif /* PMUCLOCK_SYNC_EVENT_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE event
#include <trace/define_trace.h>
