//! The two guards that keep data in the user's own accounts: `credentials: own` and `writes: project`.
//!
//! They belong to a host, and not to the rule that set them. So a later allow of the host does not lift them, and
//! only a rule that says `any` does.

use std::sync::Arc;

use serde::Serialize;

use super::{Action, Builtin, Decision, HostPattern, Layer, Network, Outcome, Query, Reason, Rule};
use crate::{
    calls::{Effect, Kind, Readers, github},
    net::PortSet,
};

/// The value of `credentials` or of `writes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// The user's credentials, or the project's remotes.
    Own,
    Any,
}

/// What a request has to identify its account with.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Credential {
    /// Its host was not guarded when it came.
    #[default]
    Unchecked,
    None,
    Own,
    /// With where in the request it is.
    Foreign(String),
}

/// What the guards need to know of a run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Standing<'a> {
    /// Its project's, as `host/owner/name`.
    pub remotes: &'a [String],
    /// It is that of `provider login`.
    pub signs_in: bool,
    /// It is a container or the proxy port, which get neither placeholders nor our authority. Presets don't guard it.
    pub is_guest: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Guards {
    pub credentials: bool,
    pub writes: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GuardedHost {
    pub host: HostPattern,
    pub ports: PortSet,
    pub guards: Guards,
    pub layer: Layer,
    /// It is a provider's, so it is inspected even where its guard is lifted.
    pub has_key: bool,
}

impl GuardedHost {
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let is_own = |reach| reach == Some(Reach::Own);
        let guards = Guards { credentials: is_own(rule.credentials), writes: is_own(rule.writes) };
        let host = || Self {
            host: rule.host.clone(),
            ports: rule.ports.clone(),
            guards,
            layer: rule.layer,
            has_key: false,
        };
        (guards != Guards::default()).then(host)
    }
}

impl Network {
    /// Whether any of a container's connections are inspected.
    pub fn inspects_guests(&self) -> bool {
        self.guarded.iter().any(|guarded| guarded.layer != Layer::Preset)
            || self.rules.iter().any(|rule| rule.reads_requests())
    }

    /// Those that hold for a query, and whether its host is a provider's. `rules` all apply to the query.
    pub(super) fn guards(&self, query: &Query, rules: &[&Arc<Rule>]) -> (Guards, bool) {
        let (mut guards, mut has_key) = (Guards::default(), false);
        // A host that is open only as a provider's is guarded for everyone.
        let is_exempt = |guarded: &GuardedHost| {
            query.standing.is_guest
                && guarded.layer == Layer::Preset
                && rules.iter().all(|rule| rule.provider.is_none())
        };
        for guarded in &self.guarded {
            if guarded.ports.contains(query.port) && guarded.host.matches(query.host) && !is_exempt(guarded) {
                guards.credentials |= guarded.guards.credentials;
                guards.writes |= guarded.guards.writes;
                has_key |= guarded.has_key;
            }
        }
        for rule in rules.iter().filter(|rule| query.request.is_some() || !rule.filters_requests()) {
            guards.credentials &= rule.credentials != Some(Reach::Any);
            guards.writes &= rule.writes != Some(Reach::Any);
        }
        (guards, has_key)
    }
}

impl Guards {
    pub(super) fn readers(self) -> Readers {
        Readers { repositories: self.writes, ..Readers::default() }
    }

    /// Tightens the rules' decision on a request. `rules` all apply to the query.
    pub(super) fn apply(self, decision: Decision, query: &Query, rules: &[&Arc<Rule>]) -> Decision {
        let objections =
            [self.credentials.then(|| on_credential(query)), self.writes.then(|| on_write(query, rules))];
        match objections.into_iter().flatten().flatten().next() {
            // Where a rule asks too, the question gives the guard's reason.
            Some((outcome, why)) if decision.outcome != Outcome::Deny && query.request.is_some() => {
                Decision { outcome, reason: Reason::Builtin(why), ..decision }
            }
            _ => decision,
        }
    }
}

fn on_credential(query: &Query) -> Option<(Outcome, Builtin)> {
    match (query.credential, query.call) {
        (Credential::Foreign(_) | Credential::Unchecked, _) => {
            Some((Outcome::Deny, Builtin::FOREIGN_CREDENTIAL))
        }
        (_, Some(call)) if matches!(call.kind, Kind::SignIn(_)) => {
            (!query.standing.signs_in).then_some((Outcome::Ask, Builtin::SIGN_IN))
        }
        (Credential::None, call) if call.is_none_or(|call| call.effect != Effect::Read) => {
            Some((Outcome::Deny, Builtin::NO_CREDENTIAL))
        }
        _ => None,
    }
}

fn on_write(query: &Query, rules: &[&Arc<Rule>]) -> Option<(Outcome, Builtin)> {
    let Some(call) = query.call.filter(|call| call.read_by.repositories) else {
        return Some((Outcome::Deny, Builtin::NOT_HTTP));
    };
    let is_remote = |repository: &String| {
        query.standing.remotes.contains(&format!("{}/{repository}", github::forge(&query.host.to_string())))
    };
    let names_it = |rule: &&Arc<Rule>| {
        rule.action == Action::Allow
            && rule.calls.as_ref().is_some_and(|calls| !calls.repos.written.is_empty())
    };
    let why = match call.effect {
        Effect::Read => return None,
        Effect::Write if call.repository.as_ref().is_some_and(is_remote) || rules.iter().any(names_it) => {
            return None;
        }
        Effect::Write => Builtin::OTHER_REPOSITORY,
        Effect::Delete => Builtin::DELETION,
        Effect::Other => Builtin::ACCOUNT_CHANGE,
    };
    Some((Outcome::Ask, why))
}
