/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * libpmuclock reads the clocks of the pmuclock kernel module. A value is the
 * one that ftrace or perf would stamp an event with, there and then.
 *
 * A function that can fail returns 0 or a negative errno value.
 */
#ifndef PMUCLOCK_H
#define PMUCLOCK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An open clock, which any thread, signal handler or forked child may read. */
struct pmuclock;

struct pmuclock_reading {
	uint64_t value;	/* cycles, or nanoseconds for kvm_host */
	uint32_t cpu;	/* where it was read; the thread may have left since */
};

/* How a clock is read. Both ways give the same values. */
#define PMUCLOCK_DIRECT		0
#define PMUCLOCK_SYSTEM_CALL	1

/*
 * Opens "pmu_cycles", "pmu_cycles_raw" or "kvm_host". On failure, *clock is
 * NULL. The clock owns a file descriptor, which is closed on exec.
 *
 * With flags of 0, reads are direct where the kernel permits. With
 * PMUCLOCK_SYSTEM_CALL, the clock maps nothing and opens no perf event.
 */
int pmuclock_open(const char *name, unsigned int flags, struct pmuclock **clock);

/* Nothing may be reading the clock. NULL is ignored. */
void pmuclock_close(struct pmuclock *clock);

/*
 * Both are async-signal-safe, and leave errno alone. Values of pmu_cycles_raw
 * compare only on the same CPU.
 */
int pmuclock_read(const struct pmuclock *clock, uint64_t *value);
int pmuclock_read_with_cpu(const struct pmuclock *clock, struct pmuclock_reading *reading);

/*
 * Returns how this thread reads the clock at present, after asking again for
 * any access that it lacks. Unless why is NULL, *why is a static string with
 * the cause and the remedy.
 */
int pmuclock_mode(const struct pmuclock *clock, const char **why);

/* The bit for the flags in the header of a jitdump that is stamped with this clock. */
uint64_t pmuclock_jitdump_flag(const struct pmuclock *clock);

/*
 * The cycles that one thread has run since it opened this, in its own code and
 * in the kernel. It stands still while the thread sleeps or waits for a CPU,
 * and follows it from CPU to CPU. It needs access to pmu_cycles_raw.
 *
 * The functions behave as those above do, except that a read by another thread
 * or by a forked child fails with -ESRCH. Any thread may close the clock.
 * Once its thread has exited, that is all that may be done with it.
 */
struct pmuclock_thread;

int pmuclock_thread_open(struct pmuclock_thread **clock);
void pmuclock_thread_close(struct pmuclock_thread *clock);
int pmuclock_thread_read(const struct pmuclock_thread *clock, uint64_t *cycles);
int pmuclock_thread_mode(const struct pmuclock_thread *clock, const char **why);

/*
 * A named region of the calling thread's work, which a recording shows with the
 * kernel's calls beneath it. Outside a recording these cost a few instructions.
 *
 * Regions nest: end each on its own thread, with its own name, in the reverse
 * order of their beginnings. Only the first 127 bytes of a name count, and NULL
 * is ignored. Both need no privilege and no open clock, are async-signal-safe,
 * and leave errno alone.
 */
void pmuclock_region_begin(const char *name);
void pmuclock_region_end(const char *name);

/*
 * Connects to the module now. The first region does so by itself, but only
 * once: call this if the module may have been loaded or reloaded since.
 */
int pmuclock_region_connect(void);

/* The cause of an error that a function here returned, and the remedy. */
const char *pmuclock_strerror(int error);

#ifdef __cplusplus
}
#endif

#endif /* PMUCLOCK_H */
