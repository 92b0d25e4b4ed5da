//! Describing a command, and checking what it printed.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use crate::{Machine, PATIENCE, Process};

/// Where commands are looked for: the system's folders, which a run can see too.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A command that has not started. It inherits no variable and no terminal from the test.
#[derive(Clone)]
#[must_use = "finish with ok, fails, output, json or spawn"]
pub struct Cmd {
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: PathBuf,
    uid: Option<u32>,
    input: Vec<u8>,
    pub(crate) machine: Option<Machine>,
    pub(crate) limit: Duration,
}

/// What a finished command left.
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Cmd {
    /// Adds one argument, as it is.
    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.words.push(word.as_ref().into());
        self
    }

    /// Adds options, split at white space, in front of any `--`: `.flags("--publish 8080")`.
    pub fn flags(mut self, line: &str) -> Self {
        let at = self.words.iter().position(|word| word == "--").unwrap_or(self.words.len());
        self.words.splice(at..at, line.split_whitespace().map(OsString::from));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.dir = folder.as_ref().into();
        self
    }

    /// Runs with this uid and gid: 0, or [`USER_ID`](crate::USER_ID).
    pub fn uid(mut self, id: u32) -> Self {
        self.uid = Some(id);
        self
    }

    /// Standard input, up to a pipe's worth.
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = bytes.into();
        self
    }

    /// Replaces [`PATIENCE`] as the bound on each wait.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Runs it, demands success, and gives standard output without its trailing white space.
    #[track_caller]
    pub fn ok(self) -> String {
        self.output().ok()
    }

    /// Runs it, and demands that it fails. A run that never started (125 to 127) doesn't count.
    #[track_caller]
    pub fn fails(self) -> Output {
        let output = self.output();
        assert!(!matches!(output.code(), 0 | 125..=127), "expected it to start and then fail: {output}");
        output
    }

    /// Runs it, and demands this exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let output = self.output();
        assert!(output.code() == code, "expected exit status {code}: {output}");
        output
    }

    /// Runs it, demands success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let text = self.ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("not JSON ({error}): {text}"))
    }

    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Starts it with pipes.
    #[track_caller]
    pub fn spawn(self) -> Process {
        let mut process = Process::with_pipes(&self);
        process.write(&self.input);
        process
    }

    /// Starts it on a terminal of its own, of 24 rows by 80 columns.
    #[track_caller]
    pub fn spawn_on_terminal(self) -> Process {
        Process::with_terminal(&self)
    }

    pub(crate) fn new(line: &str) -> Self {
        let words = line.split_whitespace().map(OsString::from).collect();
        Self { words, env: vec![], dir: "/".into(), uid: None, input: vec![], machine: None, limit: PATIENCE }
            .env("PATH", PATH)
            .env("LANG", "C.UTF-8")
    }

    pub(crate) fn on(mut self, machine: Option<Machine>) -> Self {
        self.machine = machine;
        self
    }

    pub(crate) fn to_std(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).env_clear().envs(self.env.iter().cloned()).current_dir(&self.dir);
        if let Some(id) = self.uid {
            command.uid(id).gid(id);
        }
        command
    }
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.words.join(OsStr::new(" ")).display())
    }
}

impl Output {
    /// The exit status as a shell gives it: 128 and the signal's number, for a signal.
    pub fn code(&self) -> i32 {
        use std::os::unix::process::ExitStatusExt;
        self.status.code().unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    /// Demands success, and gives standard output without its trailing white space.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "expected success: {self}");
        self.stdout.trim_end().into()
    }

    /// Demands that either stream has the text.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}: {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "`{command}` ended with {status}\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}
