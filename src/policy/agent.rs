//! What is known of one agent: where it is, what it reaches, and what of the user's it needs.

use serde::{Deserialize, Serialize};

use super::{Policy, Probe, Rule, Setup};
use crate::net::Target;

pub const AGENTS: &[(&str, &str)] =
    embed!["policies/agents", ".yaml": "claude" "codex" "gemini" "opencode" "aider" "openclaw"];

/// Paths are as written: absolute, or under `~`.
#[derive(Debug, Clone, Default)]
pub struct AgentProfile {
    pub name: String,
    pub file: String,
    pub text: String,
    /// The names of its programs.
    pub commands: Vec<String>,
    /// Said whenever it starts.
    pub note: Option<String>,
    pub installed: Vec<String>,
    /// Each variable that may hold its key, with the provider that the key is for.
    pub keys: Vec<(String, String)>,
    /// Its name for `provider login`.
    pub login: Option<String>,
    /// Allows for its hosts, and denies for its telemetry.
    pub rules: Vec<Rule>,
    /// It reads the first of these that exists.
    pub instructions: Vec<String>,
    /// Skills and the like. The last part of a path may be a glob.
    pub carry: Vec<String>,
    pub settings: Vec<SettingsFile>,
    pub env: Vec<(String, String)>,
    /// Paths inside, with their texts.
    pub files: Vec<(String, String)>,
}

/// JSON, TOML or YAML. A key's parts are joined by dots.
#[derive(Debug, Clone, Default)]
pub struct SettingsFile {
    pub path: String,
    /// If there are any, no other key is carried.
    pub only: Vec<String>,
    pub omit: Vec<String>,
    /// Switches that are turned off.
    pub disable: Vec<String>,
    /// Lists, each with a path to add to it.
    pub append: Vec<(String, String)>,
}

/// What a profile adds to one run's policy.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentLayer {
    pub file: String,
    pub text: String,
    /// Those whose key the user has exported.
    pub providers: Vec<String>,
}

impl Policy {
    /// Whether a profile may open hosts, and bring the user's settings along.
    pub fn carries_agents(&self) -> bool {
        self.filesystem.setup.contains(&Setup::Agents)
    }

    /// Whether an exported key may become this provider. It must open nothing that the policy has not left to profiles.
    pub fn admits_provider(&self, name: &str, mut hosts: impl Iterator<Item = Target>) -> bool {
        let is_open = |target: Target| {
            !self.rules_on(&target).any(Rule::filters_requests)
                && self.network.probe(&Probe::new(target), false).outcome.passes()
        };
        !self.withheld_providers.iter().any(|withheld| withheld == name)
            && (self.carries_agents() || hosts.all(is_open))
    }
}
