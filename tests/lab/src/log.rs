//! Reading the audit log from disk.

use std::fs;

use serde_json::Value;

use crate::{Install, wait_for};

impl Install {
    /// The events of one `kind` in the current log file, oldest first. Every whole line must be JSON.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line:?}"));
        let text = self.log_text();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(parse).filter(|event: &Value| event["kind"] == kind).collect()
    }

    /// The decision events so far with this `decision`: allow, deny, audit or ask.
    #[track_caller]
    pub fn decisions(&self, decision: &str) -> Vec<Value> {
        self.events("decision").into_iter().filter(|event| event["decision"] == decision).collect()
    }

    /// Waits for the first such decision.
    #[track_caller]
    pub fn decision(&self, decision: &str, host: &str, port: u16) -> Value {
        wait_for(&format!("the log has {decision} {host}:{port}"), || {
            self.decisions(decision).into_iter().find(|event| event["host"] == host && event["port"] == port)
        })
    }

    #[track_caller]
    pub fn allowed(&self, host: &str, port: u16) -> Value {
        self.decision("allow", host, port)
    }

    #[track_caller]
    pub fn denied(&self, host: &str, port: u16) -> Value {
        self.decision("deny", host, port)
    }

    pub(crate) fn log_tail(&self) -> String {
        let text = self.log_text();
        text.split_inclusive('\n').skip(text.lines().count().saturating_sub(12)).collect()
    }

    fn log_text(&self) -> String {
        fs::read_to_string(self.home_path("logs/policy.jsonl")).unwrap_or_default()
    }
}
