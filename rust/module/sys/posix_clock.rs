// SPDX-License-Identifier: GPL-2.0

//! POSIX clock devices under `/dev/pmuclock/`.
//!
//! `posix_clock_register` publishes a device before it sets the owner, so an open that races with
//! it later drops a module reference that it never took. Our devices therefore have no owner. An
//! open that succeeds takes its own reference, and a [`Device`]'s drop waits out those that fail.

use super::bindings;
use super::module::ModuleRef;
use core::ffi::CStr;
use core::mem::{self, offset_of};
use core::ptr::NonNull;
use core::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Acquire, Relaxed, Release},
};
use kernel::error::{from_err_ptr, from_result, to_result};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::types::Opaque;

const NSEC_PER_SEC: u64 = 1_000_000_000;
const MINOR_BITS: u32 = 20;
const MINORS: u32 = 8;

/// The device number of minor zero, or zero while there is no [`Class`].
static FIRST: AtomicU32 = AtomicU32::new(0);

/// The clocks behind the devices, by minor number. All of these may sleep.
pub(crate) trait PosixClock {
    fn open(minor: usize) -> Result;
    fn release(minor: usize);
    /// The value, which callers get as seconds times 10^9 plus nanoseconds.
    fn read(minor: usize) -> Result<u64>;
    fn ioctl(minor: usize, request: u32, argument: UserPtr) -> Result;
}

/// The device class and the device numbers. The module has one.
///
/// # Invariants
///
/// The class is registered, and [`MINORS`] numbers from [`FIRST`] are ours.
pub(crate) struct Class(NonNull<bindings::class>);

// SAFETY: The driver core does its own locking.
unsafe impl Send for Class {}
// SAFETY: The driver core does its own locking.
unsafe impl Sync for Class {}

impl Class {
    pub(crate) fn new() -> Result<Self> {
        let name = c"pmuclock".as_ptr().cast();
        let mut first = 0;
        // SAFETY: The name is static.
        to_result(unsafe { bindings::alloc_chrdev_region(&mut first, 0, MINORS, name) })?;
        // SAFETY: The name is static.
        let class = from_err_ptr(unsafe { bindings::pmuclock_class_create(name) })
            .and_then(|class| NonNull::new(class).ok_or(ENOMEM))
            // SAFETY: The region was allocated above.
            .inspect_err(|_| unsafe { bindings::unregister_chrdev_region(first, MINORS) })?;
        FIRST.store(first, Relaxed);
        Ok(Self(class))
    }
}

impl Drop for Class {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Each `Device` holds the class, so none is left.
        unsafe {
            bindings::class_destroy(self.0.as_ptr());
            bindings::unregister_chrdev_region(FIRST.swap(0, Relaxed), MINORS);
        }
    }
}

#[repr(C)]
struct Raw {
    clock: bindings::posix_clock,
    device: bindings::device,
    released: bindings::completion,
}

/// The memory of a [`Device`]. It is just over a kilobyte, for which the heap would take two.
pub(crate) struct Place {
    raw: Opaque<Raw>,
    taken: AtomicBool,
}

// SAFETY: Only the `Device` that has set `taken` uses `raw`, and the driver core does the locking.
unsafe impl Sync for Place {}

impl Place {
    pub(crate) const fn new() -> Self {
        Self {
            raw: Opaque::zeroed(),
            taken: AtomicBool::new(false),
        }
    }
}

/// # Invariants
///
/// This value has taken `place`, whose `device` is initialised. If `registered`, so is its `clock`;
/// either way we hold one reference to the device.
pub(crate) struct Device {
    place: &'static Place,
    registered: bool,
    _class: Arc<Class>,
}

// SAFETY: Any thread may unregister it.
unsafe impl Send for Device {}

impl Device {
    pub(crate) fn new<C: PosixClock>(
        place: &'static Place,
        class: Arc<Class>,
        minor: usize,
        name: &CStr,
    ) -> Result<Self> {
        let minor = u32::try_from(minor)
            .ok()
            .filter(|&minor| minor < MINORS)
            .ok_or(EINVAL)?;
        if place.taken.swap(true, Acquire) {
            return Err(EBUSY);
        }
        let this = place.raw.get();
        // SAFETY: The memory is ours until `drop` has waited, and zeroes are valid for it.
        let (clock, device) = unsafe {
            this.write_bytes(0, 1);
            let device = &raw mut (*this).device;
            bindings::pmuclock_init_completion(&raw mut (*this).released);
            bindings::device_initialize(device);
            (*device).class = class.0.as_ptr();
            (*device).devt = FIRST.load(Relaxed) + minor;
            (*device).release = Some(released);
            (*this).clock.dev = device;
            (*this).clock.ops = bindings::posix_clock_operations {
                open: Some(open::<C>),
                release: Some(release::<C>),
                ioctl: Some(ioctl::<C>),
                clock_gettime: Some(gettime::<C>),
                clock_getres: Some(getres),
                ..Default::default()
            };
            (&raw mut (*this).clock, device)
        };
        let mut this = Self {
            place,
            registered: false,
            _class: class,
        };
        // SAFETY: The device is initialised, and the format takes one string. devtmpfs makes a
        // directory of the slash.
        unsafe {
            let format = c"pmuclock/%s".as_ptr().cast();
            to_result(bindings::dev_set_name(device, format, name.as_ptr()))?;
            to_result(bindings::posix_clock_register(clock, device))?;
        }
        this.registered = true;
        Ok(this)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let raw = self.place.raw.get();
        // SAFETY: By the invariant. Either call drops our reference to the device. No file is open,
        // since that would hold the module, so the wait is only for opens and closes under way.
        unsafe {
            if self.registered {
                bindings::posix_clock_unregister(&raw mut (*raw).clock);
            } else {
                bindings::put_device(&raw mut (*raw).device);
            }
            bindings::wait_for_completion(&raw mut (*raw).released);
        }
        self.place.taken.store(false, Release);
    }
}

// Only the kernel calls these, and only with parts of a `Raw`.

unsafe extern "C" fn released(device: *mut bindings::device) {
    // SAFETY: The device is inside a `Raw`, whose owner waits for this.
    unsafe {
        let raw = device.byte_sub(offset_of!(Raw, device)).cast::<Raw>();
        bindings::complete(&raw mut (*raw).released);
    }
}

/// # Safety
///
/// `clock` must be that of a [`Device`].
unsafe fn minor(clock: *mut bindings::posix_clock) -> usize {
    // SAFETY: It is the first field of a `Raw`, whose device number never changes.
    let number = unsafe { (*clock.cast::<Raw>()).device.devt };
    (number & ((1 << MINOR_BITS) - 1)) as usize
}

unsafe extern "C" fn open<C: PosixClock>(
    context: *mut bindings::pmuclock_clock_file,
    _: bindings::fmode_t,
) -> c_int {
    from_result(|| {
        let module = ModuleRef::get().ok_or(ENODEV)?;
        // SAFETY: The context names our clock.
        C::open(unsafe { minor(bindings::pmuclock_clock_of(context)) })?;
        mem::forget(module);
        Ok(0)
    })
}

unsafe extern "C" fn release<C: PosixClock>(context: *mut bindings::pmuclock_clock_file) -> c_int {
    // SAFETY: `open` forgot a reference for this file.
    let _module = unsafe { ModuleRef::reclaim() };
    // SAFETY: The context names our clock.
    C::release(unsafe { minor(bindings::pmuclock_clock_of(context)) });
    0
}

fn timespec(value: u64) -> bindings::timespec64 {
    bindings::timespec64 {
        tv_sec: (value / NSEC_PER_SEC) as i64,
        tv_nsec: (value % NSEC_PER_SEC) as isize,
    }
}

unsafe extern "C" fn gettime<C: PosixClock>(
    clock: *mut bindings::posix_clock,
    time: *mut bindings::timespec64,
) -> c_int {
    // SAFETY: The clock is ours, and `time` is there for us to write.
    from_result(|| unsafe {
        time.write(timespec(C::read(minor(clock))?));
        Ok(0)
    })
}

unsafe extern "C" fn ioctl<C: PosixClock>(
    context: *mut bindings::pmuclock_clock_file,
    request: c_uint,
    address: c_ulong,
) -> c_long {
    // SAFETY: The context names our clock.
    let minor = unsafe { minor(bindings::pmuclock_clock_of(context)) };
    from_result(|| C::ioctl(minor, request, UserPtr::from_addr(address)).map(|()| 0))
}

unsafe extern "C" fn getres(
    _: *mut bindings::posix_clock,
    time: *mut bindings::timespec64,
) -> c_int {
    // SAFETY: The argument is there for us to write.
    unsafe { time.write(timespec(1)) };
    0
}

/// If `id` names a descriptor of the current task that is open on one of our devices, calls `f`
/// with its minor number, and keeps it open meanwhile. It neither sleeps nor locks.
pub(crate) fn with_open_device(id: bindings::clockid_t, f: impl FnOnce(usize)) {
    if id < 0 && id as u32 & bindings::CLOCKFD_MASK == bindings::CLOCKFD {
        with_open_descriptor(!(id >> 3) as u32, f);
    }
}

/// As [`with_open_device`], for the descriptor itself.
pub(crate) fn with_open_descriptor(descriptor: u32, f: impl FnOnce(usize)) {
    // SAFETY: `fget` checks the number, and refuses a descriptor opened with `O_PATH`.
    let file = unsafe { bindings::fget(descriptor) };
    if file.is_null() {
        return;
    }
    // SAFETY: We hold the file, and it holds its inode.
    let (mode, number) = unsafe { ((*(*file).f_inode).i_mode, (*(*file).f_inode).i_rdev) };
    let first = FIRST.load(Relaxed);
    let minor = number.wrapping_sub(first);
    if u32::from(mode) & bindings::S_IFMT == bindings::S_IFCHR && first != 0 && minor < MINORS {
        f(minor as usize);
    }
    // SAFETY: It balances `fget`. A last reference is only queued for release.
    unsafe { bindings::fput(file) };
}
