// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Counts the cycles that a region of code takes.
 *
 *	cc region.c $(pkg-config --cflags --libs pmuclock)
 */

#include <err.h>
#include <inttypes.h>
#include <pmuclock.h>
#include <stdio.h>

static void check(int error)
{
	if (error)
		errx(1, "%s", pmuclock_strerror(error));
}

int main(void)
{
	struct pmuclock_reading start, end;
	struct pmuclock *clock;
	const char *why;
	int mode;

	check(pmuclock_open("pmu_cycles_raw", 0, &clock));
	mode = pmuclock_mode(clock, &why);
	printf("mode: %s: %s\n", mode == PMUCLOCK_DIRECT ? "direct" : "system call", why);

	/* Each CPU has its own count, which includes whatever else ran there meanwhile. */
	do {
		check(pmuclock_read_with_cpu(clock, &start));
		for (volatile int i = 0; i < 1000000; i++)
			;
		check(pmuclock_read_with_cpu(clock, &end));
	} while (start.cpu != end.cpu);

	printf("%" PRIu64 " cycles on CPU %" PRIu32 "\n", end.value - start.value, end.cpu);
	pmuclock_close(clock);
	return 0;
}
