// SPDX-License-Identifier: GPL-2.0

//! The crate `pmuclock`, in both of its modes.

use crate::{
    clock::Device,
    file, note,
    perf::{Attr, Event},
    sandbox::Skip,
    undo,
};
use anyhow::{bail, ensure, Context, Result};
use nix::{errno::Errno, libc};
pub use pmuclock::{Clock as Reader, Mode, Reason};
use std::{fs::File, os::fd::AsRawFd};

pub const PAGE: &str = "/proc/pmuclock/page";

/// The values that [`access_file`] takes. All but the first let programs read counters.
pub const SETTINGS: &[&str] = if cfg!(target_arch = "x86_64") {
    &["0", "1", "2"]
} else {
    &["0", "1"]
};

pub fn access_file() -> &'static str {
    const HYBRID: &str = "/sys/bus/event_source/devices/cpu_core/rdpmc";
    match () {
        () if cfg!(target_arch = "aarch64") => "/proc/sys/kernel/perf_user_access",
        () if file::exists(HYBRID) => HYBRID,
        () => "/sys/bus/event_source/devices/cpu/rdpmc",
    }
}

/// Shows `device` to an open of [`PAGE`], so that it may be mapped.
pub fn grant(page: &File, device: &File) -> Result<i32> {
    // SAFETY: The request takes a descriptor, and no pointer.
    let result = unsafe { libc::ioctl(page.as_raw_fd(), 0xdc02, device.as_raw_fd()) };
    Ok(Errno::result(result)?)
}

/// Opens a clock for direct reads, which it allows until the test ends.
pub fn direct(name: &str) -> Result<Reader> {
    undo::set(access_file(), "1")?;
    let reader = Reader::open(name)?;
    match reader.mode() {
        Mode::Direct => Ok(reader),
        Mode::SystemCall(Reason::Hidden) => {
            bail!(Skip("this PMU hides the clock's counter from programs"))
        }
        mode => bail!("{name} is read by {mode}"),
    }
}

pub fn expect_mode(reader: &Reader, expected: Mode) -> Result<()> {
    let mode = reader.mode();
    ensure!(
        mode == expected,
        "the mode is \"{mode}\", not \"{expected}\""
    );
    Ok(())
}

pub type Open = fn(&str) -> Result<Reader>;

/// Runs `test` with each way of opening a clock.
pub fn in_both_modes(mut test: impl FnMut(Open) -> Result<()>) -> Result<()> {
    note!("by system call:");
    test(|name| Ok(Reader::open_system_call(name)?)).context("by system call")?;
    note!("direct:");
    test(direct).context("direct")
}

/// Reads the clock through the kernel, `reads` times through the library, and through the kernel
/// again. The values must never decrease, and the last is returned.
pub fn expect_agreement(reader: &Reader, kernel: &Device, reads: u32) -> Result<u64> {
    let mut last = kernel.read()?;
    for _ in 0..reads {
        let now = reader.read()?;
        ensure!(now >= last, "the library read {now} after {last}");
        last = now;
    }
    let after = kernel.read()?;
    ensure!(
        after >= last,
        "the kernel read {after} after the library's {last}"
    );
    Ok(after)
}

/// Counts this thread's ioctls, which is what a direct read falls back to.
pub struct Fallbacks(Event, u64);

impl Fallbacks {
    pub fn watch() -> Result<Self> {
        // The debug kernel has no event for each call.
        let event = Attr::tracepoint("raw_syscalls/sys_enter")?.on_thread()?;
        event.set_filter(&format!("id == {}", libc::SYS_ioctl))?;
        let mut this = Self(event, 0);
        this.reset().map(|()| this)
    }

    /// Counts from zero again. This takes far less time than making a new watch.
    pub fn reset(&mut self) -> Result<()> {
        self.1 += self.count()?;
        Ok(())
    }

    pub fn count(&self) -> Result<u64> {
        Ok(self.0.count()?.context("no count")? - self.1)
    }

    /// Expects no fallbacks, but allows two. A read falls back if its CPU's last tick was long ago,
    /// and that happens when the host stalls a VM.
    pub fn expect_none(&self) -> Result<()> {
        let count = self.count()?;
        ensure!(count <= 2, "{count} direct reads made a system call");
        Ok(())
    }
}
