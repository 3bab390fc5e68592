// SPDX-License-Identifier: GPL-2.0

//! A QEMU's monitor, reached through its socket or through libvirt.

use anyhow::{ensure, Context, Result};
use qapi_spec::Response;
use serde_json::{json, Value};
use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

pub enum Monitor {
    Socket(BufReader<UnixStream>),
    /// A domain, the URI of its libvirt if that is not the default, and how long a command may take.
    Libvirt(String, Option<String>, Duration),
}

impl Monitor {
    pub fn connect(path: &Path, patience: Duration) -> Result<Self> {
        let connect = || {
            let socket = UnixStream::connect(path)?;
            socket.set_read_timeout(Some(patience))?;
            let (mut socket, mut greeting) = (BufReader::new(socket), String::new());
            let greeted = socket.read_line(&mut greeting);
            greeted
                .context("it is silent: a monitor serves one client, so disconnect the other")?;
            ensure!(
                greeting.starts_with(r#"{"QMP""#),
                "it does not speak QMP: start QEMU with -qmp unix:PATH,server,wait=off"
            );
            let mut monitor = Self::Socket(socket);
            monitor.run("qmp_capabilities", json!({}))?;
            Ok(monitor)
        };
        connect().with_context(|| format!("cannot use the monitor {}", path.display()))
    }

    /// If QEMU refuses the command, the error is a [`qapi_spec::Error`].
    pub fn run(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        let response: Response<Value> = match self {
            Self::Socket(socket) => {
                writeln!(socket.get_mut(), "{request}")?;
                loop {
                    let line = socket.lines().next().context("QEMU has gone")?;
                    let message: Value = serde_json::from_str(&line.context("QEMU is silent")?)?;
                    if message.get("event").is_none() {
                        break serde_json::from_value(message)?;
                    }
                }
            }
            Self::Libvirt(domain, uri, patience) => {
                const TIMED_OUT: i32 = 124;
                let mut virsh = Command::new("timeout");
                virsh.args(["--foreground", &patience.as_secs().to_string(), "virsh"]);
                virsh.args(uri.iter().map(|uri| format!("--connect={uri}")));
                virsh.args([
                    "qemu-monitor-command",
                    &format!("--domain={domain}"),
                    &request,
                ]);
                let output = virsh
                    .stdin(Stdio::null())
                    .output()
                    .context("cannot run virsh")?;
                ensure!(
                    output.status.code() != Some(TIMED_OUT),
                    "libvirt or QEMU is silent: raise --timeout"
                );
                let complaint = String::from_utf8_lossy(&output.stderr);
                ensure!(
                    output.status.success(),
                    "virsh failed: {}",
                    complaint.trim()
                );
                serde_json::from_slice(&output.stdout)?
            }
        };
        Ok(response.result()?)
    }
}
