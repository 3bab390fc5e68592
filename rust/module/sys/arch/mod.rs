// SPDX-License-Identifier: GPL-2.0

//! The instructions that differ between architectures. Each file gives the same functions.

#[cfg_attr(CONFIG_ARM64, path = "arm64.rs")]
#[cfg_attr(CONFIG_X86_64, path = "x86_64.rs")]
mod this;

pub(crate) use this::*;

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(pmuclock_arch)]
mod tests {
    use super::*;
    use crate::sys::cpu::{per_cpu, CpuId, PreemptOff};
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

    /// Either may fail if an interrupt comes.
    fn eventually(attempt: impl Fn() -> bool) -> bool {
        (0..100).any(|_| attempt())
    }

    #[test]
    fn raise_never_lowers() {
        let word = AtomicU64::new(1000);
        assert!(!eventually(|| raise_local(&word, 999)));
        assert_eq!(word.load(Relaxed), 1000);
        assert!(eventually(|| raise_local(&word, 1000)));
        assert!(eventually(|| raise_local(&word, u64::MAX)));
        assert_eq!(word.load(Relaxed), u64::MAX);
    }

    #[test]
    fn replace_needs_the_old_value() {
        let word = AtomicU64::new(1);
        assert!(!eventually(|| replace_local(&word, 2, 3)));
        assert!(eventually(|| replace_local(&word, 1, u64::MAX)));
        assert_eq!(word.load(Relaxed), u64::MAX);
    }

    #[test]
    fn words_are_compared_whole_and_unsigned() {
        let below = |pair: [u64; 2]| below_second(&pair.map(AtomicU64::new));
        assert_eq!(below([1, u64::MAX]), Some(1));
        assert_eq!([[1, 1], [1 << 32, 1]].map(below), [None; 2]);
        assert!(is_zero(&AtomicU64::new(0)) && !is_zero(&AtomicU64::new(1 << 32)));
    }

    #[test]
    fn sees_whether_preemption_is_off() {
        assert!(!preemption_is_off());
        assert!(PreemptOff::with(|_| preemption_is_off()));
    }

    #[test]
    fn each_cpu_finds_its_own_variable() {
        per_cpu! {
            static NUMBER: AtomicU64 = AtomicU64::new(7);
        }
        for cpu in CpuId::online() {
            let number = 100 + u64::from(cpu.number());
            assert_eq!(
                cpu.run(|here| NUMBER.here(here).swap(number, Relaxed)),
                Ok(7)
            );
            assert_eq!(NUMBER.on(cpu).swap(7, Relaxed), number);
        }
    }
}
