// SPDX-License-Identifier: GPL-2.0

//! What a trace.dat says of its kernel: the layout of events, and the names of functions and tasks.

use super::{
    disk::Disk,
    instance::{entries, Instance},
    journal::{self, Journal},
};
use crate::sysroot;
use anyhow::{Context, Result};
use pmuclock_formats::tracedat::{
    counts,
    write::{self, Compressor, Part, Table},
    Symbols,
};
use std::{collections::BTreeMap, fs};

pub struct Tables {
    compressor: Compressor,
    kallsyms: Vec<u8>,
    modules: Vec<String>,
}

/// The loaded modules' names and sizes, in the kernel's order.
pub fn modules() -> Vec<String> {
    let list = sysroot::read("/proc/modules").unwrap_or_default();
    let module = |line: &str| line.split(' ').take(2).collect();
    list.lines().map(module).collect()
}

/// Reads the kernel's symbols. If `kptr_restrict` is 2, it hides their addresses even from root, so
/// it is lowered to 1 meanwhile. That still hides them from everyone else.
fn kallsyms(journal: &Journal) -> Result<Vec<u8>> {
    const RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";
    let hidden = sysroot::read(RESTRICT).is_ok_and(|level| level == "2");
    if hidden {
        journal.borrow(&sysroot::path(RESTRICT), "1")?;
    }
    let kallsyms = fs::read(sysroot::path("/proc/kallsyms"));
    if hidden {
        journal::write(&sysroot::path(RESTRICT), "2")?;
    }
    kallsyms.context("cannot read /proc/kallsyms")
}

impl Tables {
    /// Writes all that is needed to read the `enabled` events, which are named `SYSTEM:EVENT`.
    pub fn start(journal: &Journal, disk: &mut Disk, enabled: &[String]) -> Result<Self> {
        let top = Instance::top();
        let mut tables = Self {
            compressor: Compressor::default(),
            modules: modules(),
            kallsyms: kallsyms(journal)?,
        };
        let page = top.bytes("events/header_page")?;
        let event = top.bytes("events/header_event")?;
        let ftrace = entries(&top.path.join("events/ftrace"));
        let ftrace = Vec::from_iter(ftrace.filter_map(|event| fs::read(event.join("format")).ok()));
        let mut systems = BTreeMap::<_, Vec<_>>::new();
        for (system, event) in enabled.iter().filter_map(|name| name.split_once(':')) {
            let format = top.bytes(&format!("events/{system}/{event}/format"))?;
            systems.entry(system.to_owned()).or_default().push(format);
        }
        systems
            .entry("pmuclock".into())
            .or_default()
            .push(counts::format());
        for (table, bytes) in [
            (Table::PageLayout, write::page_layout(&page, &event)),
            (Table::FtraceEvents, write::formats(&ftrace)),
            (Table::OtherEvents, write::systems(&systems)),
            (Table::Symbols, write::blob32(&tables.kallsyms)),
        ] {
            disk.add(&tables.compressor.table(table, &bytes)?)?;
        }
        let about = ["ostype", "hostname", "osrelease"]
            .map(|key| sysroot::read(&format!("/proc/sys/kernel/{key}")).unwrap_or_default());
        let uname = format!("{} {}", about.join(" "), std::env::consts::ARCH);
        let cpus = top.cpus().last().map_or(0, |last| last + 1);
        disk.add(&Part::machine(&uname, cpus))?;
        tables.add_names(disk)?;
        Ok(tables)
    }

    pub fn symbols(&self) -> Symbols {
        Symbols::parse(&self.kallsyms)
    }

    fn add_names(&mut self, disk: &mut Disk) -> Result<()> {
        let top = Instance::top();
        let formats = write::blob32(&top.bytes("printk_formats").unwrap_or_default());
        disk.add(&self.compressor.table(Table::PrintkFormats, &formats)?)?;
        let commands = write::blob64(&top.bytes("saved_cmdlines")?);
        Ok(disk.add(&self.compressor.table(Table::Commands, &commands)?)?)
    }

    /// Adds the names that have appeared meanwhile.
    pub fn finish(mut self, journal: &Journal, disk: &mut Disk) -> Result<()> {
        self.add_names(disk)?;
        if modules() != self.modules {
            // The symbols of a module that has gone are still needed.
            let now = kallsyms(journal)?;
            let lines = |text| <[u8]>::split_inclusive(text, |&byte| byte == b'\n');
            let known = std::collections::HashSet::<_>::from_iter(lines(&self.kallsyms));
            let new = Vec::from_iter(lines(&now).filter(|line| !known.contains(line))).concat();
            let all = write::blob32(&[&self.kallsyms[..], &new].concat());
            disk.offer(&self.compressor.table(Table::Symbols, &all)?);
        }
        Ok(())
    }
}

/// Adds the kernel's account of each CPU's buffer.
pub fn add_statistics(disk: &mut Disk, instance: &Instance) -> Result<()> {
    if !instance.name.is_empty() {
        let heading = format!("\nBuffer: {}\n\n", instance.name);
        disk.add(&Part::statistics(&heading))?;
    }
    for cpu in instance.cpus() {
        let stats = instance.read(&format!("per_cpu/cpu{cpu}/stats"))?;
        disk.add(&Part::statistics(&format!("CPU: {cpu}\n{stats}\n")))?;
    }
    Ok(())
}
