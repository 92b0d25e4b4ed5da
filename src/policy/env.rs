//! Which environment variables a command gets.

use serde::Serialize;

use super::{Action, Globs, model::as_text};
use crate::yaml::Source;

#[derive(Debug, Default, Serialize)]
pub struct Env {
    pub rules: Vec<EnvRule>,
}

#[derive(Debug, Serialize)]
pub struct EnvRule {
    pub action: Action,
    pub pattern: Globs,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
}

impl Env {
    /// What passes when a policy has no `env` section.
    pub const IMPLIED: [&str; 3] = ["HOME", "PATH", "LANG"];

    /// The deciding rule: an allow of the exact name, else a deny, else an allow. With none, it is withheld.
    pub fn decide(&self, name: &str) -> Option<&EnvRule> {
        let of = |action| self.rules.iter().filter(move |rule| rule.action == action);
        of(Action::Allow)
            .find(|rule| rule.pattern.written == [name])
            .or_else(|| of(Action::Deny).find(|rule| rule.pattern.matches(name) != Some(false)))
            .or_else(|| of(Action::Allow).find(|rule| rule.pattern.matches(name) == Some(true)))
    }

    pub fn passes(&self, name: &str) -> bool {
        self.decide(name).is_some_and(|rule| rule.action == Action::Allow)
    }
}
