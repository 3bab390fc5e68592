// SPDX-License-Identifier: GPL-2.0

//! Where a recording was made, which tells whether two recordings share a timeline.

use anyhow::{bail, Result};
use std::fmt;

/// A recording keeps its origin as the lines of `key: value` that [`fmt::Display`] writes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub hostname: String,
    pub boot_id: String,
    /// `host.epoch`: the timeline that this machine serves to its guests.
    pub host_epoch: Option<String>,
    /// `kvm_host.epoch`: the timeline that this guest's `kvm_host` follows.
    pub kvm_host_epoch: Option<String>,
}

impl Origin {
    /// Unknown keys are skipped, so that a later release may add some.
    pub fn parse(text: &str) -> Result<Self> {
        let get = |key: &str| {
            let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(": ")?.to_owned());
            text.lines().find_map(value)
        };
        if get("origin").as_deref() != Some("1") {
            bail!("the recording's origin is damaged, or needs a later release of pmuclock");
        }
        Ok(Self {
            hostname: get("hostname").unwrap_or_default(),
            boot_id: get("boot_id").unwrap_or_default(),
            host_epoch: get("host.epoch"),
            kvm_host_epoch: get("kvm_host.epoch"),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "origin: 1")?;
        for (key, value) in [
            ("hostname", Some(&self.hostname)),
            ("boot_id", Some(&self.boot_id)),
            ("host.epoch", self.host_epoch.as_ref()),
            ("kvm_host.epoch", self.kvm_host_epoch.as_ref()),
        ] {
            if let Some(value) = value {
                writeln!(f, "{key}: {}", value.replace(char::is_control, " "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_cannot_add_a_key() {
        let mut origin = Origin {
            hostname: "a\nhost.epoch: 1".into(),
            boot_id: "b".into(),
            host_epoch: None,
            kvm_host_epoch: Some("7".into()),
        };
        let read = Origin::parse(&origin.to_string()).unwrap();
        origin.hostname = "a host.epoch: 1".into();
        assert_eq!(read, origin);
    }
}
