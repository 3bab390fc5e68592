// SPDX-License-Identifier: GPL-2.0

//! The buffers that a recording uses, which are given up however this process ends.

use crate::sysroot;
use anyhow::{anyhow, Context, Result};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
};

pub const TRACEFS: &str = "/sys/kernel/tracing";

/// Waits for its input to close, as even SIGKILL makes it do. An instance is busy for as long as
/// a recorder has one of its files open, or someone has given it a hist trigger with a variable.
const JANITOR: &str = r#"
trap '' HUP INT QUIT TERM
read -r _
[ -d "$1" ] || exit 0
echo 0 >"$1/tracing_on"
rmdir "$1" && exit 0
grep -l '^[^#]' "$1"/events/*/*/trigger | while read -r trigger; do : >"$trigger"; done
for _ in $(seq 300); do
    rmdir "$1" || [ ! -d "$1" ] && exit 0
    sleep 0.2
done
"#;

/// Starts a script that tidies `path` once this process has closed its input, or has died.
pub fn janitor(script: &str, path: &Path, more: &[&String], output: Stdio) -> Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", script, "pmuclock-janitor"])
        .arg(path)
        .args(more)
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(output)
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run /bin/sh")
}

/// Opens `path` and locks it, unless another recording has.
pub fn lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::open(path)?;
    // SAFETY: It takes no pointer.
    let locked = unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } == 0;
    Ok(locked.then_some(file))
}

/// The clock that the text of a `trace_clock` shows as selected.
pub fn chosen(menu: &str) -> Option<&str> {
    menu.split(['[', ']']).nth(1)
}

/// One field of the `stats` of each CPU of the buffer in `directory`.
pub fn stats<'a>(directory: &Path, field: &'a str) -> impl Iterator<Item = String> + 'a {
    let cpus = fs::read_dir(directory.join("per_cpu"))
        .into_iter()
        .flatten();
    cpus.filter_map(move |cpu| {
        let stats = fs::read_to_string(cpu.ok()?.path().join("stats")).ok()?;
        let value = stats
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Some(value?.trim().to_owned())
    })
}

/// The name of this process's instance for a purpose.
pub fn name_for(role: &str) -> String {
    format!("pmuclock-{}-{role}", process::id())
}

/// A private instance, or the borrowed top-level buffer.
pub struct Instance {
    /// The top-level buffer has none.
    name: Option<String>,
    path: PathBuf,
    janitor: Child,
}

impl Instance {
    /// Makes the instance `pmuclock-PID-ROLE`.
    pub fn create(role: &str) -> Result<Self> {
        let name = name_for(role);
        let path = sysroot::path(TRACEFS).join("instances").join(&name);
        fs::create_dir(&path).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::NotFound => format!("mount -t tracefs nodev {TRACEFS}"),
                io::ErrorKind::AlreadyExists => "rmdir it if nothing uses it".into(),
                io::ErrorKind::PermissionDenied => "run as root".into(),
                _ => "see `pmuclock status`".into(),
            };
            anyhow!("cannot create {}: {error} ({remedy})", path.display())
        })?;
        let janitor = janitor(JANITOR, &path, &[], Stdio::null());
        let janitor = janitor.inspect_err(|_| drop(fs::remove_dir(&path)))?;
        Ok(Self {
            name: Some(name),
            path,
            janitor,
        })
    }

    /// The top-level buffer, which `janitor` will put back as it was.
    pub fn top(path: PathBuf, janitor: Child) -> Self {
        Self {
            name: None,
            path,
            janitor,
        }
    }

    pub fn is_top(&self) -> bool {
        self.name.is_none()
    }

    /// The arguments that name it to trace-cmd. The top-level buffer's options must come first.
    pub fn option(&self) -> impl Iterator<Item = &str> {
        self.name.iter().flat_map(|name| ["-B", name])
    }

    /// An output for trace-cmd. The top-level buffer is not put back while that is open, since it
    /// would be emptied under its reader.
    pub fn lease(&self) -> Result<Stdio> {
        Ok(match (&self.name, &self.janitor.stdin) {
            (None, Some(input)) => input.as_fd().try_clone_to_owned()?.into(),
            _ => Stdio::null(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Those of `files` that it has. A kernel without the function tracer lacks some.
    pub fn having(&self, files: [&'static str; 2]) -> impl Iterator<Item = &'static str> + '_ {
        files
            .into_iter()
            .filter(|file| self.path.join(file).exists())
    }

    pub fn read(&self, file: &str) -> Result<String> {
        let path = self.path.join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces what `file` holds, as `echo VALUE > FILE` does.
    pub fn write(&self, file: &str, value: &str) -> Result<()> {
        let path = self.path.join(file);
        let file = OpenOptions::new().write(true).truncate(true).open(&path);
        file.and_then(|mut file| file.write_all(value.as_bytes()))
            .with_context(|| format!("cannot write {value:?} to {}", path.display()))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.name.is_some() {
            let _ = fs::remove_dir(&self.path);
        }
        // This closes its input first.
        let restored = self.janitor.wait().is_ok_and(|status| status.success());
        if self.is_top() && !restored {
            eprintln!(
                "pmuclock: warning: ftrace's top-level buffer is switched off but not put back, \
                 since something else has it open: stop that, and run trace-cmd reset"
            );
        }
        if let Some(name) = self.name.as_ref().filter(|_| self.path.exists()) {
            eprintln!(
                "pmuclock: warning: the tracefs instance {name} is still in use: rmdir {}",
                self.path().display()
            );
        }
    }
}
