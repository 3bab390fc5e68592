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

/*
 * Opens "pmu_cycles", "pmu_cycles_raw" or "kvm_host". On failure, *clock is
 * NULL. The clock owns a file descriptor, which is closed on exec.
 */
int pmuclock_open(const char *name, unsigned int flags, struct pmuclock **clock);

/* Nothing may be reading the clock. NULL is ignored. */
void pmuclock_close(struct pmuclock *clock);

/* Async-signal-safe, and leaves errno alone. */
int pmuclock_read(const struct pmuclock *clock, uint64_t *value);

/* The bit for the flags in the header of a jitdump that is stamped with this clock. */
uint64_t pmuclock_jitdump_flag(const struct pmuclock *clock);

/* The cause of an error that a function here returned, and the remedy. */
const char *pmuclock_strerror(int error);

#ifdef __cplusplus
}
#endif

#endif /* PMUCLOCK_H */
