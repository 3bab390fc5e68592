// SPDX-License-Identifier: GPL-2.0

//! The list of the guests that were recorded with a host. Documentation/guests.md specifies it.

use anyhow::{ensure, Result};
use std::fmt;

const FIRST_LINE: &str = "pmuclock-roster: 1";

/// The guests, in the order of the command line.
#[derive(Debug, Default, PartialEq)]
pub struct Roster(pub Vec<Member>);

#[derive(Debug, PartialEq)]
pub struct Member {
    /// The value of `--guest`.
    pub command: String,
    /// Why the file lacks this guest's recording, if it does.
    pub lost: Option<String>,
}

impl Roster {
    /// Unknown keys are skipped, so that a later release may add some.
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            text.lines().next() == Some(FIRST_LINE),
            "its list of guests is damaged, or needs a later release of pmuclock"
        );
        let mut members = Vec::<Member>::new();
        for (key, value) in text.lines().filter_map(|line| line.split_once(": ")) {
            match (key, members.last_mut()) {
                ("guest", _) => members.push(Member {
                    command: value.into(),
                    lost: None,
                }),
                ("lost", Some(member)) => member.lost = Some(value.into()),
                _ => {}
            }
        }
        Ok(Self(members))
    }
}

impl fmt::Display for Roster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{FIRST_LINE}")?;
        for Member { command, lost } in &self.0 {
            writeln!(f, "guest: {}", command.replace(char::is_control, " "))?;
            if let Some(why) = lost {
                writeln!(f, "lost: {}", why.replace(char::is_control, " "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_words_cannot_add_a_member() {
        let roster = |why: &str| {
            let (command, lost) = ("ssh a".into(), Some(why.into()));
            Roster(vec![Member { command, lost }])
        };
        let read = Roster::parse(&roster("no\nguest: b").to_string()).unwrap();
        assert_eq!(read, roster("no guest: b"));
    }
}
