//! The private list of what one run executed: a JSON object a line. This format is stored.

use std::{fmt, path::Path};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    jailer::protocol::Execution,
    os::{
        Traced,
        rotating::RotatingFile,
        text::{clipped, printable, shell_line},
    },
    policy::Outcome,
};

/// How many characters of a command's arguments are kept.
const MAX_KEPT: usize = 16 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Executed {
    pub time: Timestamp,
    /// Both as the run numbers them.
    pub pid: u32,
    pub parent: u32,
    /// The name of the program that started it.
    pub caller: String,
    /// The real path of its program.
    pub exe: String,
    /// The path that it was called by, and then its arguments.
    pub command: Vec<String>,
    pub folder: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Outcome>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rule: String,
    /// In place of a command: what the record lacks here, and why.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub missing: String,
}

pub(super) struct CommandLog(Option<RotatingFile>);

impl Executed {
    /// `arguments` have had their keys taken out.
    pub(super) fn new(execution: &Execution, arguments: Vec<String>) -> Self {
        let Execution { pid, parent, caller, called, real, folder, .. } = execution;
        let (mut room, mut command) =
            (MAX_KEPT, Vec::from_iter((!called.is_empty()).then(|| called.clone())));
        for word in arguments {
            let Some(left) = room.checked_sub(word.len() + 1) else {
                command.push(clipped(word.as_bytes(), room) + "…");
                break;
            };
            room = left;
            command.push(word);
        }
        let missing = if called.is_empty() {
            format!("a command of {caller}, which does not let itself be read")
        } else {
            String::new()
        };
        let (caller, exe, folder) = (caller.clone(), real.clone(), folder.clone());
        Self { pid: *pid, parent: *parent, caller, exe, command, folder, ..Self::missing(missing) }
    }

    pub(super) fn missing(missing: String) -> Self {
        Self { time: Timestamp::now(), missing, ..Self::default() }
    }
}

/// Its line in `openshell logs commands`.
impl fmt::Display for Executed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.missing.is_empty() {
            return write!(f, "[MISSING] {}", printable(&self.missing));
        }
        let label = if self.decision == Some(Outcome::Deny) { "DENY" } else { "EXEC" };
        // A program must not be able to add a field.
        let plain = |text: &str| printable(text).replace('—', "-");
        write!(f, "[{label}] {} — in: {}", plain(&shell_line(&self.command)), plain(&self.folder))?;
        write!(f, " — pid: {} — parent: {} ({})", self.pid, self.parent, plain(&self.caller))?;
        if self.rule.is_empty() { Ok(()) } else { write!(f, " — rule: {}", plain(&self.rule)) }
    }
}

impl CommandLog {
    pub fn open(path: Option<&Path>) -> Self {
        Self(path.and_then(|path| RotatingFile::open(path).traced("opening the record of commands")))
    }

    pub fn add(&mut self, executed: &Executed) {
        if let Some(file) = &mut self.0 {
            let line = serde_json::to_string(executed).expect("it is plain data") + "\n";
            file.append(line.as_bytes()).traced("recording a command");
        }
    }
}
