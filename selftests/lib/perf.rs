// SPDX-License-Identifier: GPL-2.0

//! perf events and their rings.

use crate::{mapping::Mapping, tracefs::Format};
use anyhow::{ensure, Context, Result};
use nix::{
    errno::Errno,
    unistd::{sysconf, SysconfVar},
};
use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};
use std::{
    ffi::CString,
    fs::File,
    io::Read,
    mem::offset_of,
    ops::Range,
    os::fd::{AsRawFd, FromRawFd},
    sync::atomic::{AtomicU64, Ordering},
};

/// Describes an event. Its records all carry a task, a time and a CPU.
#[derive(Clone, Copy)]
pub struct Attr(sys::perf_event_attr);

impl Attr {
    fn new(kind: u32, config: u32) -> Self {
        let mut attr = sys::perf_event_attr {
            type_: kind,
            size: size_of::<sys::perf_event_attr>() as u32,
            config: config.into(),
            sample_type: u64::from(
                sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_CPU,
            ),
            ..Default::default()
        };
        attr.set_sample_id_all(1);
        Self(attr)
    }

    pub fn cycles() -> Self {
        Self::hardware(sys::PERF_COUNT_HW_CPU_CYCLES)
    }

    /// One of perf's generic hardware events, by its number.
    pub fn hardware(event: u32) -> Self {
        Self::new(sys::PERF_TYPE_HARDWARE, event)
    }

    /// Counts nanoseconds, and samples from a timer.
    pub fn cpu_clock() -> Self {
        Self::new(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK)
    }

    /// `event` is `SYSTEM/NAME`.
    pub fn tracepoint(event: &str) -> Result<Self> {
        let id = Format::of(event)?.id()?;
        Ok(Self::new(sys::PERF_TYPE_TRACEPOINT, id.into()))
    }

    pub fn period(mut self, period: u64) -> Self {
        self.0.sample_period = period;
        self
    }

    pub fn clock(mut self, id: i32) -> Self {
        self.0.set_use_clockid(1);
        self.0.clockid = id;
        self
    }

    /// Replaces the time in each sample by the event's id, which is as large but needs no clock.
    pub fn untimed(mut self) -> Self {
        self.0.sample_type ^= u64::from(sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_STREAM_ID);
        self
    }

    pub fn pinned(mut self) -> Self {
        self.0.set_pinned(1);
        self
    }

    pub fn disabled(mut self) -> Self {
        self.0.set_disabled(1);
        self
    }

    /// On arm64, asks for the right to read counters.
    pub fn readable(mut self) -> Self {
        self.0.config1 = 1 << 1;
        self
    }

    pub fn inherit(mut self) -> Self {
        self.0.set_inherit(1);
        self
    }

    pub fn user_only(mut self) -> Self {
        self.0.set_exclude_kernel(1);
        self
    }

    pub fn kernel_only(mut self) -> Self {
        self.0.set_exclude_user(1);
        self
    }

    /// Its samples carry the kernel's stack and nothing else, for [`Ring::stacks`].
    pub fn stacks(mut self) -> Self {
        self.0.sample_type = sys::PERF_SAMPLE_CALLCHAIN.into();
        self.0.set_exclude_callchain_user(1);
        self
    }

    /// Also records each switch in and out.
    pub fn switches(mut self) -> Self {
        self.0.set_context_switch(1);
        self
    }

    pub fn on_cpu(self, cpu: usize) -> Result<Event> {
        self.open(-1, cpu as i32, -1)
    }

    pub fn on_thread(self) -> Result<Event> {
        self.open(0, -1, -1)
    }

    pub fn on_thread_at(self, cpu: usize) -> Result<Event> {
        self.open(0, cpu as i32, -1)
    }

    /// Joins a group opened with [`Self::on_thread`].
    pub fn in_group(self, leader: &Event) -> Result<Event> {
        self.open(0, -1, leader.0.as_raw_fd())
    }

    fn open(mut self, pid: i32, cpu: i32, group: i32) -> Result<Event> {
        let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are initialised, hold no pointer and state their own size.
        let fd = unsafe { perf_event_open(&mut self.0, pid, cpu, group, flags) };
        let fd = Errno::result(fd).context("perf_event_open")?;
        // SAFETY: `fd` was just opened, and has no other owner.
        Ok(Event(unsafe { File::from_raw_fd(fd) }))
    }
}

pub struct Event(File);

impl Event {
    /// Gives `None` for a pinned event that found no counter.
    pub fn count(&self) -> Result<Option<u64>> {
        let mut bytes = [0; 8];
        let size = (&self.0).read(&mut bytes)?;
        Ok((size == 8).then(|| u64::from_ne_bytes(bytes)))
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let request = if enabled {
            ioctls::ENABLE
        } else {
            ioctls::DISABLE
        };
        // SAFETY: neither request takes a pointer.
        Errno::result(unsafe { request(self.0.as_raw_fd(), 0) })?;
        Ok(())
    }

    /// Narrows a tracepoint's event.
    pub fn set_filter(&self, filter: &str) -> Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the request only reads the string.
        Errno::result(unsafe {
            ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut())
        })?;
        Ok(())
    }

    /// Sends this event's records to the ring of `other`.
    pub fn share_ring(&self, other: &Event) -> Result<()> {
        // SAFETY: the request takes a descriptor, and no pointer.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), other.0.as_raw_fd()) })?;
        Ok(())
    }

    /// Maps a ring of 256 KiB, which keeps the event alive.
    pub fn ring(&self) -> Result<Ring> {
        Mapping::writable(&self.0, page_size() + Ring::SIZE).map(Ring)
    }
}

pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .expect("Linux has pages") as usize
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub is_sample: bool,
    pub pid: u32,
    pub stamp: u64,
    pub cpu: usize,
}

/// An event's control page, followed by `SIZE` bytes of records.
pub struct Ring(Mapping);

impl Ring {
    const SIZE: usize = 256 << 10;

    fn head_and_tail(&self) -> (&AtomicU64, &AtomicU64) {
        let head = offset_of!(sys::perf_event_mmap_page, data_head);
        let tail = offset_of!(sys::perf_event_mmap_page, data_tail);
        (&self.0.words()[head / 8], &self.0.words()[tail / 8])
    }

    fn word(&self, position: u64) -> u64 {
        let at = page_size() + position as usize % Self::SIZE;
        self.0.words()[at / 8].load(Ordering::Relaxed)
    }

    /// Drops the records unread, and gives their size.
    pub fn discard(&mut self) -> u64 {
        let (head, tail) = self.head_and_tail();
        let end = head.load(Ordering::Acquire);
        end - tail.swap(end, Ordering::Release)
    }

    /// Consumes the samples of [`Attr::stacks`]. The innermost address comes first.
    pub fn stacks(&mut self) -> Result<Vec<Vec<u64>>> {
        self.consume(|kind, bytes| {
            ensure!(kind != sys::PERF_RECORD_LOST, "samples were lost");
            let words = bytes.step_by(8).skip(2).map(|at| self.word(at));
            let stack = words.filter(|&word| word < sys::PERF_CONTEXT_MAX);
            Ok((kind == sys::PERF_RECORD_SAMPLE).then(|| stack.collect()))
        })
    }

    /// Consumes the records, and counts the times that the kernel throttled the event.
    pub fn throttles(&mut self) -> Result<usize> {
        let is_one = |kind, _| Ok((kind == sys::PERF_RECORD_THROTTLE).then_some(()));
        Ok(self.consume(is_one)?.len())
    }

    /// Consumes the records, in the order of writing.
    pub fn records(&mut self) -> Result<Vec<Record>> {
        self.consume(|kind, Range { start, end }| {
            ensure!(end - start >= 32, "a perf record of {} bytes", end - start);
            let is_sample = kind == sys::PERF_RECORD_SAMPLE;
            Ok(
                (is_sample || kind == sys::PERF_RECORD_SWITCH).then(|| Record {
                    is_sample,
                    pid: self.word(end - 24) as u32,
                    stamp: self.word(end - 16),
                    cpu: self.word(end - 8) as u32 as usize,
                }),
            )
        })
    }

    /// Gives `parse` the type and the place of each record, and collects what it makes of them.
    fn consume<T>(&self, parse: impl Fn(u32, Range<u64>) -> Result<Option<T>>) -> Result<Vec<T>> {
        let (head, tail) = self.head_and_tail();
        let (end, mut at) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let mut parsed = Vec::new();
        while at < end {
            let (kind, size) = (self.word(at) as u32, self.word(at) >> 48);
            parsed.extend(parse(kind, at..at + size)?);
            at += size;
        }
        tail.store(end, Ordering::Release);
        Ok(parsed)
    }
}
