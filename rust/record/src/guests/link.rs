// SPDX-License-Identifier: GPL-2.0

//! The host's end of the connection to one guest, which is trusted with nothing.
//!
//! The guest's words go only into messages, and its bytes only into one file that the host has
//! opened. Three threads serve the command's pipes, so that the recorder never blocks on one.

use super::protocol::{self, Order, Reply, GREETING, HEARTBEAT, VERSION};
use crate::{child, lock, say};
use anyhow::{bail, ensure, Context, Result};
use nix::sys::signal::{kill, SigSet, Signal};
use nix::unistd::Pid;
use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{mpsc, Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

const LONGEST_LINE: u64 = 4096;
/// A login may print this many lines before the agent's greeting.
const MOST_BANNER: usize = 100;
/// No more of a guest's stderr than this is shown.
const MOST_STDERR: u64 = 16 << 20;
/// A guest gets one more second for each so many bytes of its file that have come.
const LEAST_RATE: u64 = 256 << 10;

/// How far a guest has come. It passes through all of these in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Silent,
    Greeted,
    Checked,
    Prepared,
    Started,
    Stopped,
    Delivered,
}

#[derive(Default)]
pub struct State {
    pub stage: Stage,
    pub epoch: String,
    pub boot_id: String,
    /// That of the workload, once it has ended.
    pub status: Option<u8>,
    /// Why nothing more is expected of it.
    pub lost: Option<String>,
    /// Whether it was lost in a way that its user can mend, and not by misbehaving.
    pub refused: bool,
    /// When it last sent anything.
    heard: Option<Instant>,
    received: u64,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub patience: Duration,
}

type Shared = Arc<(Mutex<State>, Condvar)>;

pub struct Link {
    name: String,
    child: Child,
    orders: Option<mpsc::Sender<Order>>,
    shared: Shared,
    limits: Limits,
    /// Where its recording goes.
    pub file: File,
}

impl Link {
    /// Runs `words`, followed by the name of the agent. `name` is what messages call the guest.
    pub fn open(name: String, words: &[OsString], file: File, limits: Limits) -> Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["pmuclock", "agent"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // The terminal sends Ctrl-C to the command too, which must outlast it to bring the file. A
        // process group of its own would keep it from asking for a password. The signal is blocked
        // too, because ssh catches it regardless where it shares a connection.
        let ignore_interrupts = || {
            // SAFETY: It takes no handler.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
            Ok(SigSet::from(Signal::SIGINT).thread_block()?)
        };
        // SAFETY: The closure makes only system calls, which are safe between fork and exec.
        unsafe { command.stderr(Stdio::piped()).pre_exec(ignore_interrupts) };
        let context = || format!("{name}: cannot run {:?}", words[0]);
        let mut child = command.spawn().with_context(context)?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let ((mut stdin, stdout), stderr) = pipes.zip(child.stderr.take()).with_context(context)?;

        let (orders, queue) = mpsc::channel();
        thread::spawn(move || {
            queue
                .iter()
                .try_for_each(|it| protocol::send(&mut stdin, &it))
        });
        let label = name.clone();
        thread::spawn(move || relay(&label, BufReader::new(stderr)));
        let shared = Shared::default();
        let listener = Listener {
            input: BufReader::new(stdout),
            file: file.try_clone()?,
            shared: shared.clone(),
            limits,
        };
        thread::spawn(move || listener.run());
        Ok(Self {
            name,
            child,
            orders: Some(orders),
            shared,
            limits,
            file,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.shared.0)
    }

    pub fn send(&self, order: Order) {
        if let Some(orders) = &self.orders {
            let _ = orders.send(order);
        }
    }

    /// Tells whether the guest has reached `stage` or is lost. Its time for that runs from `since`.
    pub fn is_settled(&mut self, stage: Stage, since: Instant) -> bool {
        let state = self.state();
        let allowed = self.limits.patience + Duration::from_secs(state.received / LEAST_RATE);
        let is_settled = state.stage >= stage || state.lost.is_some();
        drop(state);
        let is_late = !is_settled && since.elapsed() > allowed;
        if is_late {
            self.give_up(self.late());
        }
        is_settled || is_late
    }

    /// Waits for that. A signal ends the wait, unless it is one of the first `signals`.
    pub fn reach(&mut self, stage: Stage, since: Instant, signals: u32) {
        while !self.is_settled(stage, since) {
            if child::signals() > signals {
                self.give_up("the wait for it was interrupted".into());
            }
            let is_pending = |state: &mut State| state.stage < stage && state.lost.is_none();
            drop(
                self.shared
                    .1
                    .wait_timeout_while(self.state(), HEARTBEAT, is_pending),
            );
        }
    }

    /// Tells whether the workload that began at `since` is over, or its guest has been lost.
    pub fn has_run(&mut self, since: Instant) -> bool {
        let state = self.state();
        let silence = state.heard.map_or(since, |it| it.max(since)).elapsed();
        let is_over = state.status.is_some() || state.lost.is_some();
        drop(state);
        let is_late = !is_over && silence > self.limits.patience + HEARTBEAT;
        if is_late {
            self.give_up(self.late());
        }
        is_over || is_late
    }

    fn late(&self) -> String {
        let seconds = self.limits.patience.as_secs();
        format!("it did not answer within {seconds} s (if it is only slow, raise --guest-timeout)")
    }

    /// Ends the connection. Only the first reason is kept.
    pub fn give_up(&mut self, why: String) {
        self.state().lost.get_or_insert(why);
        self.orders = None;
    }
}

impl Drop for Link {
    /// The end of its input has an agent undo its changes and exit. The command gets a moment to
    /// pass that on, and another to put the terminal right.
    fn drop(&mut self) {
        self.give_up(String::new());
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let began = Instant::now();
            while matches!(self.child.try_wait(), Ok(None)) {
                if began.elapsed() > HEARTBEAT {
                    let _ = kill(Pid::from_raw(self.child.id() as i32), signal);
                    break;
                }
                thread::sleep(HEARTBEAT / 50);
            }
        }
        let _ = self.child.wait();
    }
}

/// Text from a guest, without anything that a terminal would act on.
fn printable(bytes: &[u8]) -> String {
    let is_unfit = |c: char| c.is_control() && c != '\t';
    String::from_utf8_lossy(bytes)
        .trim_end()
        .replace(is_unfit, "?")
}

fn relay(name: &str, mut stderr: impl BufRead) -> io::Result<u64> {
    let mut shown = 0;
    while shown < MOST_STDERR {
        let line = protocol::line(&mut stderr, LONGEST_LINE)?;
        if line.is_empty() {
            return Ok(0);
        }
        let line = format!(
            "{name}: {}",
            printable(line.strip_prefix(b"pmuclock: ").unwrap_or(&line))
        );
        shown += line.len() as u64;
        say!("{line}");
    }
    say!("{name}: the rest of its output is not shown");
    io::copy(&mut stderr, &mut io::sink())
}

struct Listener<R> {
    input: R,
    file: File,
    shared: Shared,
    limits: Limits,
}

impl<R: BufRead> Listener<R> {
    fn run(mut self) {
        if let Err(error) = self.greet().and_then(|()| self.listen()) {
            let why = format!("{error:#}");
            lock(&self.shared.0).lost.get_or_insert(why);
            self.shared.1.notify_all();
        }
    }

    /// Changes the state, unless the guest has been given up.
    fn update(&self, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        let mut state = lock(&self.shared.0);
        ensure!(state.lost.is_none(), "it was given up");
        state.heard = Some(Instant::now());
        self.shared.1.notify_all();
        change(&mut state)
    }

    fn advance(&self, from: Stage, to: Stage) -> Result<()> {
        self.update(|state| {
            ensure!(state.stage == from, "it answered out of turn");
            state.stage = to;
            Ok(())
        })
    }

    fn refuse(&self, why: &str) -> Result<()> {
        self.update(|state| {
            state.refused = true;
            bail!("{why}")
        })
    }

    fn greet(&mut self) -> Result<()> {
        for _ in 0..MOST_BANNER {
            let line = protocol::line(&mut self.input, LONGEST_LINE)?;
            let version = line.strip_prefix(GREETING.as_bytes());
            return match version.and_then(|it| it.strip_suffix(b"\n")) {
                Some(version) if version == VERSION.as_bytes() => {
                    self.advance(Stage::Silent, Stage::Greeted)
                }
                Some([.., b'\r']) => self.refuse(
                    "its command gives it a terminal, which would spoil the file: leave out -t",
                ),
                Some(_) => self.refuse(
                    "its pmuclock speaks another protocol: install one release on both sides",
                ),
                None if line.is_empty() => self.refuse(
                    "its command ended before `pmuclock agent` answered: see that the command \
                     reaches the guest, and that pmuclock is installed there",
                ),
                None => continue,
            };
        }
        bail!("it sent something other than the greeting of `pmuclock agent`")
    }

    fn listen(&mut self) -> Result<()> {
        let (began, mut messages) = (Instant::now(), 0);
        loop {
            let line = protocol::line(&mut self.input, LONGEST_LINE)?;
            ensure!(!line.is_empty(), "its connection closed");
            messages += 1;
            let allowed = 100 + 4 * began.elapsed().as_millis() / HEARTBEAT.as_millis();
            ensure!(messages <= allowed, "it sent a flood of messages");
            let reply = serde_json::from_slice(&line).ok();
            match reply.context("it sent something that is not a message")? {
                Reply::Checked { epoch, boot_id } => {
                    self.update(|state| {
                        (state.epoch, state.boot_id) = (epoch, boot_id);
                        Ok(())
                    })?;
                    self.advance(Stage::Greeted, Stage::Checked)
                }
                Reply::Prepared => self.advance(Stage::Checked, Stage::Prepared),
                Reply::Started => self.advance(Stage::Prepared, Stage::Started),
                Reply::Stopped => self.advance(Stage::Started, Stage::Stopped),
                Reply::File { bytes } => self.receive(bytes),
                Reply::Alive => self.update(|_| Ok(())),
                Reply::Ended { status } => self.update(|state| {
                    state.status = Some(status);
                    Ok(())
                }),
                Reply::Failed { why } => self.refuse(&printable(why.as_bytes())),
            }?;
        }
    }

    fn receive(&mut self, bytes: u64) -> Result<()> {
        self.advance(Stage::Stopped, Stage::Stopped)?;
        ensure!(
            bytes <= self.limits.bytes,
            "its recording has {} MB: trace less there, or raise --guest-limit-mb",
            bytes.div_ceil(1 << 20)
        );
        let (mut block, mut received) = (vec![0; 64 << 10], 0);
        while received < bytes {
            let count = (&mut self.input).take(bytes - received).read(&mut block)?;
            ensure!(count > 0, "its connection closed in the middle of its file");
            received += count as u64;
            self.update(|state| {
                state.received = received;
                Ok(())
            })?;
            let written = self.file.write_all(&block[..count]);
            written.context("its recording cannot be stored")?;
        }
        self.advance(Stage::Stopped, Stage::Delivered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GREETS: &str = "echo Welcome; echo pmuclock-agent: 1;";
    const STOPS: &str = r#"echo pmuclock-agent: 1; printf '%s\n' \
        '{"checked":{"epoch":"e","boot_id":"b"}}' '"prepared"' '"started"' '"stopped"';"#;

    /// Gives the size of the file that `script` delivers, or why it was lost and if it was refused.
    fn hear(script: &str) -> Result<u64, (String, bool)> {
        let words = ["sh", "-c", script, "sh"].map(OsString::from);
        let limits = Limits {
            bytes: 1000,
            patience: Duration::from_secs(if script.contains("read") { 1 } else { 60 }),
        };
        let file = tempfile::tempfile().unwrap();
        let mut link = Link::open("guest".into(), &words, file, limits).unwrap();
        link.reach(Stage::Delivered, Instant::now(), 0);
        let (size, state) = (link.file.metadata().unwrap().len(), link.state());
        assert!(size <= limits.bytes);
        match state.stage == Stage::Delivered {
            true => Ok(size),
            false => Err((state.lost.clone().unwrap(), state.refused)),
        }
    }

    #[test]
    fn a_file_is_as_long_as_announced() {
        let script = format!(r#"{STOPS} echo '{{"file":{{"bytes":14}}}}'; echo "$@"; yes"#);
        assert_eq!(hear(&script), Ok(14));
    }

    #[test]
    fn whatever_a_guest_does_ends_in_a_reason() {
        let file = |bytes| format!(r#"{STOPS} echo '{{"file":{{"bytes":{bytes}}}}}';"#);
        let failed = r#"printf '%s\n' '{"failed":{"why":"no\u001b[2J"}}'"#;
        for (script, phrase, refused) in [
            ("exit 127".into(), "pmuclock is installed there", true),
            ("printf 'pmuclock-agent: 1\\r\\n'".into(), "terminal", true),
            ("echo pmuclock-agent: 2".into(), "another protocol", true),
            (format!("{GREETS} {failed}"), "no?[2J", true),
            ("yes".into(), "other than the greeting", false),
            ("cat /dev/zero".into(), "other than the greeting", false),
            ("read never".into(), "within 1 s", false),
            (GREETS.into(), "connection closed", false),
            (format!("{GREETS} cat /dev/zero"), "not a message", false),
            (format!("{GREETS} yes '\"alive\"'"), "flood", false),
            (format!("{GREETS} echo '\"started\"'"), "out of turn", false),
            (file(1001) + "yes", "--guest-limit-mb", false),
            (file(1000) + "echo", "in the middle", false),
            (file(1000) + "read never", "within 1 s", false),
        ] {
            let (why, was_refused) = hear(&script).unwrap_err();
            assert!(
                why.contains(phrase) && was_refused == refused,
                "{script}: {why}"
            );
        }
    }
}
