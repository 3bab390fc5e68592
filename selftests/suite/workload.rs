// SPDX-License-Identifier: GPL-2.0

//! A program to profile: it forks, execs, starts threads and migrates.
//!
//! Its code is mapped on the first CPU and mostly runs on the last. So if the last CPU's stamps lag,
//! its samples sort before the mappings that name them.

use crate::restless;
use std::{env, process::Command};
use testlib::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Stage {
    Parent,
    Child,
    /// See [`restless`].
    Restless,
    Markers,
}

pub fn run(stage: Stage) -> Result<()> {
    let (first, last) = (cpu::first(), cpu::last());
    cpu::pin(first)?;
    match stage {
        Stage::Markers => crate::export::marker_lies_between_reads::workload(),
        Stage::Restless => restless::run(),
        Stage::Parent => (0..3).try_for_each(|_| {
            process::run(Command::new(env::current_exe()?).arg("--workload=child"))
        }),
        Stage::Child => {
            let roam = |_| {
                for cpu in [last, first, last] {
                    cpu::pin(cpu)?;
                    wait::spin(ms(40));
                }
                Ok(())
            };
            cpu::on_each(&[last, first], roam).map(drop)
        }
    }
}
