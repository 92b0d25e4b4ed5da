//! Matches a query against the network rules, for `Policy::decide`. It does no I/O.

use std::{
    cmp::Reverse,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Action, Builtin, CallFilter, Credential, Guards, HostPattern, Layer, Network, RequestPath, Rule,
    Standing, model::Strength,
};
use crate::{
    calls::Call,
    net::{Host, Name, PortSet, embedded_v4, is_internal},
    yaml::Source,
};

#[derive(Debug, Clone, Copy)]
pub struct Query<'a> {
    pub host: &'a Host,
    pub port: u16,
    pub program: Program<'a>,
    /// `None` asks about the connection as a whole.
    pub request: Option<(&'a str, &'a RequestPath)>,
    /// One of the things that the request asks for, if it has been examined.
    pub call: Option<&'a Call>,
    pub credential: &'a Credential,
    pub standing: Standing<'a>,
    /// The run was started with `--audit`.
    pub audit: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Program<'a> {
    /// The executable, then those of its ancestors.
    Known(&'a [PathBuf]),
    /// An allow rule with `process` never matches it. An ask or deny rule with `process` always does.
    Unknown,
    /// Whichever program would fare best.
    Any,
}

#[derive(Debug, Clone)]
pub struct Decision {
    pub outcome: Outcome,
    pub reason: Reason,
    /// The name may lead to an internal address.
    pub private: bool,
    pub any_protocol: bool,
    /// Each request must be read and checked; the outcome for the connection is the best that one could get.
    pub inspect: bool,
    /// It is inspected because some requests may get another outcome.
    pub filtered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Deny,
    Ask,
    Audit,
    Allow,
}

#[derive(Debug, Clone)]
pub enum Reason {
    Rule(Arc<Rule>),
    Default(Action, Option<Source>),
    Builtin(Builtin),
}

/// What decided, as the log's `rule` tells it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Basis<'a> {
    Default,
    /// With the rule's host.
    Rule(Action, &'a str),
    Provider,
    /// A person's answer, or the lack of one.
    Question,
    /// A guard or a limit.
    Guard,
}

impl<'a> Basis<'a> {
    /// The reverse of `Reason::label`.
    pub fn of_label(label: &'a str) -> Self {
        match label.split_once('=') {
            Some(("network.default", _)) => Self::Default,
            Some(("network.allow", host)) => Self::Rule(Action::Allow, host),
            Some(("network.ask", host)) => Self::Rule(Action::Ask, host),
            Some(("network.deny", host)) => Self::Rule(Action::Deny, host),
            Some(("providers", _)) => Self::Provider,
            _ if label.starts_with("ask.") => Self::Question,
            _ => Self::Guard,
        }
    }
}

impl<'a> Query<'a> {
    /// About a connection as a whole.
    pub fn new(host: &'a Host, port: u16, program: Program<'a>) -> Self {
        let (credential, standing) = (&Credential::Unchecked, Standing::default());
        Self { host, port, program, request: None, call: None, credential, standing, audit: false }
    }
}

impl Network {
    pub fn decide(&self, query: &Query) -> Decision {
        let mut rules = self.rules_for(query.host);
        // Whichever rule a request matches, it was read for the sake of them all.
        let read = query.request.is_some()
            && rules.iter().any(|rule| rule.ports.contains(query.port) && rule.reads_requests());
        rules.retain(|rule| applies(rule, query));

        let (guards, has_key) = self.guards(query, &rules);
        let applying = if guards.writes { rules.clone() } else { Vec::new() };

        let project: Vec<_> = rules.extract_if(.., |rule| rule.layer == Layer::Project).collect();
        let [own, project] = [rules, project].map(|rules| Ruling::among(rules, query));
        let filtered =
            own.filtered || project.filtered || (guards != Guards::default() && query.request.is_none());
        let inspect =
            read || filtered || has_key || guards != Guards::default() || own.inspect || project.inspect;
        let decision = match stricter(own.winner, project.winner) {
            // Its rules have opened the host, even if that is internal, and none is for this request.
            None if read && self.default == Action::Deny && !self.audit && !query.audit => Decision {
                inspect,
                ..Decision::denied(Reason::Default(self.default, self.default_source.clone()))
            },
            None => Decision { inspect, filtered, ..self.fall_back(query) },
            Some(winner) => Decision {
                outcome: winner.action.into(),
                reason: Reason::Rule(Arc::clone(winner)),
                private: own.private || project.private || query.host.is_loopback(),
                any_protocol: own.any_protocol || project.any_protocol,
                inspect,
                filtered,
            },
        };
        guards.apply(decision, query, &applying)
    }

    /// Why the host of a query that passed may not be dialled at `address`. `own` marks this machine's own.
    pub fn refuses(&self, query: &Query, decision: &Decision, address: IpAddr, own: bool) -> Option<Reason> {
        let spellings = spellings(address);
        let rules = || spellings.iter().flatten().flat_map(|address| self.index.covering(*address));
        let named = matches!(query.host, Host::Name(_));
        // No request is read on an address rule's behalf when a name leads there, so its filters can only deny.
        let usable =
            |rule: &Rule| applies(rule, query) && !(rule.filters_requests() && rule.action != Action::Deny);
        let best = |of_project: bool| {
            let rules = rules().filter(|rule| (rule.layer == Layer::Project) == of_project);
            rules.filter(|rule| named && usable(rule)).min_by_key(|rule| precedence(rule))
        };
        let granted = match stricter(best(false), best(true)) {
            Some(rule) if rule.action == Action::Deny => return Some(Reason::Rule(rule.clone())),
            Some(rule) => rule.action == Action::Allow,
            None => !named && matches!(decision.reason, Reason::Rule(_)),
        };
        let internal = own || is_internal(address);
        (internal && !granted && !decision.private).then_some(Reason::Builtin(Builtin::INTERNAL))
    }

    /// The best outcome that the name gets on any port, for any program.
    pub fn best_for(&self, name: &Name, audit: bool) -> Decision {
        let host = Host::Name(name.clone());
        let on = |port| self.decide(&Query { audit, ..Query::new(&host, port, Program::Any) });
        let mut best = on(443);
        // An outcome can change only where a range starts or ends.
        if !best.outcome.passes() {
            let ranges = self.rules_for(&host).into_iter().flat_map(|rule| rule.ports.ranges());
            for port in ranges.flat_map(|range| [*range.start(), range.end().saturating_add(1)]).chain([1]) {
                best = std::cmp::max_by_key(on(port), best, |decision| decision.outcome);
                if best.outcome.passes() {
                    break;
                }
            }
        }
        best
    }

    /// The ports of the host's loopback that some rule may open.
    pub fn host_ports(&self) -> PortSet {
        let rules = self.rules_for(&Host::Name(Name::localhost()));
        rules
            .iter()
            .filter(|rule| rule.action != Action::Deny)
            .flat_map(|rule| rule.ports.ranges().to_vec())
            .collect()
    }

    /// `localhost`, `127.0.0.1` and `::1` are one host, which only a rule that names it can open.
    pub fn rules_for(&self, host: &Host) -> Vec<&Arc<Rule>> {
        let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        match host {
            Host::Addr(address) if !loopback.contains(address) => {
                let mut rules = self.index.matching(host);
                let wrapped = spellings(*address)[1].into_iter().flat_map(|v4| self.index.covering(v4));
                rules.extend(wrapped.filter(|rule| rule.action == Action::Deny));
                rules
            }
            Host::Name(name) if !name.is_localhost() => self.index.matching(host),
            _ => {
                let mut rules = self.index.matching(&Host::Name(Name::localhost()));
                rules.extend(loopback.into_iter().flat_map(|address| self.index.covering(address)));
                rules.retain(|rule| match &rule.host {
                    HostPattern::Net(net) if rule.action != Action::Deny => net.addr().is_loopback(),
                    _ => true,
                });
                rules
            }
        }
    }

    fn fall_back(&self, query: &Query) -> Decision {
        if query.host.is_loopback() || matches!(query.host, Host::Addr(address) if is_internal(*address)) {
            return Decision::denied(Reason::Builtin(Builtin::INTERNAL));
        }
        let audited = (self.audit || query.audit) && self.default != Action::Allow;
        let outcome = if audited { Outcome::Audit } else { self.default.into() };
        Decision { outcome, ..Decision::denied(Reason::Default(self.default, self.default_source.clone())) }
    }
}

/// What the rules of the user and the preset say, or what those of a project do.
#[derive(Default)]
struct Ruling<'r> {
    winner: Option<&'r Arc<Rule>>,
    private: bool,
    any_protocol: bool,
    inspect: bool,
    filtered: bool,
}

impl<'r> Ruling<'r> {
    /// `rules` all apply to the query.
    fn among(mut rules: Vec<&'r Arc<Rule>>, query: &Query) -> Self {
        // Until there is a request, a rule with methods or paths may or may not match.
        let certain = |rule: &Rule| query.request.is_some() || !rule.filters_requests();
        rules.sort_by_key(|rule| (precedence(rule), !certain(rule)));
        let winner = rules.iter().copied().find(|rule| certain(rule) || rule.action != Action::Deny);
        let tied = || {
            rules.iter().filter(|rule| winner.is_some_and(|winner| precedence(rule) == precedence(winner)))
        };
        Self {
            winner,
            private: tied().any(|rule| rule.private),
            any_protocol: tied().any(|rule| rule.any_protocol),
            inspect: rules.iter().any(|rule| rule.inspect),
            filtered: rules.first().is_some_and(|rule| !certain(rule)),
        }
    }
}

/// Of the user's or the preset's deciding rule, and a project's. The user's "always" answers a project's ask too.
fn stricter<'r>(own: Option<&'r Arc<Rule>>, project: Option<&'r Arc<Rule>>) -> Option<&'r Arc<Rule>> {
    match own.zip(project) {
        Some((own, project)) if own.approved && project.action == Action::Ask => Some(own),
        _ => own.into_iter().chain(project).min_by_key(|rule| rule.action),
    }
}

/// The lowest wins.
fn precedence(rule: &Rule) -> (Reverse<Layer>, Reverse<u16>, Strength) {
    (Reverse(rule.layer), Reverse(rule.host.rank()), rule.strength())
}

fn spellings(address: IpAddr) -> [Option<IpAddr>; 2] {
    [Some(address), if let IpAddr::V6(v6) = address { embedded_v4(v6).map(IpAddr::V4) } else { None }]
}

/// Where it can't be told whether a rule matches, an allow does not, and the others do.
fn applies(rule: &Rule, query: &Query) -> bool {
    let has_call = |calls: &CallFilter| {
        query.request.is_none() || calls.matches(query.call, rule.action != Action::Allow)
    };
    applies_whatever_is_called(rule, query) && rule.calls.as_deref().is_none_or(has_call)
}

pub(super) fn applies_whatever_is_called(rule: &Rule, query: &Query) -> bool {
    let in_doubt = rule.action != Action::Allow;
    let program = || match (&rule.process, query.program) {
        (None, _) => true,
        (Some(globs), Program::Known(chain)) => {
            chain.iter().any(|exe| globs.matches(exe).unwrap_or(in_doubt))
        }
        (Some(_), Program::Unknown) => in_doubt,
        (Some(_), Program::Any) => !in_doubt,
    };
    let request = |(method, path): (&str, &RequestPath)| {
        (rule.methods.is_empty() || rule.methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)))
            && rule.paths.as_ref().is_none_or(|globs| path.matches(globs, in_doubt))
    };
    rule.ports.contains(query.port) && program() && query.request.is_none_or(request)
}

impl Decision {
    pub fn denied(reason: Reason) -> Self {
        Self {
            outcome: Outcome::Deny,
            reason,
            private: false,
            any_protocol: false,
            inspect: false,
            filtered: false,
        }
    }
}

impl Outcome {
    pub fn passes(self) -> bool {
        self >= Self::Audit
    }
}

impl From<Action> for Outcome {
    fn from(action: Action) -> Self {
        match action {
            Action::Allow => Self::Allow,
            Action::Ask => Self::Ask,
            Action::Deny => Self::Deny,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "ALLOW",
            Self::Audit => "AUDIT",
            Self::Ask => "ASK",
            Self::Deny => "DENY",
        })
    }
}

impl Reason {
    pub fn label(&self) -> String {
        match self {
            Self::Rule(rule) => rule.label(),
            Self::Default(action, _) => format!("network.default={action}"),
            Self::Builtin(builtin) => builtin.label.into(),
        }
    }

    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Rule(rule) => Some(&rule.source),
            Self::Default(_, source) => source.as_ref(),
            Self::Builtin(_) => None,
        }
    }

    /// Equal for equal reasons, and cheap to get.
    pub fn identity(&self) -> usize {
        match self {
            Self::Rule(rule) => Arc::as_ptr(rule).addr(),
            Self::Default(action, _) => *action as usize,
            Self::Builtin(builtin) => builtin.label.as_ptr().addr(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())?;
        match self {
            Self::Builtin(builtin) => write!(f, " ({})", builtin.explanation),
            _ => self.source().into_iter().try_for_each(|source| write!(f, " ({source})")),
        }
    }
}
