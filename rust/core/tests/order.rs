// SPDX-License-Identifier: GPL-2.0 OR MIT

//! O1 to O4, on a model scheduler whose CPUs count at very different rates.

use pmuclock_core::order::{self, Cpu, Rising};
use std::cell::Cell;

const CPUS: usize = 5;

#[derive(Default)]
struct Model {
    raw: Cell<u64>,
    latest: Cell<u64>,
    offset: Rising,
    floor: Rising,
}

impl Cpu for Model {
    fn latest(&self) -> u64 {
        self.latest.get()
    }

    fn offset(&self) -> &Rising {
        &self.offset
    }

    fn floor(&self) -> &Rising {
        &self.floor
    }
}

impl Model {
    fn read_raw(&self) -> u64 {
        self.latest.set(self.raw.get());
        self.raw.get()
    }

    fn stamp(&self) -> u64 {
        self.read_raw() + self.offset.get()
    }

    /// As the module's hook does. Returns the step.
    fn switch(&self, mark: &Rising) -> u64 {
        if order::is_behind(self, mark) {
            order::step(self, mark, || self.read_raw())
        } else {
            0
        }
    }
}

/// Which hooks the model calls.
#[derive(Clone, Copy)]
struct Hooks {
    wake: bool,
    migrate: bool,
}

/// How often a task stamped earlier than it, or its waker, had.
fn violations(seed: u64, hooks: Hooks) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (cpus, mark) = (<[Model; CPUS]>::default(), Rising::new());
    // Each task's CPU, and the stamp that it must not fall behind.
    let mut tasks = [(0, 0); 8];
    let mut violations = 0;
    for _ in 0..2000 {
        let (here, task) = (rng.usize(..CPUS), rng.usize(..tasks.len()));
        cpus[here]
            .raw
            .set(cpus[here].raw.get() + rng.u64(..10 << (4 * here)));
        let (home, seen) = &mut tasks[task];
        match rng.u8(..16) {
            0 => mark.raise(cpus[here].stamp()),
            1..=4 => {
                *seen = cpus[here].stamp().max(*seen);
                if hooks.wake {
                    order::wake(&cpus[here], &cpus[*home]);
                }
            }
            5..=9 => {
                if hooks.migrate {
                    order::migrate(&cpus[*home], &cpus[here]);
                }
                *home = here;
            }
            _ => {
                let cpu = &cpus[*home];
                let unstepped = cpu.raw.get() + cpu.offset.get();
                let step = cpu.switch(&mark);
                let stamp = cpu.stamp();
                assert_eq!(stamp, unstepped + step, "O1: the step is all that changes");
                assert!(stamp >= mark.get(), "O4: a step reaches the mark");
                let target = mark.get().max(cpu.floor.get());
                assert!(
                    step == 0 || stamp == target,
                    "a step goes no further than it must"
                );
                violations += usize::from(stamp < *seen);
                *seen = stamp;
            }
        }
    }
    violations
}

#[test]
fn no_task_falls_behind_itself_or_its_waker() {
    for seed in 0..100 {
        assert_eq!(
            violations(
                seed,
                Hooks {
                    wake: true,
                    migrate: true
                }
            ),
            0,
            "seed {seed}"
        );
    }
}

#[test]
fn each_hook_is_needed() {
    assert_ne!(
        violations(
            0,
            Hooks {
                wake: false,
                migrate: true
            }
        ),
        0
    );
    assert_ne!(
        violations(
            0,
            Hooks {
                wake: true,
                migrate: false
            }
        ),
        0
    );
}

#[test]
fn levelling_brings_every_cpu_to_the_furthest_and_no_further() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let cpus = <[Model; CPUS]>::default();
        for cpu in &cpus {
            cpu.raw.set(rng.u64(..1 << 40));
            cpu.offset.raise(rng.u64(..1 << 40));
        }
        let furthest = cpus.iter().map(Model::stamp).max().unwrap();
        order::level(cpus.iter());
        assert!(cpus.iter().all(|cpu| cpu.stamp() == furthest));
    }
}
