// SPDX-License-Identifier: GPL-2.0 OR MIT

//! K1 for the arithmetic: a guest's line against the kernel's own, over years and when scaled.

use fastrand::Rng;
use pmuclock_core::line::{Line, Scaling};

const NSEC_PER_SEC: u64 = 1_000_000_000;
const YEAR_SECONDS: u64 = 365 * 24 * 3600;

/// The kernel's raw timekeeper, which accumulates rather than extrapolates.
struct Timekeeper {
    hz: u64,
    cycle_last: u64,
    mult: u32,
    shift: u32,
    xtime_nsec: u64,
    seconds: u64,
}

impl Timekeeper {
    fn random(rng: &mut Rng, hz: u64) -> Self {
        let mult = |shift: u32| (NSEC_PER_SEC << shift) / hz;
        let widest = (1..=32).rev().find(|&shift| mult(shift) < 1 << 31).unwrap();
        let shift = widest - rng.u32(..8);
        Self {
            hz,
            cycle_last: rng.u64(..1 << 55),
            mult: mult(shift) as u32,
            shift,
            xtime_nsec: rng.u64(..NSEC_PER_SEC << shift),
            seconds: rng.u64(..YEAR_SECONDS),
        }
    }

    fn advance(&mut self, cycles: u64) {
        let shifted = u128::from(self.xtime_nsec) + u128::from(cycles) * u128::from(self.mult);
        let second = u128::from(NSEC_PER_SEC << self.shift);
        self.cycle_last += cycles;
        self.seconds += (shifted / second) as u64;
        self.xtime_nsec = (shifted % second) as u64;
    }

    fn now(&self) -> u64 {
        self.seconds * NSEC_PER_SEC + (self.xtime_nsec >> self.shift)
    }

    fn line(&self) -> Line {
        let base = self.seconds * NSEC_PER_SEC;
        Line::from_timekeeper(
            self.cycle_last,
            self.mult,
            self.shift,
            self.xtime_nsec,
            base,
        )
        .unwrap()
    }
}

fn any_rate(rng: &mut Rng) -> u64 {
    [
        1_000_000,
        19_200_000,
        62_500_000,
        NSEC_PER_SEC,
        rng.u64(800_000_000..6_000_000_000),
    ][rng.usize(..5)]
}

#[test]
fn an_unscaled_line_is_exact_for_years_at_any_offset() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let hz = any_rate(&mut rng);
        let mut host = Timekeeper::random(&mut rng, hz);
        let ratio_bits = [0, 32, 48][rng.usize(..3)];
        // Some guests' counters wrap during the run.
        let offset = [rng.u64(..), (host.cycle_last + hz).wrapping_neg()][rng.usize(..2)];
        let scaling = Scaling {
            offset,
            ratio: 1 << ratio_bits,
            ratio_bits,
        };
        let (first, guest) = (host.line(), host.line().for_guest(&scaling).unwrap());
        assert!(guest.is_sane(hz / 1000));
        for _ in 0..20 {
            host.advance(rng.u64(..host.hz * YEAR_SECONDS) >> rng.u8(..60));
            assert_eq!(guest.at(scaling.apply(host.cycle_last)), host.now());
            assert_eq!(
                first.moved_to(host.cycle_last),
                host.line(),
                "a tick leaves the line as it was"
            );
        }
    }
}

#[test]
fn a_scaled_line_is_off_by_a_count_and_a_few_nanoseconds_a_year() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let [hz, guest_hz] = [(); 2].map(|()| rng.u64(1_000_000_000..5_000_000_000));
        let mut host = Timekeeper::random(&mut rng, hz);
        let ratio_bits = [32, 48][rng.usize(..2)];
        let ratio = ((u128::from(guest_hz) << ratio_bits) / u128::from(hz)) as u64;
        let scaling = Scaling {
            offset: rng.u64(..),
            ratio,
            ratio_bits,
        };
        let guest = host.line().for_guest(&scaling).unwrap();
        assert!(guest.is_sane(guest_hz / 1000));
        for (seconds, limit) in [(1, 2), (24 * 3600, 2), (YEAR_SECONDS, 7)] {
            host.advance(hz * seconds);
            let error = guest
                .at(scaling.apply(host.cycle_last))
                .abs_diff(host.now());
            assert!(error <= limit, "{error} ns after {seconds} s");
        }
    }
}

#[test]
fn a_line_that_does_not_fit_is_refused() {
    assert_eq!(Line::from_timekeeper(0, u32::MAX, 8, 0, 0), None);
    assert_eq!(Line::from_timekeeper(0, 1, 55, 0, 0), None);
    let line = Timekeeper::random(&mut Rng::with_seed(3), NSEC_PER_SEC).line();
    for ratio in [0, 1] {
        assert_eq!(
            line.for_guest(&Scaling {
                offset: 0,
                ratio,
                ratio_bits: 48
            }),
            None
        );
    }
    assert!(line.is_sane(1_000_000) && line.is_sane(0));
    assert!(!line.is_sane(2_000_000) && !line.is_sane(500_000));
}

#[test]
fn an_expanded_line_gives_the_same_times() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..10_000 {
        // A guest's counter began after the host's line did, so the line's own may be below zero.
        let line = Line {
            counter: rng.i64(-1 << 50..1 << 50) as u64,
            slope: rng.u64(1 << 50..1 << 60),
            ns: rng.u64(..1 << 58),
            fraction: rng.u64(..1 << 54),
        };
        let now = rng.u64(1 << 50..1 << 51);
        let later = now + (rng.u64(..1 << 52) >> rng.u8(..52));
        assert_eq!(line.expanded(now).unwrap().at(later), line.at(later));
        assert_eq!(line.expanded(u64::MAX - later), None);
    }
}
