// SPDX-License-Identifier: GPL-2.0

//! Drives a headless Chromium through its DevTools protocol, over a pair of pipes.

use serde_json::{json, Value};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};
use tempfile::TempDir;

/// Chromium reads commands from descriptor 3 and answers on 4. `timeout` ends one that hangs.
const START: &str = r#"exec timeout 300 "${CHROMIUM:-chromium-headless-shell}" --headless \
    --remote-debugging-pipe --window-size=1300,1200 --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --host-resolver-rules='MAP * ~NOTFOUND' "$@" 3<&0 4>&1 </dev/null >&2"#;

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    events: Vec<Value>,
    profile: TempDir,
}

impl Browser {
    pub fn open(file: &Path) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", START, "chromium"]);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // SAFETY: geteuid() takes no arguments and cannot fail.
        if unsafe { libc::geteuid() } == 0 {
            // Chromium refuses to start as root without this.
            command.arg("--no-sandbox");
        }
        command.stderr(File::create(profile.path().join("log")).unwrap());
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut browser = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: None,
            events: Vec::new(),
            profile,
        };
        let page = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let page = json!({"targetId": page["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", page)["sessionId"].take());
        for domain in ["Page", "Runtime", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.events.clear();
        let url = format!("file://{}", file.display());
        browser.call("Page.navigate", json!({"url": url}));
        while browser.count("Page.loadEventFired") == 0 {
            let event = browser.receive();
            browser.events.push(event);
        }
        browser
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.answers.read_until(0, &mut message).unwrap();
        let log = || fs::read_to_string(self.profile.path().join("log")).unwrap();
        assert_eq!(message.pop(), Some(0), "Chromium has ended:\n{}", log());
        serde_json::from_slice(&message).unwrap()
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut message = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let commands = self.child.stdin.as_mut().unwrap();
        commands
            .write_all(format!("{message}\0").as_bytes())
            .unwrap();
        loop {
            let mut message = self.receive();
            assert!(message["error"].is_null(), "{method}: {message}");
            match message["id"] == 1 {
                true => return message["result"].take(),
                false => self.events.push(message),
            }
        }
    }

    /// How often the browser has reported this event.
    pub fn count(&self, event: &str) -> usize {
        self.events
            .iter()
            .filter(|it| it["method"] == event)
            .count()
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({"expression": expression, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].take()
    }

    /// Clicks with the mouse in the middle of the element that `expression` gives.
    pub fn click(&mut self, expression: &str) {
        let place = self.evaluate(&format!(
            "(it => [it.x + it.width / 2, it.y + it.height / 2])({expression}.getBoundingClientRect())"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn press(&mut self, key: &str, code: u32) {
        let event = json!({"type": "keyDown", "key": key, "windowsVirtualKeyCode": code});
        self.call("Input.dispatchKeyEvent", event);
    }
}

impl Drop for Browser {
    /// `wait` closes the pipe of commands, and Chromium then exits.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
