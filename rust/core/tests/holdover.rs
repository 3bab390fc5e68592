// SPDX-License-Identifier: GPL-2.0 OR MIT

//! K3 for the holdover: whatever becomes of the host's time, the clock advances.

use pmuclock_core::holdover::Holdover;

fn stamp(holdover: &Holdover, host: Option<u64>, own: u64) -> u64 {
    holdover.stamp(holdover.floor(), host, own)
}

#[test]
fn it_runs_on_from_the_hosts_last_time() {
    let holdover = Holdover::new();
    assert_eq!(stamp(&holdover, Some(9000), 100), 9000);
    assert_eq!(stamp(&holdover, None, 150), 9050);
    assert_eq!(stamp(&holdover, Some(9100), 190), 9100);
}

#[test]
fn a_host_that_returns_behind_is_met_at_half_speed() {
    let holdover = Holdover::new();
    stamp(&holdover, Some(1000), 0);
    assert_eq!(stamp(&holdover, None, 500), 1500);
    let stamps =
        [1300, 1400, 1600, 1700, 1800].map(|host| stamp(&holdover, Some(host), host - 800));
    assert_eq!(stamps, [1500, 1550, 1650, 1700, 1800]);
    assert!(!holdover.has_met(1699) && holdover.has_met(1700));
}

#[test]
fn a_reset_lets_an_earlier_timeline_in() {
    let holdover = Holdover::new();
    stamp(&holdover, Some(1 << 50), 0);
    stamp(&holdover, Some(5), 1);
    holdover.reset();
    assert_eq!(stamp(&holdover, Some(7), 2), 7);
}

#[test]
fn it_never_decreases_and_stands_still_only_at_a_fault() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let holdover = Holdover::new();
        let (mut host, mut own, mut known) =
            (rng.u64(1 << 30..1 << 50), rng.u64(1 << 30..1 << 50), true);
        let mut last = stamp(&holdover, Some(host), own);
        for _ in 0..1000 {
            let elapsed = rng.u64(100..1_000_000);
            host += elapsed;
            own += elapsed + rng.u64(..=elapsed / 100);
            let fault = rng.u8(..20) == 0;
            if fault {
                match rng.u8(..3) {
                    0 => known = !known,
                    1 => host -= rng.u64(..1 << 22),
                    _ => own -= rng.u64(..1 << 22),
                }
            }
            let now = stamp(&holdover, known.then_some(host), own);
            assert!(
                now >= last + if fault { 0 } else { elapsed / 2 - 1 },
                "seed {seed}"
            );
            assert!(
                !known || !holdover.has_met(host) || now == host,
                "seed {seed}"
            );
            last = now;
        }
    }
}
