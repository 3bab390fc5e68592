// SPDX-License-Identifier: GPL-2.0

//! Allocations that can fail, over the standard library's containers.
//!
//! All memory comes from `kvmalloc` with `GFP_KERNEL`, so both allocating and freeing may sleep.

use crate::bindings;
use core::alloc::{GlobalAlloc, Layout};
use core::marker::Unsize;
use core::ops::{CoerceUnsized, Deref, DerefMut};
use heap::{boxed::Box, vec::Vec};

struct Kvmalloc;

// SAFETY: `kmalloc` aligns any size for a `u64`, and a power of two to that size. `vmalloc`, which
// serves only sizes above a page, aligns to a page. Null tells of failure.
unsafe impl GlobalAlloc for Kvmalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = match layout.align() {
            align if align <= align_of::<u64>() => layout.size(),
            align if align <= crate::page::PAGE_SIZE => {
                layout.pad_to_align().size().next_power_of_two()
            }
            _ => return core::ptr::null_mut(),
        };
        // SAFETY: It takes any size.
        unsafe { bindings::stand_in_kvmalloc(size) }.cast()
    }

    unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
        // SAFETY: By the caller's promise it came from `alloc`.
        unsafe { bindings::kvfree(memory.cast()) };
    }
}

#[global_allocator]
static ALLOCATOR: Kvmalloc = Kvmalloc;

/// How to allocate. There is only [`GFP_KERNEL`].
#[derive(Clone, Copy)]
pub struct Flags(());

/// The allocation may sleep.
pub const GFP_KERNEL: Flags = Flags(());

/// Memory is short.
#[derive(Clone, Copy, Debug)]
pub struct AllocError;

/// A value on the heap.
pub struct KBox<T: ?Sized>(Box<T>);

impl<T> KBox<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T, _: Flags) -> Result<Self, AllocError> {
        Box::try_new(value).map(Self).map_err(|_| AllocError)
    }

    /// Frees the memory, and gives the value back.
    pub fn into_inner(this: Self) -> T {
        *this.0
    }

    /// Gives up the value, for [`Self::from_raw`] to take back.
    pub fn into_raw(this: Self) -> *mut T {
        Box::into_raw(this.0)
    }

    /// # Safety
    ///
    /// `raw` must come from [`Self::into_raw`], and must not be used again.
    pub unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: By the caller's promise.
        Self(unsafe { Box::from_raw(raw) })
    }
}

impl<T: ?Sized + Unsize<U>, U: ?Sized> CoerceUnsized<KBox<U>> for KBox<T> {}

impl<T: ?Sized> Deref for KBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for KBox<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A value with several owners.
pub struct Arc<T>(heap::sync::Arc<T>);

impl<T> Arc<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T, _: Flags) -> Result<Self, AllocError> {
        heap::sync::Arc::try_new(value)
            .map(Self)
            .map_err(|_| AllocError)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// An array that can grow.
pub struct KVec<T>(Vec<T>);

/// One that may be too long for contiguous memory.
pub type KVVec<T> = KVec<T>;

/// There is no element of that index.
#[derive(Debug)]
pub struct RemoveError;

impl<T> KVec<T> {
    /// An empty one, which holds no memory.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// An empty one, with room for `capacity` elements.
    pub fn with_capacity(capacity: usize, _: Flags) -> Result<Self, AllocError> {
        let mut vector = Vec::new();
        vector.try_reserve_exact(capacity).map_err(|_| AllocError)?;
        Ok(Self(vector))
    }

    /// Adds an element at the end.
    pub fn push(&mut self, value: T, _: Flags) -> Result<(), AllocError> {
        self.0.try_reserve(1).map_err(|_| AllocError)?;
        self.0.push(value);
        Ok(())
    }

    /// Adds copies of these elements at the end.
    pub fn extend_from_slice(&mut self, values: &[T], _: Flags) -> Result<(), AllocError>
    where
        T: Clone,
    {
        self.0.try_reserve(values.len()).map_err(|_| AllocError)?;
        self.0.extend_from_slice(values);
        Ok(())
    }

    /// Takes an element out, and closes the gap.
    pub fn remove(&mut self, index: usize) -> Result<T, RemoveError> {
        (index < self.len())
            .then(|| self.0.remove(index))
            .ok_or(RemoveError)
    }

    /// Drops every element, and keeps the memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<T> Deref for KVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for KVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
