// SPDX-License-Identifier: GPL-2.0

//! `pmuclock vm attach` and `detach`: gives a running VM its host's page, or takes it away.
//!
//! Each starts from what QEMU has at that moment, so either can be run again after any failure.

pub mod args;
mod monitor;

use anyhow::{bail, ensure, Context, Result};
use args::{Page, FILE, ID};
use monitor::Monitor;
use pmuclock_record::say;
use serde_json::{json, Value};
use std::{
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

const DEVICES: &str = "/machine/peripheral";
const OBJECTS: &str = "/objects";

#[derive(clap::Subcommand)]
pub enum Action {
    /// Give a running VM the clock kvm_host
    Attach {
        #[command(flatten)]
        vm: Target,
        #[command(flatten)]
        page: Page,
    },
    /// Take the clock away again, as a VM needs before it migrates
    Detach {
        #[command(flatten)]
        vm: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// QEMU's QMP socket
    #[arg(
        long,
        value_name = "SOCKET",
        required_unless_present = "domain",
        conflicts_with = "domain"
    )]
    qmp: Option<PathBuf>,
    /// A libvirt domain
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// The libvirt of that domain [default: virsh's]
    #[arg(long, value_name = "URI", conflicts_with = "qmp")]
    connect: Option<String>,
    /// How long to wait for QEMU, or for the guest to let go
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

pub fn run(action: &Action) -> Result<ExitCode> {
    let (Action::Attach { vm, .. } | Action::Detach { vm }) = action;
    let patience = Duration::from_secs(vm.timeout.into());
    let monitor = match &vm.qmp {
        Some(socket) => Monitor::connect(socket, patience)?,
        None => Monitor::Libvirt(
            vm.domain.clone().unwrap_or_default(),
            vm.connect.clone(),
            patience,
        ),
    };
    let mut vm = Vm { monitor, patience };
    match action {
        Action::Attach { page, .. } => vm.attach(page)?,
        Action::Detach { .. } => vm.detach()?,
    }
    Ok(ExitCode::SUCCESS)
}

struct Vm {
    monitor: Monitor,
    patience: Duration,
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Vm {
    fn has(&mut self, folder: &str, kind: &str) -> Result<bool> {
        let children = self.monitor.run("qom-list", json!({"path": folder}))?;
        let Some(child) = items(&children).find(|child| child["name"] == ID) else {
            return Ok(false);
        };
        ensure!(
            child["type"] == format!("child<{kind}>"),
            "the VM has something else with the id {ID}: give that another"
        );
        Ok(true)
    }

    fn has_device(&mut self) -> Result<bool> {
        self.has(DEVICES, "ivshmem-plain")
    }

    fn wait(&mut self, failure: &str, is_done: fn(&mut Self) -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        while !is_done(self)? {
            ensure!(began.elapsed() < self.patience, "{failure}");
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// The last PCI Express port with nothing in it. libvirt fills them from the first.
    fn free_port(&mut self) -> Result<Option<String>> {
        let buses = self.monitor.run("query-pci", json!({}))?;
        let all = self.monitor.run("qom-list", json!({"path": DEVICES}))?;
        let is_port = |id: &Value| {
            items(&all).any(|it| it["name"] == *id && it["type"] == "child<pcie-root-port>")
        };
        let devices = items(&buses).flat_map(|bus| items(&bus["devices"]));
        let mut ports = devices.filter(|device| is_port(&device["qdev_id"]));
        let free = ports.rfind(|port| items(&port["pci_bridge"]["devices"]).next().is_none());
        Ok(free.and_then(|port| Some(port["qdev_id"].as_str()?.into())))
    }

    fn attach(&mut self, page: &Page) -> Result<()> {
        if self.has_device()? {
            say!(
                "the VM has the page already, though a detach that timed out may yet take it away"
            );
            return Ok(());
        }
        let kvm = self.monitor.run("query-kvm", json!({}))?;
        ensure!(
            kvm["enabled"] == true,
            "the VM does not run under KVM: start it with -accel kvm"
        );
        // QEMU 10.0 aborts if a new device uses the memory of an old one.
        self.remove_memory()?;
        let memory = json!({"qom-type": "memory-backend-file", "id": ID, "mem-path": FILE,
            "size": page.bytes(), "share": true, "readonly": true});
        self.monitor.run("object-add", memory).with_context(|| {
            format!("QEMU cannot map {FILE}: load pmuclock, and let QEMU's user read that file (see kvm.md in the manual)")
        })?;
        let mut device = json!({"driver": "ivshmem-plain", "id": ID, "memdev": ID});
        let bus = match &page.bus {
            Some(bus) => Some(bus.clone()),
            None => self.free_port()?,
        };
        if let Some(bus) = bus {
            device["bus"] = bus.into();
        }
        if let Err(error) = self.monitor.run("device_add", device) {
            self.remove_memory()?;
            bail!("cannot plug the device in: {error:#} (on q35 and virt, it needs a free pcie-root-port)");
        }
        say!("attached; the guest has kvm_host once its module is loaded");
        Ok(())
    }

    fn detach(&mut self) -> Result<()> {
        if self.has_device()? {
            match self.monitor.run("device_del", json!({"id": ID})) {
                // An earlier attempt has asked for it, and may even have succeeded just now.
                Err(error)
                    if error
                        .to_string()
                        .contains("already in the process of unplug") => {}
                Err(error) if self.has_device()? => bail!(
                    "cannot unplug the device: {error:#} (on q35 and virt, it must be in a \
                     pcie-root-port: see `pmuclock vm-args --bus`)"
                ),
                _ => {}
            }
            let failure = "the guest has not let go of the device: see that it is running and has \
                           PCI hot plug, and run this again";
            self.wait(failure, |vm| Ok(!vm.has_device()?))?;
        }
        self.remove_memory()?;
        say!("detached; the VM can migrate");
        Ok(())
    }

    /// QEMU frees an unplugged device, and then its memory, a moment after it has reported them gone.
    fn remove_memory(&mut self) -> Result<()> {
        self.wait("QEMU still uses the page: run this again", |vm| {
            if vm.has(OBJECTS, "memory-backend-file")? {
                match vm.monitor.run("object-del", json!({"id": ID})) {
                    Err(error) if error.is::<qapi_spec::Error>() => return Ok(false),
                    result => result?,
                };
            }
            let list = json!({"command-line": "info ramblock"});
            let list = vm.monitor.run("human-monitor-command", list)?;
            let mut names = list.as_str().unwrap_or_default().split_whitespace();
            Ok(!names.any(|name| name.rsplit('/').next() == Some(ID)))
        })
    }
}
