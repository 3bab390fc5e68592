// SPDX-License-Identifier: GPL-2.0

//! Why `kvm_host` is not the host's time, in words.

use crate::health::Fault;
use crate::pmuclock_core::page::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Problem {
    NoPage,
    Confidential,
    Suspended,
    NoMemory,
    Refused(Refusal),
    OtherEpoch,
    Ahead,
    /// Nothing is wrong, but the poller has yet to see that.
    Joining,
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Problem {
    /// The word that the status gives, the reason and the remedy.
    fn text(self) -> [&'static str; 3] {
        const RESTART: &str =
            "on the host, give the VM the arguments that `pmuclock vm-args` prints";
        match self {
            Self::NoPage => [
                "no-page",
                "no host shares its page with this machine",
                "in a KVM guest, start the VM with the arguments that `pmuclock vm-args` prints",
            ],
            Self::Confidential => [
                "unsupported",
                "a confidential guest hides its counter from the host",
                "use an ordinary guest",
            ],
            Self::Suspended => [
                "suspended",
                "the machine is suspending",
                "it synchronises again on resume",
            ],
            Self::NoMemory => [
                "no-page",
                "memory is short",
                "it is tried again every second",
            ],
            Self::Refused(Refusal::Version) => [
                "unknown-version",
                "the host's page is of an unknown version",
                "update pmuclock in this guest",
            ],
            Self::Refused(Refusal::Magic | Refusal::Damaged) => {
                ["damaged", "the host's page is damaged", RESTART]
            }
            Self::Refused(Refusal::NoSlot) => [
                "no-slot",
                "the host's page has no slot for the vCPU",
                "run the VM under KVM, with 64 bytes of page for each vCPU and 64 more",
            ],
            Self::Refused(Refusal::HostClocksource) => [
                "host-clocksource",
                "the host's clocksource is not the CPU's counter",
                "on the host, select tsc or arch_sys_counter as the clocksource",
            ],
            Self::Refused(Refusal::UnsupportedGuest) => [
                "unsupported",
                "the host cannot tell what this guest's counter reads",
                "use an ordinary guest, with a VMM process of its own",
            ],
            Self::OtherEpoch => [
                "other-epoch",
                "the page is of another host's timeline",
                "stop everything that uses kvm_host, and it adopts the new one",
            ],
            Self::Joining => [
                "joining",
                "the host's page has only just become usable",
                "wait for a second",
            ],
            Self::Ahead => [
                "ahead",
                "it ran ahead of the host while it had no host time",
                "wait: it runs at half speed until the host catches up",
            ],
        }
    }

    pub(crate) fn word(self) -> &'static str {
        self.text()[0]
    }

    pub(super) fn fault(self) -> Fault {
        let [_, reason, remedy] = self.text();
        Fault::new(reason, remedy)
    }
}
