//! Policies: parsing them, compiling them, and deciding by them.

mod accounts;
mod agent;
mod builtin;
mod call_filter;
mod command_pattern;
mod command_rules;
mod command_words;
mod decide;
mod ecosystem;
mod edit;
mod env;
mod files;
mod folder;
mod globs;
mod hint;
mod index;
mod layer;
mod lint;
mod live;
mod model;
mod new_rule;
mod parse;
mod pattern;
mod probe;
mod removal;
mod request;
mod request_path;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

pub use accounts::{Credential, GuardedHost, Guards, Reach, Standing};
pub use agent::{AGENTS, AgentLayer, AgentProfile, SettingsFile};
pub use builtin::Builtin;
pub use call_filter::{ByCall, CallFilter, CallPatterns, graphql_field, repository_name};
pub use command_pattern::CommandPattern;
pub use command_rules::{CommandRule, CommandRules, Invocation, Rate};
pub use command_words::command_words;
pub use decide::{Basis, Decision, Outcome, Program, Query, Reason};
pub use ecosystem::Ecosystem;
pub use edit::{Change, Draft, edit};
pub use env::{Env, EnvRule};
pub use files::{Access, FileRule, Files, HomeKind, Setup};
pub use folder::{Folder, Loaded, MAIN};
pub use globs::Globs;
pub use hint::LOGGED_PATH;
pub use hint::is_metadata_service;
pub use layer::{Layer, PRESETS, preset};
pub use live::Fixed;
pub use model::{Action, Expectation, Listed, Network, Policy, PolicySet, Rule, Tested};
pub use new_rule::NewRule;
#[cfg(test)]
pub(crate) use parse::keys;
pub use parse::{ProjectLayer, program_path, sandbox_name};
pub use pattern::{Breadth, HostPattern};
pub use probe::Probe;
pub use request::{Endpoint, Examination, Request, RequestLine, Requester};
pub use request_path::RequestPath;

pub use crate::jailer::protocol::Limits;
