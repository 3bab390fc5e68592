// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64.

use crate::direct::{host::Host, mapping::Mapping, permit, rseq};
use crate::direct::{Counters, Slots};
use crate::error::checked;
use crate::{Reading, Reason};
use pmuclock_core::{
    counter::SMALL_ADVANCE,
    line,
    user::{CounterSlot, LineSlot, SLOT_BYTES},
};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{arch::asm, fs, mem::offset_of};

#[inline(always)]
pub(crate) fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: Any program may read this register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem)) };
    pointer
}

/// `__rseq_offset` and `__rseq_size`, or null with a C library that lacks them.
pub(crate) fn glibc_rseq() -> (*const isize, *const u32) {
    let (offset, size);
    // SAFETY: It only loads two addresses.
    unsafe {
        asm!(".weak __rseq_offset, __rseq_size",
             "adrp {0}, :got:__rseq_offset",
             "ldr {0}, [{0}, :got_lo12:__rseq_offset]",
             "adrp {1}, :got:__rseq_size",
             "ldr {1}, [{1}, :got_lo12:__rseq_size]",
             out(reg) offset, out(reg) size, options(nostack, readonly))
    };
    (offset, size)
}

/// Begins a sequence, and moves `slot` on to this CPU's.
macro_rules! begin {
    () => {
        "adrp {a}, 9b
         add {a}, {a}, :lo12:9b
         str {a}, [{area}, {DESCRIPTOR}]
         2: ldr {cpu:w}, [{area}, {CPU_ID}]
         cmp {cpu:w}, {count:w}
         b.hs 4f
         add {slot}, {slot}, {cpu:x}, lsl {SLOT_BITS}"
    };
}

/// Ends a sequence. A failure comes to label 4, which sets `cpu` to -1, and a success to label 5.
/// The kernel requires glibc's signature just before label 4; here it forms an instruction that
/// traps.
macro_rules! end {
    () => {
        ".inst 0xd428bc00
         4: mov {cpu:w}, -1
         5: str xzr, [{area}, {DESCRIPTOR}]"
    };
}

/// # Safety
///
/// The slots must still be mapped.
#[inline(always)]
pub(crate) unsafe fn read_counter(counters: &Counters) -> Option<Reading> {
    const CYCLE_COUNTER: u32 = 31;
    /// The bits of PMUSERENR_EL0 that allow reading the cycle counter, and the others.
    const CR: u32 = 2;
    const ER: u32 = 3;

    let (value, cpu): (u64, i32);
    // SAFETY: By the invariants of `Counters` and `Area`, and the CPU's number is checked. A slot names
    // only a counter that its CPU has, and then PMUSERENR_EL0 may be read, and says if that may.
    unsafe {
        asm!(
            rseq::descriptor!(),
            begin!(),
            "ldp {sequence}, {a}, [{slot}, {SEQUENCE}]",
            // The barrier keeps the counter from being read before earlier code has run.
            "isb",
            "cmp {a:w}, {CYCLE_COUNTER} + 1",
            "b.eq 6f",

            "sub {a:w}, {a:w}, 1",
            "cmp {a:w}, {CYCLE_COUNTER}",
            "b.hs 4f",
            "mrs {b}, pmuserenr_el0",
            "tbz {b}, {ER}, 4f",
            "adr {b}, 8f",
            "add {b}, {b}, {a}, lsl 4",
            "br {b}",
            "8:",
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
            "bti j",
            r"mrs {value}, pmevcntr\n\()_el0",
            "b 7f",
            "nop",
            ".endr",

            "6: mrs {b}, pmuserenr_el0",
            "tbz {b}, {CR}, 4f",
            "mrs {value}, pmccntr_el0",

            // The mask is always of 32 bits here.
            "7: ldr {a}, [{slot}, {HARDWARE}]",
            "sub {value:w}, {value:w}, {a:w}",
            "tst {value}, {TOO_FAR}",
            "ldr {a}, [{slot}, {base}]",
            "add {value}, {value}, {a}",
            "ldr {a}, [{slot}, {SEQUENCE}]",
            // If the counter has gone too far, `ccmp` sets the flags to "not equal" too.
            "ccmp {a}, {sequence}, 0, eq",
            "3: b.eq 5f",
            "b 4f",
            end!(),
            area = in(reg) thread_pointer().wrapping_offset(counters.area.offset()),
            count = in(reg) counters.count,
            base = in(reg) counters.base,
            slot = inout(reg) counters.first => _,
            sequence = out(reg) _,
            a = out(reg) _,
            b = out(reg) _,
            cpu = out(reg) cpu,
            value = out(reg) value,
            CPU_ID = const rseq::CPU_ID,
            DESCRIPTOR = const rseq::DESCRIPTOR,
            SLOT_BITS = const SLOT_BYTES.ilog2(),
            TOO_FAR = const !(SMALL_ADVANCE - 1),
            CYCLE_COUNTER = const CYCLE_COUNTER,
            CR = const CR,
            ER = const ER,
            SEQUENCE = const offset_of!(CounterSlot, sequence),
            HARDWARE = const offset_of!(CounterSlot, hardware),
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
            "add {latest}, {latest}, {cpu:x}, lsl {SLOT_BITS}",
            "ldp {sequence}, {offset}, [{slot}, {SEQUENCE_AND_OFFSET}]",
            "cbz {sequence}, 4f",
            "isb",
            "mrs {value}, cntvct_el0",
            "ldp {a}, {b}, [{slot}, {COUNTER_AND_SLOPE}]",
            "sub {value}, {value}, {a}",
            "umulh {a}, {value}, {b}",
            "mul {value}, {value}, {b}",
            "ldp {b}, {c}, [{slot}, {NS_AND_FRACTION}]",
            "adds {value}, {value}, {c}",
            "adc {a}, {a}, xzr",
            "extr {value}, {a}, {value}, {SHIFT}",
            "add {value}, {value}, {b}",
            "ldr {a}, [{host_page}, {offset}]",
            "ldr {c}, [{latest}]",
            // If the sequence counts differ, `ccmp` sets the flags to "lower" too.
            "cmp {a}, {sequence}",
            "ccmp {value}, {c}, 0, eq",
            "b.lo 4f",
            "str {value}, [{latest}]",
            "3: b 5f",
            end!(),
            area = in(reg) thread_pointer().wrapping_offset(slots.area.offset()),
            count = in(reg) slots.count,
            slot = inout(reg) slots.first() => _,
            host_page = in(reg) host.host_page.as_ptr::<u8>(),
            latest = inout(reg) host.latest.as_ptr() => _,
            sequence = out(reg) _,
            a = out(reg) _,
            b = out(reg) _,
            c = out(reg) _,
            offset = out(reg) _,
            cpu = out(reg) cpu,
            value = out(reg) value,
            CPU_ID = const rseq::CPU_ID,
            DESCRIPTOR = const rseq::DESCRIPTOR,
            SLOT_BITS = const SLOT_BYTES.ilog2(),
            SEQUENCE_AND_OFFSET = const offset_of!(LineSlot, sequence),
            COUNTER_AND_SLOPE = const offset_of!(LineSlot, counter),
            NS_AND_FRACTION = const offset_of!(LineSlot, ns),
            SHIFT = const line::SHIFT,
            options(nostack),
        )
    };
    let cpu = u32::try_from(cpu).ok()?;
    Some(Reading { value, cpu })
}

// The words that are loaded in pairs.
const _: () = assert!(offset_of!(CounterSlot, counter) == offset_of!(CounterSlot, sequence) + 8);
const _: () = assert!(offset_of!(LineSlot, offset) == offset_of!(LineSlot, sequence) + 8);
const _: () = assert!(offset_of!(LineSlot, slope) == offset_of!(LineSlot, counter) + 8);
const _: () = assert!(offset_of!(LineSlot, fraction) == offset_of!(LineSlot, ns) + 8);

/// Perf's types for the PMUs, of which there is one for each kind of core. A thread can read counters
/// only on those for which it has an event.
pub(crate) fn pmus() -> Vec<u32> {
    let sources = fs::read_dir("/sys/bus/event_source/devices").into_iter();
    let paths = sources.flatten().flatten().map(|source| source.path());
    let cores = paths.filter(|path| path.join("format/rdpmc").exists());
    let types = cores.filter_map(|path| {
        fs::read_to_string(path.join("type"))
            .ok()?
            .trim()
            .parse()
            .ok()
    });
    match Vec::from_iter(types) {
        types if types.len() > 1 => types,
        _ => vec![permit::ANY_PMU],
    }
}

/// Maps a new perf event, which lets the calling thread read counters, and gives that thread's id.
pub(crate) fn permit(pmu: u32) -> Result<(Mapping, u64), Reason> {
    const RDPMC: u64 = 1 << 1;
    const PERF_EVENT_IOC_DISABLE: u32 = 0x2401;
    if is_forbidden() {
        return Err(Reason::Forbidden);
    }
    // Perf grants the access when it restarts the PMU. An event that is opened disabled may not
    // cause a restart, so this one is opened enabled and then disabled.
    let event = permit::open_event(pmu, 0, RDPMC)?;
    // SAFETY: The request takes no pointer.
    checked(|| unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_DISABLE as _, 0) })
        .map_err(|_| Reason::PerfRefused)?;
    let page = Mapping::of(event.as_raw_fd(), 0, permit::PAGE_BYTES).map_err(|_| Reason::NoRoom)?;
    // SAFETY: It has no preconditions.
    Ok((page, unsafe { libc::syscall(libc::SYS_gettid) } as u64))
}

/// Whether the sysctl forbids reading counters. An event would then only slow context switches.
fn is_forbidden() -> bool {
    let path = c"/proc/sys/kernel/perf_user_access".as_ptr();
    // SAFETY: The path is a string.
    let Ok(file) = checked(|| unsafe { libc::open(path, libc::O_RDONLY | libc::O_CLOEXEC) }) else {
        return false;
    };
    // SAFETY: It was just opened.
    let file = unsafe { OwnedFd::from_raw_fd(file) };
    let mut digit = 0u8;
    // SAFETY: There is room for one byte.
    let _ = checked(|| unsafe { libc::read(file.as_raw_fd(), (&raw mut digit).cast(), 1) });
    digit == b'0'
}
