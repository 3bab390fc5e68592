// SPDX-License-Identifier: GPL-2.0

//! Whether this CPU's barrier keeps a cache miss on its own side of a read.
//!
//! No program can put a miss just before a read in the kernel. A direct read uses the same two
//! instructions, so it stands in.

use super::Outcome;
use anyhow::Result;
use pmuclock::{Clock, Mode};
use std::{arch::asm, hint::black_box, ptr};

const TRIALS: usize = 2001;
/// A miss that costs fewer cycles than this did not go to memory.
const LEAST_MISS: i64 = 50;
/// How much of the miss may show after the read.
const TOLERANCE: f64 = 0.1;

#[repr(align(4096))]
struct Page(u64);

fn evict(page: &Page) {
    // SAFETY: A program may flush memory that it can read, which changes no value.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("clflush [{}]", "mfence", in(reg) page, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("dc civac, {}", "dsb sy", in(reg) page, options(nostack));
    }
}

/// The cycles from a read to one just after a load, and from that to the next.
fn spans(clock: &Clock, page: &Page) -> Result<[i64; 2]> {
    let first = clock.read();
    // SAFETY: It is a reference. Nothing waits for the value, so only the barrier can.
    unsafe { ptr::read_volatile(&page.0) };
    let (second, third) = (clock.read(), clock.read());
    let [first, second, third] = [first?, second?, third?];
    Ok([second.wrapping_sub(first), third.wrapping_sub(second)].map(|span| span as i64))
}

fn judge(before: i64, after: i64, read: i64) -> Outcome {
    let miss = before + after;
    if miss < LEAST_MISS.max(read / 2) {
        return Outcome::Skip(format!("no miss stands out from a read of {read} cycles"));
    }
    let detail = format!("of a miss of {miss} cycles, {after} fell after the read");
    Outcome::judge(after as f64 <= TOLERANCE * miss as f64, detail)
}

pub fn check(clock: &Clock) -> Result<Outcome> {
    if let mode @ Mode::SystemCall(_) = clock.mode() {
        return Ok(Outcome::Skip(format!(
            "it needs direct reads, not a {mode}"
        )));
    }
    let page = black_box(Box::new(Page(1)));
    let mut trials = Vec::new();
    for _ in 0..TRIALS {
        evict(&page);
        trials.push([spans(clock, &page)?, spans(clock, &page)?].concat());
    }
    let [missed, missed_after, hit, hit_after] = [0, 1, 2, 3].map(|column| {
        let mut values = Vec::from_iter(trials.iter().map(|trial| trial[column]));
        *values.select_nth_unstable(TRIALS / 2).1
    });
    Ok(judge(missed - hit, missed_after - hit_after, hit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_miss_that_stays_before_the_read_passes() {
        assert!(matches!(judge(240, 3, 60), Outcome::Pass(_)));
        assert!(matches!(judge(20, 220, 60), Outcome::Fail(_)));
        assert!(matches!(judge(2, 1, 60), Outcome::Skip(_)));
        assert!(matches!(judge(200, 90, 3000), Outcome::Skip(_)));
    }
}
