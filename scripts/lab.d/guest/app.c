// SPDX-License-Identifier: GPL-2.0
/* The demo's workload: one function does three times the work of the other. */

#include <unistd.h>

#define STEPS 2000000

static volatile unsigned long sink;

static void three_quarters(void)
{
	for (long i = 0; i < 3 * STEPS; i++)
		sink += i;
}

static void one_quarter(void)
{
	for (long i = 0; i < STEPS; i++)
		sink += i;
}

int main(void)
{
	for (int round = 0; round < 20; round++) {
		three_quarters();
		one_quarter();
		usleep(1000);
	}
	return 0;
}
