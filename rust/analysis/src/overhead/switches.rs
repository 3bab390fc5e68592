// SPDX-License-Identifier: GPL-2.0

//! The functions that run in the middle of a context switch.
//!
//! ftrace's pid filter moves on to the next task at `sched_switch`, while the previous task is still
//! running. The functions that it calls from then on pay for the tracer's hook but leave no record,
//! so their cost cannot be taken out. The recorder therefore stops tracing them.

use anyhow::Result;
use pmuclock_formats::tracedat::graph::{Kind, Layout};
use pmuclock_formats::tracedat::{context_of, pid_of, ring::Page, Context};
use std::slice::Chunks;

/// Finds those functions' addresses in one CPU's pages of a trace that has no pid filter.
pub fn called_in_switches(layout: &Layout, pages: Chunks<u8>) -> Result<Vec<u64>> {
    let (mut found, mut leaving) = (Vec::new(), None);
    for bytes in pages {
        let mut page = Page::live(bytes)?;
        leaving = leaving.filter(|_| page.missed.is_none());
        while let Some(event) = page.next(bytes)? {
            let event = &bytes[event];
            leaving = leaving.filter(|&pid| pid == pid_of(event));
            match layout.decode(event)? {
                Kind::Switch { .. } => leaving = Some(pid_of(event)),
                Kind::Entry { address, .. } if context_of(event) == Context::Task => {
                    found.extend(leaving.map(|_| address));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}
