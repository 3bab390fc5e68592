// SPDX-License-Identifier: GPL-2.0

//! A guest's init, which runs the functions that its host names.
//!
//! Both run the same executable, so a function's distance from [`serve`] is the same in both.

use super::mailbox::{Mailbox, Word};
use crate::tracefs;
use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    libc,
    mount::{mount, MsFlags},
};
use serde::{de::DeserializeOwned, Serialize};
use std::{any::Any, cell::RefCell, env, fs, io, mem, sync::OnceLock};

/// The kernel passes it from its command line to init.
pub(super) const VARIABLE: &str = "PMUCLOCK_AGENT";

static MAILBOX: OnceLock<Mailbox> = OnceLock::new();

thread_local! {
    static KEPT: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// In the guest, keeps a value for later calls to [`take`].
pub fn keep(value: impl Any) {
    KEPT.with_borrow_mut(|kept| kept.push(Box::new(value)));
}

/// In the guest, takes back a value of this type.
pub fn take<T: Any>() -> Result<T> {
    let value = KEPT.with_borrow_mut(|kept| {
        let index = kept.iter().position(|value| value.is::<T>())?;
        kept.remove(index).downcast().ok()
    });
    Ok(*value.context("no such value was kept")?)
}

pub(super) fn mailbox() -> &'static Mailbox {
    MAILBOX.get().expect("this is a guest")
}

/// Call this first in `main`. In a guest it never returns.
pub fn serve_if_init() {
    if std::process::id() == 1 && env::var_os(VARIABLE).is_some() {
        crate::process::exit(serve());
    }
}

fn serve() -> Result<()> {
    for (kind, dir) in [
        ("devtmpfs", "/dev"),
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("tracefs", tracefs::ROOT),
        ("tmpfs", "/tmp"),
    ] {
        fs::create_dir_all(dir)?;
        mount(Some(kind), dir, Some(kind), MsFlags::empty(), None::<&str>).context(dir)?;
    }
    env::set_current_dir("/tmp")?;
    env::set_var("PATH", "/bin");
    env::set_var("PMUCLOCK_KO", "/pmuclock.ko");
    let found = Mailbox::find()?;
    let mailbox = MAILBOX.get_or_init(|| found);
    mailbox.set(Word::Answered, 1);
    // A line on the console announces each request, so an idle guest costs nothing.
    for line in io::stdin().lines() {
        line?;
        let (caller, function, argument): Request = serde_json::from_slice(&mailbox.take())?;
        let [caller, function] = [caller, function].map(|n| origin().wrapping_byte_add(n));
        // SAFETY: `request` gave the distances of a `Caller`, and of the function that it expects.
        let answer = unsafe { mem::transmute::<*const (), Caller>(caller)(function, &argument) };
        mailbox.put(&answer?)?;
        mailbox.set(Word::Answered, 1);
    }
    Ok(())
}

fn origin() -> *const () {
    serve as *const ()
}

type Request = (usize, usize, String);
type Caller = unsafe fn(*const (), &str) -> Result<Vec<u8>>;

pub(super) fn request<A, R>(argument: A, function: fn(A) -> Result<R>) -> Result<Vec<u8>>
where
    A: Serialize + DeserializeOwned,
    R: Serialize,
{
    /// # Safety
    ///
    /// `function` must be a `fn(A) -> Result<R>`.
    unsafe fn call<A: DeserializeOwned, R: Serialize>(
        function: *const (),
        argument: &str,
    ) -> Result<Vec<u8>> {
        // SAFETY: by the caller's promise.
        let function = unsafe { mem::transmute::<*const (), fn(A) -> Result<R>>(function) };
        let answer = function(serde_json::from_str(argument)?);
        Ok(serde_json::to_vec(&answer.map_err(|e| format!("{e:#}")))?)
    }

    let distance = |code: *const ()| code.addr().wrapping_sub(origin().addr());
    let request: Request = (
        distance(call::<A, R> as Caller as *const ()),
        distance(function as *const ()),
        serde_json::to_string(&argument)?,
    );
    Ok(serde_json::to_vec(&request)?)
}

pub(super) fn reboot() -> Result<()> {
    anyhow::ensure!(MAILBOX.get().is_some(), "this is not a guest");
    // SAFETY: it takes no pointer.
    Errno::result(unsafe { libc::reboot(libc::RB_AUTOBOOT) })?;
    Ok(())
}
