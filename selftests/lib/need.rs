// SPDX-License-Identifier: GPL-2.0

//! What a test may need of the machine.

use crate::{cpu, emulator, file, forged, nested, pmu, power, process, timekeeper, tracefs};

#[derive(Clone, Copy, Debug)]
pub enum Need {
    Pmu,
    NoPmu,
    /// A PMU that counts instructions, as QEMU's for arm64 does only under `-icount`.
    Instructions,
    /// The x86 PMU of scripts/qemu-pmu.patch.
    EmulatedPmu,
    /// The same, as AMD's: its counters can pass 2^48 in seconds.
    EmulatedAmdPmu,
    /// A counter that can be made to overflow within seconds.
    Overflows,
    /// QEMU's `-icount shift=0`, under which each instruction takes exactly a nanosecond.
    Icount,
    TwoCpus,
    /// The first CPU and the last have different PMUs.
    TwoKindsOfCore,
    Hotplug,
    NohzFull,
    SuspendToRam,
    Kvm,
    /// A clocksource that is not the CPU's counter.
    OtherClocksource,
    /// An ivshmem device that [`crate::forged`] may overwrite.
    SpareIvshmem,
    /// KVM, QEMU and a kernel image, for [`crate::nested`].
    Guest,
    Program(&'static str),
    File(&'static str),
    /// A file in tracefs.
    Tracing(&'static str),
}

impl Need {
    /// Says what is missing, if it is.
    pub fn unmet(self) -> Option<String> {
        let (met, what) = match self {
            Self::Pmu => (pmu::exists(), "a PMU"),
            Self::NoPmu => (!pmu::exists(), "a machine with no PMU"),
            Self::Instructions => (pmu::counts_instructions(), "a count of instructions"),
            Self::EmulatedPmu => (emulator::has_pmu(), "the emulated x86 PMU"),
            Self::EmulatedAmdPmu => (emulator::has_pmu() && pmu::is_amd(), "the emulated AMD PMU"),
            Self::Overflows => (
                pmu::can_overflow(),
                "a counter that overflows within seconds",
            ),
            Self::Icount => (emulator::counts_instructions(), "-icount"),
            Self::TwoCpus => (cpu::online().len() > 1, "two CPUs"),
            Self::TwoKindsOfCore => (pmu::kinds() > 1, "two kinds of core"),
            Self::Hotplug => (
                cpu::online().len() > 1 && file::exists(cpu::hotplug_file(cpu::last())),
                "a CPU that can go offline",
            ),
            Self::NohzFull => (!cpu::list("nohz_full").is_empty(), "a nohz_full CPU"),
            Self::SuspendToRam => (power::can_suspend(), "suspend to RAM, and an alarm"),
            Self::Kvm => (file::exists("/dev/kvm"), "KVM"),
            Self::OtherClocksource => {
                (timekeeper::other_clocksource().is_some(), "hpet or acpi_pm")
            }
            Self::SpareIvshmem => (
                forged::device().is_some(),
                "one ivshmem device, and $PMUCLOCK_SPARE_IVSHMEM as leave to overwrite it",
            ),
            Self::Guest => (
                file::exists("/dev/kvm")
                    && process::find(nested::QEMU).is_some()
                    && nested::kernel().exists(),
                "KVM, QEMU and $PMUCLOCK_GUEST_KERNEL",
            ),
            Self::Program(name) => (process::find(name).is_some(), name),
            Self::File(path) => (file::exists(path), path),
            Self::Tracing(name) => (file::exists(tracefs::path(name)), name),
        };
        (!met).then(|| format!("needs {what}"))
    }
}
