// SPDX-License-Identifier: GPL-2.0

//! QEMU's monitor.

use anyhow::{ensure, Context, Result};
use nix::fcntl::{fcntl, FcntlArg, FdFlag};
use serde_json::{json, Value};
use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

pub struct Monitor {
    socket: BufReader<UnixStream>,
    greeted: bool,
}

impl Monitor {
    /// Also returns the other end of the socket, which QEMU must inherit.
    pub fn new() -> Result<(Self, UnixStream)> {
        let (near, far) = UnixStream::pair()?;
        fcntl(&far, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let monitor = Self {
            socket: BufReader::new(near),
            greeted: false,
        };
        Ok((monitor, far))
    }

    /// Gives what the command printed.
    pub fn run(&mut self, command: &str) -> Result<String> {
        if !std::mem::replace(&mut self.greeted, true) {
            self.exchange(&json!({"execute": "qmp_capabilities"}))?;
        }
        let arguments = json!({"command-line": command});
        let request = json!({"execute": "human-monitor-command", "arguments": arguments});
        Ok(serde_json::from_value(self.exchange(&request)?)?)
    }

    fn exchange(&mut self, request: &Value) -> Result<Value> {
        let line = format!("{request}\n");
        self.socket.get_mut().write_all(line.as_bytes())?;
        loop {
            let line = (&mut self.socket).lines().next();
            let mut reply: Value = serde_json::from_str(&line.context("QEMU has gone")??)?;
            ensure!(reply.get("error").is_none(), "{request}: {reply}");
            if let Some(value) = reply.get_mut("return") {
                return Ok(value.take());
            }
        }
    }
}
