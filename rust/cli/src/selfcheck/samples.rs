// SPDX-License-Identifier: GPL-2.0

//! The raw clock inside the PMU's own interrupt, where a read may meet perf at work.

use super::{count, Outcome};
use anyhow::{ensure, Context, Result};
use perf_event_open_sys::bindings;
use pmuclock_core::clocks::ClockId;
use pmuclock_record::device;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, ptr, slice};

const DURATION: Duration = Duration::from_millis(500);
const PERIOD: u64 = 2_000_000;
/// The samples of [`DURATION`] take far less, so the ring never wraps.
const RING_PAGES: usize = 64;

/// The stamps of the samples among perf's records. A sample has nothing else.
fn stamps(mut words: &[u64]) -> Vec<u64> {
    let mut stamps = Vec::new();
    while let [header, stamp, ..] = *words {
        stamps.extend((header as u32 == bindings::PERF_RECORD_SAMPLE).then_some(stamp));
        let size = (header >> 48) as usize / size_of::<u64>();
        words = words.get(size.max(1)..).unwrap_or_default();
    }
    stamps
}

/// The thread must stay on `cpu`.
pub fn check(clock: &pmuclock::Clock, cpu: usize) -> Result<Outcome> {
    let device = device::open(ClockId::CyclesRaw)?;
    let first = clock.read()?;
    let event = count::open_counter(0, cpu as i32, |attr| {
        attr.sample_period = PERIOD;
        attr.sample_type = bindings::PERF_SAMPLE_TIME.into();
        attr.set_exclude_guest(1);
        attr.set_use_clockid(1);
        attr.clockid = ClockId::posix_id(device.as_raw_fd());
    });
    let event = match event {
        Ok(event) => event,
        Err(error) => return Ok(Outcome::Skip(format!("perf cannot sample on it: {error}"))),
    };
    // SAFETY: It takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (bytes, access) = ((1 + RING_PAGES) * page, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: A new mapping disturbs no other.
    let ring = unsafe {
        libc::mmap(
            ptr::null_mut(),
            bytes,
            access,
            libc::MAP_SHARED,
            event.as_raw_fd(),
            0,
        )
    };
    ensure!(
        ring != libc::MAP_FAILED,
        "cannot map perf's ring: {}",
        io::Error::last_os_error()
    );

    let (began, mut last, mut backward) = (Instant::now(), first, 0);
    let read = (|| {
        while began.elapsed() < DURATION {
            let now = clock.read()?;
            (last, backward) = (now, backward + usize::from(now < last));
        }
        anyhow::Ok(())
    })();
    // SAFETY: The first page has the ring's head. The samples before that were written on this CPU, and
    // perf leaves them alone because the ring's tail stays at zero.
    let mut all = unsafe {
        let head =
            (&raw const (*ring.cast::<bindings::perf_event_mmap_page>()).data_head).read_volatile();
        let words = (head as usize).min(RING_PAGES * page) / size_of::<u64>();
        let stamps = stamps(slice::from_raw_parts(ring.byte_add(page).cast(), words));
        libc::munmap(ring, bytes);
        stamps
    };
    read.context("a read failed")?;
    let samples = all.len();
    all.insert(0, first);
    all.push(clock.read()?);
    backward += all.windows(2).filter(|pair| pair[1] < pair[0]).count();
    Ok(match samples {
        0 => Outcome::Skip("the PMU raised no interrupt".into()),
        _ => Outcome::judge(
            backward == 0,
            format!("{samples} samples, {backward} stamps out of order"),
        ),
    })
}
