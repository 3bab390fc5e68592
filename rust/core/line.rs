// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Straight lines from a counter to nanoseconds.
//!
//! `CLOCK_MONOTONIC_RAW` is such a line in the host's counter, and a vCPU's counter is a line in
//! the host's too. Nothing here divides a `u128`, which the kernel cannot do.

/// The number of fraction bits. It holds any counter of 1 MHz or more, and the rounding of a scaled
/// one adds up to some nanoseconds a year.
pub const SHIFT: u32 = 54;

const FRACTION: u64 = (1 << SHIFT) - 1;

/// At a counter value `c`, the time is `ns + (((c - counter) * slope + fraction) >> SHIFT)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// A counter value in the past.
    pub counter: u64,
    /// Nanoseconds per count, with [`SHIFT`] fraction bits.
    pub slope: u64,
    /// The whole nanoseconds at `counter`.
    pub ns: u64,
    /// The rest of the time at `counter`.
    pub fraction: u64,
}

/// A [`Line`] in the form that is quickest to apply: the time is `(c * slope + intercept) >> SHIFT`,
/// modulo 2^64. It ends where the counter wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expanded {
    /// As [`Line::slope`].
    pub slope: u64,
    /// The time at a counter of zero, with [`SHIFT`] fraction bits, modulo 2^128.
    pub intercept: u128,
}

impl Expanded {
    /// The time at `counter`.
    #[inline(always)]
    pub fn at(&self, counter: u64) -> u64 {
        (wide_mul(counter, self.slope).wrapping_add(self.intercept) >> SHIFT) as u64
    }
}

/// A vCPU's counter is `offset + ((host * ratio) >> ratio_bits)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaling {
    /// Added last, and may wrap.
    pub offset: u64,
    /// The guest's rate over the host's.
    pub ratio: u64,
    /// The fraction bits of `ratio`, below 64.
    pub ratio_bits: u32,
}

impl Scaling {
    /// The vCPU's counter when the host's is `host`.
    pub fn apply(&self, host: u64) -> u64 {
        let scaled = wide_mul(host, self.ratio).wrapping_shr(self.ratio_bits);
        self.offset.wrapping_add(scaled as u64)
    }
}

impl Line {
    /// The line of a kernel `tk_read_base`, if it fits.
    pub fn from_timekeeper(
        cycle_last: u64,
        mult: u32,
        shift: u32,
        xtime_nsec: u64,
        base: u64,
    ) -> Option<Self> {
        let widen = SHIFT.checked_sub(shift)?;
        Some(Self {
            counter: cycle_last,
            slope: u64::try_from(u128::from(mult) << widen).ok()?,
            ns: base.wrapping_add(xtime_nsec >> shift),
            fraction: (xtime_nsec << widen) & FRACTION,
        })
    }

    /// The time at `counter`.
    #[inline(always)]
    pub fn at(&self, counter: u64) -> u64 {
        self.moved_to(counter).ns
    }

    /// The same line, described from another point.
    #[inline(always)]
    pub fn moved_to(&self, counter: u64) -> Self {
        let elapsed = wide_mul(counter.wrapping_sub(self.counter), self.slope)
            .wrapping_add(self.fraction.into());
        Self {
            counter,
            slope: self.slope,
            ns: self.ns.wrapping_add((elapsed >> SHIFT) as u64),
            fraction: elapsed as u64 & FRACTION,
        }
    }

    /// The same times from the counter value `now` on, unless the counter is within decades of wrapping.
    #[inline(always)]
    pub fn expanded(&self, now: u64) -> Option<Expanded> {
        let here = self.moved_to(now);
        let time = (u128::from(here.ns) << SHIFT) | u128::from(here.fraction);
        (now < 3 << 62).then_some(Expanded {
            slope: self.slope,
            intercept: time.wrapping_sub(wide_mul(now, self.slope)),
        })
    }

    /// The same times by a vCPU's counter, if that line fits. It is exact unless the counter is
    /// scaled, which makes it coarser or finer than the host's.
    pub fn for_guest(&self, scaling: &Scaling) -> Option<Self> {
        let slope = u128::from(self.slope).wrapping_shl(scaling.ratio_bits);
        Some(Self {
            counter: scaling.apply(self.counter),
            slope: divide(
                slope.wrapping_add((scaling.ratio / 2).into()),
                scaling.ratio,
            )?,
            ..*self
        })
    }

    /// Whether it is well formed, and fits a counter of about `khz`. A guest's idea of its own
    /// counter's rate may be a rough calibration, or zero if it has none.
    #[inline(always)]
    pub fn is_sane(&self, khz: u64) -> bool {
        let ns_per_ms = wide_mul(self.slope, khz) >> SHIFT;
        let fits = khz == 0 || (900_000..=1_100_000).contains(&ns_per_ms);
        fits && self.slope != 0 && self.fraction <= FRACTION
    }
}

#[inline(always)]
fn wide_mul(a: u64, b: u64) -> u128 {
    u128::from(a).wrapping_mul(b.into())
}

/// Long division, if the quotient fits.
fn divide(dividend: u128, divisor: u64) -> Option<u64> {
    let divisor = u128::from(divisor);
    let (mut rest, mut quotient) = (dividend >> 64, 0u64);
    if rest >= divisor {
        return None;
    }
    for bit in (0..64).rev() {
        rest = (rest << 1) | (dividend.wrapping_shr(bit) & 1);
        let fits = rest >= divisor;
        if fits {
            rest = rest.wrapping_sub(divisor);
        }
        quotient = (quotient << 1) | u64::from(fits);
    }
    Some(quotient)
}
