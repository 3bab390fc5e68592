// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A small JIT that stamps its jitdump with one of pmuclock's clocks.
 *
 *	cc -o jit jit.c $(pkg-config --cflags --libs pmuclock)
 *	./jit [CLOCK [TURNS]]
 *
 * It puts function_a and function_b at one address in turn, compiling on one
 * CPU and running on another, and describes them in jit-PID.dump in the working
 * directory. function_a spins in its first 64 bytes and function_b in its
 * second, so a sample's address shows which name is right.
 */

#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <pmuclock.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE 128

#ifdef __x86_64__
#define MACHINE EM_X86_64
static const uint8_t nop = 0x90;
/* 1: dec %rdi; jnz 1b; ret */
static const uint8_t spin[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#else
#define MACHINE EM_AARCH64
static const uint32_t nop = 0xd503201f;
/* 1: subs x0, x0, 1; b.ne 1b; ret */
static const uint32_t spin[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#endif

/* The format is in Linux's tools/perf/Documentation/jitdump-specification.txt. */
struct header {
	uint32_t magic, version, size, machine, reserved, pid;
	uint64_t stamp, flags;
};

struct code_load {
	uint32_t id, size;
	uint64_t stamp;
	uint32_t pid, tid;
	uint64_t vma, address, code_size, index;
};

static struct pmuclock *jit_clock;
static FILE *dump;

static uint64_t stamp(void)
{
	uint64_t value;
	int error = pmuclock_read(jit_clock, &value);

	if (error)
		errx(1, "%s", pmuclock_strerror(error));
	return value;
}

static void put(const void *bytes, size_t size)
{
	if (fwrite(bytes, size, 1, dump) != 1 || fflush(dump))
		err(1, "writing the jitdump");
}

static char *map_code(int protection, int flags, int fd)
{
	char *code = mmap(NULL, SIZE, protection | PROT_READ | PROT_EXEC, flags | MAP_PRIVATE, fd, 0);

	if (code == MAP_FAILED)
		err(1, "mmap");
	return code;
}

static void create_dump(void)
{
	struct header header = { 0x4a695444, 1, sizeof(header), MACHINE, 0, getpid(),
				 stamp(), pmuclock_jitdump_flag(jit_clock) };
	char name[32];

	snprintf(name, sizeof(name), "jit-%d.dump", getpid());
	dump = fopen(name, "w+x");
	if (!dump)
		err(1, "%s", name);
	put(&header, sizeof(header));
	/* Perf learns of the file by seeing it mapped as code. */
	map_code(0, 0, fileno(dump));
}

/* From this record's stamp on, the function is at this address. */
static void record_load(const char *name, const char *code, uint64_t index)
{
	struct code_load load = { 0, sizeof(load) + strlen(name) + 1 + SIZE, stamp(), getpid(),
				  gettid(), (uintptr_t)code, (uintptr_t)code, SIZE, index };

	put(&load, sizeof(load));
	put(name, strlen(name) + 1);
	put(code, SIZE);
}

static void move_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "moving to CPU %d", cpu);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "pmu_cycles";
	long turns = argc > 2 ? atol(argv[2]) : 10000000;
	int first = 0, last = CPU_SETSIZE - 1, error;
	cpu_set_t allowed;
	char *code;

	if (turns < 1)
		errx(1, "TURNS must be a number above zero");
	error = pmuclock_open(name, 0, &jit_clock);
	if (error)
		errx(1, "%s: %s", name, pmuclock_strerror(error));
	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(1, "sched_getaffinity");
	while (!CPU_ISSET(first, &allowed))
		first++;
	while (!CPU_ISSET(last, &allowed))
		last--;

	create_dump();
	code = map_code(PROT_WRITE, MAP_ANONYMOUS, -1);
	printf("code at %p\n", code);

	for (int i = 0; i < 8; i++) {
		move_to(first);
		for (size_t at = 0; at < SIZE; at += sizeof(nop))
			memcpy(code + at, &nop, sizeof(nop));
		memcpy(code + i % 2 * SIZE / 2, spin, sizeof(spin));
		__builtin___clear_cache(code, code + SIZE);
		record_load(i % 2 ? "function_b" : "function_a", code, i);

		move_to(last);
		((void (*)(long))code)(turns);
	}
	pmuclock_close(jit_clock);
	return 0;
}
