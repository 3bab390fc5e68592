// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64.

use crate::direct::{host::Host, mapping::Mapping, permit, rseq, spare_thread};
use crate::direct::{Counters, Slots};
use crate::{Reading, Reason};
use pmuclock_core::{
    counter::SMALL_ADVANCE,
    line,
    user::{CounterSlot, LineSlot, SLOT_BYTES},
};
use std::{arch::asm, mem::offset_of, os::fd::AsRawFd};

#[inline(always)]
pub(crate) fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: The ABI keeps it in its own first word.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

/// `__rseq_offset` and `__rseq_size`, or null with a C library that lacks them.
pub(crate) fn glibc_rseq() -> (*const isize, *const u32) {
    let (offset, size);
    // SAFETY: It only loads two addresses.
    unsafe {
        asm!(".weak __rseq_offset, __rseq_size",
             "mov {}, [rip + __rseq_offset@GOTPCREL]",
             "mov {}, [rip + __rseq_size@GOTPCREL]",
             out(reg) offset, out(reg) size, options(nostack, readonly))
    };
    (offset, size)
}

/// Begins a sequence, and loads the number of its CPU.
macro_rules! begin {
    () => {
        "lea rax, [rip + 9b]
         mov fs:[{area} + {DESCRIPTOR}], rax
         2: mov {cpu:e}, fs:[{area} + {CPU_ID}]"
    };
}

/// Ends a sequence. A failure comes to label 4, which sets `cpu` to -1, and a success to label 5.
/// The kernel requires glibc's signature just before label 4; here it forms an instruction that
/// traps.
macro_rules! end {
    () => {
        ".byte 0x0f, 0xb9, 0x3d
         .long 0x53053053
         4: mov {cpu:e}, -1
         5: mov qword ptr fs:[{area} + {DESCRIPTOR}], 0"
    };
}

/// # Safety
///
/// The slots must still be mapped.
#[inline(always)]
pub(crate) unsafe fn read_counter(counters: &Counters) -> Option<Reading> {
    let (value, cpu): (u64, i32);
    // SAFETY: By the invariants of `Counters` and `Area`, and the CPU's number is checked. RDPMC runs
    // only on a counter of this CPU, and only while the module says that it is allowed.
    unsafe {
        asm!(
            rseq::descriptor!(),
            begin!(),
            "cmp {cpu:e}, [{counters} + {COUNT}]",
            "jae 4f",
            "imul {slot}, {cpu:r}, {SLOT_BYTES}",
            "add {slot}, [{counters} + {FIRST}]",
            "mov {sequence}, [{slot} + {SEQUENCE}]",
            // `allowed` is one or zero.
            "mov ecx, [{slot} + {COUNTER}]",
            "imul ecx, [{slot} + {ALLOWED}]",
            "sub ecx, 1",
            "jb 4f",
            // The barrier keeps the counter from being read before earlier code has run.
            "lfence",
            "rdpmc",
            "shl rdx, 32",
            "or rax, rdx",
            "sub rax, [{slot} + {HARDWARE}]",
            "and rax, [{slot} + {MASK}]",
            "cmp rax, {SMALL_ADVANCE}",
            "jae 4f",
            "mov rdx, [{counters} + {BASE}]",
            "add rax, [{slot} + rdx]",
            "cmp {sequence}, [{slot} + {SEQUENCE}]",
            "3: je 5f",
            "jmp 4f",
            end!(),
            area = in(reg) counters.area.offset(),
            counters = in(reg) counters,
            slot = out(reg) _,
            sequence = out(reg) _,
            cpu = out(reg) cpu,
            out("rax") value, out("rcx") _, out("rdx") _,
            CPU_ID = const rseq::CPU_ID,
            DESCRIPTOR = const rseq::DESCRIPTOR,
            SLOT_BYTES = const SLOT_BYTES,
            SMALL_ADVANCE = const SMALL_ADVANCE,
            FIRST = const offset_of!(Counters, first),
            COUNT = const offset_of!(Counters, count),
            BASE = const offset_of!(Counters, base),
            SEQUENCE = const offset_of!(CounterSlot, sequence),
            ALLOWED = const offset_of!(CounterSlot, allowed),
            COUNTER = const offset_of!(CounterSlot, counter),
            HARDWARE = const offset_of!(CounterSlot, hardware),
            MASK = const offset_of!(CounterSlot, mask),
            options(nostack),
        )
    };
    let cpu = u32::try_from(cpu).ok()?;
    Some(Reading { value, cpu })
}

#[inline(always)]
pub(crate) fn read_host(slots: &Slots, host: &Host) -> Option<Reading> {
    let (value, cpu): (u64, i32);
    // SAFETY: By the invariants of `Slots`, `Area` and `Host`, and the CPU's number is checked. A
    // slot's offset is that of a word in the host's page, all of which can always be read.
    unsafe {
        asm!(
            rseq::descriptor!(),
            begin!(),
            "cmp {cpu:e}, {count:e}",
            "jae 4f",
            "imul rax, {cpu:r}, {SLOT_BYTES}",
            "add {slot}, rax",
            "add {latest}, rax",
            "mov {sequence}, [{slot} + {SEQUENCE}]",
            "test {sequence}, {sequence}",
            "jz 4f",
            "lfence",
            "rdtsc",
            "shl rdx, 32",
            "or rax, rdx",
            "sub rax, [{slot} + {COUNTER}]",
            "mul qword ptr [{slot} + {SLOPE}]",
            "add rax, [{slot} + {FRACTION}]",
            "adc rdx, 0",
            "shrd rax, rdx, {SHIFT}",
            "add rax, [{slot} + {NS}]",
            "mov rdx, [{slot} + {OFFSET}]",
            "cmp {sequence}, [{host_page} + rdx]",
            "jne 4f",
            "cmp rax, [{latest}]",
            "jb 4f",
            "mov [{latest}], rax",
            "3: jmp 5f",
            end!(),
            area = in(reg) slots.area.offset(),
            count = in(reg) slots.count,
            slot = inout(reg) slots.first() => _,
            host_page = in(reg) host.host_page.as_ptr::<u8>(),
            latest = inout(reg) host.latest.as_ptr() => _,
            sequence = out(reg) _,
            cpu = out(reg) cpu,
            out("rax") value, out("rdx") _,
            CPU_ID = const rseq::CPU_ID,
            DESCRIPTOR = const rseq::DESCRIPTOR,
            SLOT_BYTES = const SLOT_BYTES,
            SEQUENCE = const offset_of!(LineSlot, sequence),
            OFFSET = const offset_of!(LineSlot, offset),
            COUNTER = const offset_of!(LineSlot, counter),
            SLOPE = const offset_of!(LineSlot, slope),
            NS = const offset_of!(LineSlot, ns),
            FRACTION = const offset_of!(LineSlot, fraction),
            SHIFT = const line::SHIFT,
            options(nostack),
        )
    };
    let cpu = u32::try_from(cpu).ok()?;
    Some(Reading { value, cpu })
}

/// One event serves every kind of core.
pub(crate) fn pmus() -> Vec<u32> {
    vec![permit::ANY_PMU]
}

/// Maps a new perf event. That lets the whole process execute RDPMC, so its thread is given as zero.
///
/// The right comes with the mapping, and outlasts the thread that the event is for. A thread with an
/// event has perf stop and restart the PMU at each of its switches, so a spare one opens it. Where no
/// thread can be made, this one does, and pays that price.
pub(crate) fn permit(_pmu: u32) -> Result<(Mapping, u64), Reason> {
    Ok((spare_thread::run(map_event).unwrap_or_else(map_event)?, 0))
}

fn map_event() -> Result<Mapping, Reason> {
    const DISABLED: u64 = 1 << 0;
    const CAPABILITIES: usize = 5;
    const CAP_USER_RDPMC: u64 = 1 << 2;
    let event = permit::open_event(permit::ANY_PMU, DISABLED, 0)?;
    let page = Mapping::of(event.as_raw_fd(), 0, permit::PAGE_BYTES).map_err(|_| Reason::NoRoom)?;
    // SAFETY: The word is in the mapping.
    let capabilities = unsafe { page.as_ptr::<u64>().add(CAPABILITIES).read_volatile() };
    match capabilities & CAP_USER_RDPMC {
        0 => Err(Reason::Forbidden),
        _ => Ok(page),
    }
}
