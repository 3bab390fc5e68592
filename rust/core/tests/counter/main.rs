// SPDX-License-Identifier: GPL-2.0 OR MIT

//! R1 and R2 for the read itself: every interleaving of it with perf, and with another read.

mod machine;

use machine::{Driver, Machine, Operation};
use pmuclock_core::counter;

const DRIVERS: [Driver; 3] = [Driver::X86, Driver::X86Unpaused, Driver::Arm64];
const WIDTHS: [u32; 4] = [32, 40, 48, 64];

#[derive(Clone, Copy, Debug)]
struct Scene {
    driver: Driver,
    width: u32,
    operation: Operation,
    /// How far past the overflow the counter is when the scene begins.
    past_overflow: i64,
    /// Whether the last read was a moment ago, or a whole period.
    just_read: bool,
    is_further: bool,
}

impl Scene {
    fn all() -> Vec<Self> {
        let mut scenes = Vec::new();
        for (driver, width) in DRIVERS.into_iter().flat_map(|d| WIDTHS.map(|w| (d, w))) {
            // A leftover a little above ours is the one that no test of plausibility can catch.
            let moves = [0, 1].into_iter().flat_map(|to| {
                [0, 5000, 1 << 29, 1 << (width - 1), 1000u64.wrapping_neg()]
                    .map(|leftover| Operation::Move { to, leftover })
            });
            for operation in moves.chain([Operation::Interrupt, Operation::Stop]) {
                for past_overflow in [-(1 << 20), -200, -60, -3, 0, 1, 700, 1 << 20] {
                    for (just_read, is_further) in
                        [(false, false), (true, false), (false, true), (true, true)]
                    {
                        scenes.push(Self {
                            driver,
                            width,
                            operation,
                            past_overflow,
                            just_read,
                            is_further,
                        });
                    }
                }
            }
        }
        scenes
    }

    fn stage(&self) -> Machine {
        let left = ((1 << (self.width - 1)) - 1).min(1 << 50);
        let mut machine = Machine::new(self.driver, self.width, 12345, left);
        machine.is_further = self.is_further;
        let lead_in = left.wrapping_add_signed(self.past_overflow);
        machine.run(lead_in - 1000);
        if self.just_read {
            machine.read_exactly();
        }
        machine.run(lead_in + 12345 - machine.counted.get());
        machine
    }
}

/// Names the scene if an assertion fails inside `test`.
fn for_each_scene(test: impl Fn(Scene) + std::panic::RefUnwindSafe) {
    for scene in Scene::all() {
        assert!(
            std::panic::catch_unwind(|| test(scene)).is_ok(),
            "in {scene:?}"
        );
    }
}

#[test]
fn a_read_at_any_one_step_of_perf_neither_leaps_nor_decreases() {
    for_each_scene(|scene| {
        for at in 0..scene.stage().perform(scene.operation, |_| {}) {
            let machine = scene.stage();
            machine.perform(scene.operation, |step| {
                if step == at {
                    machine.read();
                }
            });
            machine.read_exactly();
        }
    });
}

/// As under the function tracer, where each stamp must also be recent.
#[test]
fn reads_at_every_step_of_perf_stay_close_to_the_truth() {
    for_each_scene(|scene| {
        let machine = scene.stage();
        machine.read_exactly();
        machine.perform(scene.operation, |_| {
            let value = machine.read();
            assert!(machine.counted.get() - value < 1000);
        });
        machine.read_exactly();
    });
}

/// Had the read counted the cycles that the reload then drops, the next one would see a fall.
#[test]
fn a_long_stall_before_a_reload_is_not_taken_for_a_leap() {
    for width in [40, 48] {
        let machine = Machine::new(Driver::X86Unpaused, width, 0, 1000);
        machine.run(2000);
        machine.perform(Operation::Interrupt, |_| {
            if machine.awaits_reload() {
                machine.run(4 * counter::SMALL_ADVANCE);
                machine.read();
            }
        });
        assert!(machine.lost.get() > counter::SMALL_ADVANCE);
        machine.read_exactly();
    }
}

#[test]
fn perf_at_any_step_of_a_read_leaves_it_exact() {
    for_each_scene(|scene| {
        for nested_reads in [false, true] {
            for at in 0.. {
                let machine = scene.stage();
                machine.interrupt_after(at, move |machine| {
                    machine.perform(scene.operation, |_| {
                        if nested_reads {
                            machine.read();
                        }
                    });
                });
                machine.read_exactly();
                if machine.cancel_interrupt() {
                    assert!(at > 6, "a read has more accesses than that");
                    break;
                }
                machine.read_exactly();
            }
        }
    });
}

/// Perf's `count` does not show that it has been at work, since nothing was counted meanwhile.
#[test]
fn perf_at_any_step_of_a_read_leaves_a_rare_event_exact() {
    for_each_scene(|scene| {
        for at in 0.. {
            let mut machine = scene.stage();
            machine.is_further = true;
            machine.is_rare.set(true);
            machine.perform(Operation::Interrupt, |_| {});
            machine.read_exactly();
            // The old counter goes to an event whose value is just above ours.
            let operation = match scene.operation {
                Operation::Move { to, leftover } => Operation::Move {
                    to,
                    leftover: leftover.wrapping_sub(machine.until_overflow()),
                },
                other => other,
            };
            machine.interrupt_after(at, move |machine| _ = machine.perform(operation, |_| {}));
            machine.read_exactly();
            if machine.cancel_interrupt() {
                break;
            }
        }
    });
}

/// The outer read must not undo the inner one's latest value: the stop would then show it.
#[test]
fn a_read_at_any_step_of_a_read_is_never_undone() {
    for_each_scene(|scene| {
        for at in 0.. {
            let machine = scene.stage();
            machine.interrupt_after(at, |machine| {
                machine.read_exactly();
            });
            machine.read_exactly();
            if machine.cancel_interrupt() {
                break;
            }
            machine.perform(scene.operation, |step| {
                if step >= 2 {
                    machine.read();
                }
            });
        }
    });
}

#[test]
fn the_model_catches_the_plain_formula_at_every_driver_and_width() {
    for (driver, width) in DRIVERS.into_iter().flat_map(|d| WIDTHS.map(|w| (d, w))) {
        let scene = Scene {
            driver,
            width,
            operation: Operation::Interrupt,
            past_overflow: 1,
            is_further: false,
            just_read: true,
        };
        let machine = scene.stage();
        let (before, mut values) = (machine.naive_read(), Vec::new());
        machine.perform(scene.operation, |_| values.push(machine.naive_read()));
        assert!(values.iter().any(|&value| value < before), "{scene:?}");
        assert!(
            values.iter().any(|&value| value > machine.counted.get()),
            "{scene:?}"
        );
    }
}

#[test]
fn differences_are_exact_across_powers_of_two() {
    for (driver, bit) in DRIVERS
        .into_iter()
        .flat_map(|d| [31, 32, 47, 48].map(|b| (d, b)))
    {
        for short in 0..40 {
            let machine = Machine::new(driver, 48, (1 << bit) - short, 20);
            machine.read_exactly();
            assert!(machine.read_exactly() > (1 << bit) - short);
            machine.run(40);
            assert!(machine.read_exactly() > 1 << bit);
        }
    }
}

#[test]
fn any_number_of_overflows_without_a_read_is_counted() {
    for driver in [Driver::X86, Driver::Arm64] {
        for width in [32, 40, 48] {
            let machine = Machine::new(driver, width, 0, 1000);
            for _ in 0..100 {
                machine.run(machine.until_overflow());
                machine.perform(Operation::Interrupt, |_| {});
            }
            assert!(machine.read_exactly() > 99 * machine.period());
            assert_eq!(machine.lost.get(), 0);
        }
    }
}

#[test]
fn a_random_life_stays_exact() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (driver, width) = (DRIVERS[rng.usize(..3)], WIDTHS[rng.usize(..4)]);
        let machine = Machine::new(driver, width, rng.u64(..1 << 50), rng.u64(1..1 << 31));
        for _ in 0..300 {
            let far = machine.until_overflow().min(1 << 48);
            machine.run([rng.u64(..1000), rng.u64(..=far), far][rng.usize(..3)]);
            let operation = match rng.u8(..8) {
                0 => Operation::Stop,
                1..=3 => Operation::Move {
                    to: rng.usize(..2),
                    leftover: rng.u64(..) >> rng.u8(..64),
                },
                _ => Operation::Interrupt,
            };
            let reads = rng.u32(..) & rng.u32(..);
            let perform = move |machine: &Machine| {
                machine.perform(operation, |step| {
                    if (reads >> step) & 1 != 0 {
                        machine.read();
                    }
                });
            };
            machine.interrupt_after(rng.usize(..45), perform);
            if rng.bool() {
                machine.read_exactly();
            }
            if machine.cancel_interrupt() {
                perform(&machine);
            }
        }
    }
}

#[test]
fn a_counter_reset_behind_perfs_back_is_refused() {
    for (driver, width) in DRIVERS
        .into_iter()
        .flat_map(|d| [32, 40, 48].map(|w| (d, w)))
    {
        let machine = Machine::new(driver, width, 0, (1 << (width - 1)) - 1);
        machine.run(1_000_000);
        let before = counter::read_carefully(&machine);
        machine.clobber(0);
        assert_eq!(machine.read(), before);
        assert!(machine.leapt.get());
    }
}

#[test]
fn a_leap_that_time_rules_out_is_refused_however_often_the_clock_is_read() {
    for (driver, bit) in DRIVERS
        .into_iter()
        .flat_map(|d| [23, 26, 29].map(|b| (d, b)))
    {
        for by in [1 << bit, -1 << bit] {
            let machine = Machine::new(driver, 48, 0, (1 << 47) - 1);
            for _ in 0..1 << 14 {
                machine.run(1 << 16);
                machine.read_exactly();
            }
            let before = counter::read_carefully(&machine);
            machine.shift(by);
            assert_eq!(machine.read(), before, "after a leap of {by}");
            assert!(machine.leapt.get());
        }
    }
}

/// However long the reads in between have gone without a check, it is never more than one shortcut.
#[test]
fn a_leap_is_refused_anywhere_in_a_shortcut() {
    for reads in 1000..1100 {
        let machine = Machine::new(Driver::X86, 48, 0, (1 << 47) - 1);
        let run_and_read = |_| {
            machine.run(1 << 16);
            machine.read_exactly()
        };
        let before = (0..reads).map(run_and_read).max();
        machine.shift(10 * counter::SHORTCUT_REACH as i64);
        assert_eq!(Some(machine.read()), before);
        assert!(machine.leapt.get());
    }
}

#[test]
fn a_read_takes_the_shortcut_until_perf_has_been_at_work() {
    for driver in DRIVERS {
        let machine = Machine::new(driver, 48, 1, 1 << 40);
        for operation in [Operation::Interrupt, Operation::Move { to: 1, leftover: 7 }] {
            assert_eq!(counter::read_quickly(&machine), None);
            machine.read_exactly();
            assert!(counter::read_quickly(&machine).is_some());
            machine.perform(operation, |_| {});
        }
    }
}

/// The outer read goes on to write a shortcut for the old counter, over the inner one's for the new.
#[test]
fn a_shortcut_is_never_seen_half_written() {
    for (first, second) in (0..40).flat_map(|first| (0..15).map(move |second| (first, second))) {
        let machine = Machine::new(Driver::X86, 48, 1, 1 << 40);
        machine.interrupt_after(first, move |machine| {
            let leftover = 5000u64.wrapping_sub(machine.until_overflow());
            machine.perform(Operation::Move { to: 1, leftover }, |_| {});
            machine.read_exactly();
            machine.interrupt_after(second, |machine| _ = machine.read_exactly());
        });
        machine.read_exactly();
    }
}

/// With nothing counted since perf's last update, a move leaves no trace in its `count`.
#[test]
fn a_counter_that_stood_still_gets_no_shortcut() {
    for driver in DRIVERS {
        let machine = Machine::new(driver, 48, 1, 1 << 40);
        machine.run(100);
        machine.is_rare.set(true);
        machine.perform(Operation::Interrupt, |_| {});
        machine.read_exactly();
        let leftover = 5000u64.wrapping_sub(machine.until_overflow());
        machine.perform(Operation::Move { to: 1, leftover }, |_| {});
        machine.read_exactly();
    }
}

#[test]
fn a_counter_that_wraps_with_no_interrupt_is_refused() {
    let machine = Machine::new(Driver::Arm64, 32, 0, (1 << 31) - 1);
    for _ in 0..7 {
        machine.run(1 << 29);
        machine.read_exactly();
    }
    machine.run(1 << 29);
    machine.read();
    assert!(machine.leapt.get());
}

#[test]
fn the_mask_follows_from_the_period_and_the_loaded_value() {
    let bits = |n: u32| u64::MAX >> (64 - n);
    assert_eq!(
        counter::mask(bits(47), Some((1 << 47) + 900)),
        Some(bits(48))
    );
    assert_eq!(
        counter::mask(bits(31), Some(bits(48) - 900)),
        Some(bits(48))
    );
    assert_eq!(counter::mask(bits(31), None), Some(bits(32)));
    assert_eq!(counter::mask(bits(63), None), Some(bits(64)));
    // One that has overflowed already shows nothing.
    assert_eq!(counter::mask(bits(31), Some(1 << 33)), Some(bits(32)));
    assert_eq!(counter::mask(bits(30), None), None);
    assert_eq!(counter::mask(1 << 40, None), None);
}
