//! Data goes only to the user's own accounts. Each test has the default policy, unless it writes another.

mod aws;
mod bodies;
mod clients;
mod credentials;
mod github;
mod github_server;
mod logins;
mod registries;

use serde_json::Value;

use crate::projects::Developer;

impl Developer {
    fn add_key(&self, line: &str, key: &str) {
        self.here(&format!("provider add {line}")).input(key).ok();
    }

    /// The HTTP status of each line of curl's arguments, in one run.
    pub fn statuses(&self, lines: &[&str]) -> String {
        let curl = |line| format!("curl -s -o /dev/null -w '%{{http_code}} ' {line} || true\n");
        self.inside(&lines.iter().map(curl).collect::<String>()).ok()
    }

    /// Waits until so many are pending.
    pub fn questions(&self, count: usize) -> Vec<Value> {
        lab::wait_for("the questions", || {
            self.report("approvals list").as_array().filter(|list| list.len() == count).cloned()
        })
    }

    /// Answers the one question that comes, and returns it.
    pub fn answer(&self, words: &str) -> Value {
        let question = self.questions(1).remove(0);
        self.here(&format!("approvals {words} {}", question["id"])).ok();
        question
    }

    /// Each request that reached a server, as `METHOD host/target`.
    pub fn arrived(&self) -> Vec<String> {
        self.internet
            .requests()
            .iter()
            .map(|sent| format!("{} {}{}", sent.method, sent.host, sent.target))
            .collect()
    }
}
