// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a clock is read, and why.

use std::{ffi::CStr, fmt};

/// How a thread reads a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// With no system call.
    Direct,
    /// With one, which gives the same values.
    SystemCall(Reason),
}

/// Why reads are not direct. It shows as the cause and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The clock was opened that way.
    Requested,
    /// The module gives a reason that this library does not know.
    NotOffered,
    /// The C library has not registered restartable sequences for this thread.
    NoRseq,
    /// `/proc/pmuclock/page` cannot be opened or mapped.
    NoPage,
    /// The page is of a version that this library does not know.
    UnknownVersion,
    /// The module cannot follow the kernel's changes to counters.
    NoHooks,
    /// The clock stands still on this CPU.
    NoCounter,
    /// The hardware hides the clock's counter from programs.
    Hidden,
    /// The kernel's setting forbids programs to read counters.
    Forbidden,
    /// The kernel refused the perf event that would allow it.
    PerfRefused,
    /// There are no more descriptors, memory or places for that event.
    NoRoom,
    /// Every direct read was interrupted, or the device is closed.
    Interrupted,
    /// `kvm_host` is not the host's time on this CPU at present.
    Unsynchronised,
    /// The thread has turned off the counter that `kvm_host` goes by.
    CounterOff,
}

impl Reason {
    pub(crate) fn message(self) -> &'static CStr {
        let x86 = cfg!(target_arch = "x86_64");
        match self {
            Self::Requested => c"the program asked for system calls",
            Self::NotOffered => c"the module offers no direct reads here, for a reason that is newer than this library (update libpmuclock)",
            Self::NoRseq => c"the thread has no restartable sequences (use glibc 2.35 or later, without glibc.pthread.rseq=0)",
            Self::NoPage => c"/proc/pmuclock/page cannot be mapped (mount /proc, and update the module)",
            Self::UnknownVersion => c"/proc/pmuclock/page is of an unknown version (update libpmuclock)",
            Self::NoHooks => c"the module cannot follow changes to the counter (set kernel.ftrace_enabled=1; kernels with LTO or pseudo-NMIs never allow it)",
            Self::NoCounter => c"the clock stands still on this CPU (`pmuclock status` says why)",
            Self::Hidden if x86 => c"this CPU hides system-wide counters (write 2 to /sys/bus/event_source/devices/cpu*/rdpmc before loading the module)",
            Self::Hidden => c"PMUv3.9 hides a counter from all but its owner",
            Self::Forbidden if x86 => c"the kernel forbids RDPMC (write 1 to /sys/bus/event_source/devices/cpu*/rdpmc)",
            Self::Forbidden => c"the kernel forbids reading this CPU's counters (set kernel.perf_user_access=1)",
            Self::PerfRefused => c"the kernel refused the perf event that allows reading counters (set kernel.perf_event_paranoid=2, and allow perf_event_open)",
            Self::NoRoom => c"no room for the perf event that allows reading counters (raise the limits on open files and locked memory, or read from fewer threads)",
            Self::Interrupted => c"direct reads do not complete (stop single-stepping, and leave the clock's descriptor open)",
            Self::Unsynchronised => c"the clock is not following its host (`pmuclock status` says why)",
            Self::CounterOff => c"the thread may not read the CPU's time counter (undo prctl's PR_SET_TSC)",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message().to_string_lossy())
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("direct"),
            Self::SystemCall(reason) => write!(f, "system call: {reason}"),
        }
    }
}
