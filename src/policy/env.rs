//! Which environment variables a command gets.

use serde::Serialize;

use super::{Action, Globs, Layer, model::as_text};
use crate::yaml::Source;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Env {
    pub rules: Vec<EnvRule>,
}

#[derive(Debug, Clone, Serialize)]
pub struct EnvRule {
    pub action: Action,
    pub pattern: Globs,
    pub layer: Layer,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
}

impl Env {
    /// What passes when a policy has no `env` section.
    pub const IMPLIED: [&str; 3] = ["HOME", "PATH", "LANG"];

    /// The deciding rule: a deny, unless an allow of the exact name outranks it; else an allow. With none, the variable
    /// is withheld.
    pub fn decide(&self, name: &str) -> Option<&EnvRule> {
        let of = |action| self.rules.iter().rev().filter(move |rule| rule.action == action);
        let exact = || of(Action::Allow).filter(|rule| rule.pattern.written == [name]);
        let outranks = |allow: &EnvRule, deny: &EnvRule| {
            allow.layer == deny.layer || (allow.layer, deny.layer) == (Layer::User, Layer::Preset)
        };
        of(Action::Deny)
            .filter(|rule| rule.pattern.matches(name) != Some(false))
            .find(|deny| !exact().any(|allow| outranks(allow, deny)))
            .or_else(|| exact().next())
            .or_else(|| of(Action::Allow).find(|rule| rule.pattern.matches(name) == Some(true)))
    }

    pub fn passes(&self, name: &str) -> bool {
        self.decide(name).is_some_and(|rule| rule.action == Action::Allow)
    }
}
