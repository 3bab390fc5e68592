// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Counts the cycles that a region of code takes, whatever else the machine is
 * doing. Under `pmuclock record`, the region also appears by its name.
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

static void count_up(void)
{
	pmuclock_region_begin("count_up");
	for (volatile int i = 0; i < 10000000; i++)
		;
	pmuclock_region_end("count_up");
}

int main(void)
{
	struct pmuclock_thread *clock;
	uint64_t start, end;
	const char *why;
	int mode;

	check(pmuclock_thread_open(&clock));
	mode = pmuclock_thread_mode(clock, &why);
	printf("mode: %s: %s\n", mode == PMUCLOCK_DIRECT ? "direct" : "system call", why);
	/* Otherwise the first region would connect to the module, and that would be counted. */
	check(pmuclock_region_connect());

	check(pmuclock_thread_read(clock, &start));
	count_up();
	check(pmuclock_thread_read(clock, &end));

	printf("%" PRIu64 " cycles\n", end - start);
	pmuclock_thread_close(clock);
	return 0;
}
