//! The way to allow what was denied, and no more than that.

use std::net::IpAddr;

use super::{Action, Builtin, Layer, NewRule, Policy, Probe, Reason, RequestPath, Rule};
use crate::{
    calls::{Call, Kind},
    net::{Host, PortSet, Target},
    os::text::{is_unsafe, shell_word},
};

/// The log keeps no more of a path, so a longer one could not be allowed from an event.
pub const LOGGED_PATH: usize = 512;

const METADATA: &str = "this is where a cloud gives out the machine's own credentials; a program asks here when it has no key, so give it one by `openshell provider add` and `providers` in the policy";
const GITHUB_SSH: &str = "`openshell provider add github` lets git work over HTTPS; for SSH to any repository: openshell policy allow github.com --ssh";
const WOULD_WIDEN: &str = "add a rule for it; one with only `methods` and `paths` would also allow every tool, GraphQL field or ref at that path";

impl Policy {
    /// The command that would allow a target, or else the reason why none would. Where rules have methods or
    /// paths, it allows the one request, and where they name calls, the one call.
    pub fn hint(
        &self,
        target: Option<&Target>,
        request: Option<(&str, &str)>,
        call: Option<&Call>,
        reason: &Reason,
    ) -> String {
        let Some(target) = target else {
            return if let Reason::Builtin(builtin) = reason {
                builtin.explanation.into()
            } else {
                String::new()
            };
        };
        let allow = || match request.filter(|_| self.rules_on(target).any(Rule::filters_requests)) {
            Some((method, path)) => self.request_hint(target, method, path, call),
            None => self.command(target, ""),
        };
        let is_examined = call.is_some_and(|call| call.is_named() || call.read_by.repositories);
        match reason {
            Reason::Rule(rule) if stands_in_the_way(rule, target, call) => {
                format!("remove or narrow the {} rule at {}", rule.action, rule.source)
            }
            Reason::Builtin(Builtin::INTERNAL) if is_metadata_service(&target.host) => METADATA.into(),
            Reason::Builtin(Builtin::INTERNAL) => {
                let is_name = matches!(&target.host, Host::Name(name) if !name.is_localhost());
                self.command(target, if is_name { " --private" } else { "" })
            }
            Reason::Builtin(Builtin::PROTOCOL) => self.command(target, " --tcp"),
            Reason::Builtin(Builtin::OTHER_REPOSITORY)
                if let Some(name) = call.and_then(|call| call.repository.as_ref()) =>
            {
                self.command(target, &format!(" --repo {}", shell_word(&globset::escape(name))))
            }
            // Which rule would end such a question is for its answer to say.
            Reason::Builtin(Builtin::UNANSWERED | Builtin::DELETION | Builtin::ACCOUNT_CHANGE)
                if is_examined =>
            {
                "answer its question while the run waits: openshell approvals list".into()
            }
            Reason::Builtin(Builtin::DECLINED) if is_examined => Builtin::DECLINED.explanation.into(),
            Reason::Default(..) => self.provider_hint(target).unwrap_or_else(allow),
            Reason::Rule(_) | Reason::Builtin(Builtin::UNANSWERED | Builtin::DECLINED) => allow(),
            Reason::Builtin(builtin) => builtin.explanation.into(),
        }
    }

    /// The narrowest rule that allows a request's call. `None` if it would lift the limits that other rules put on calls.
    pub fn rule_to_allow(
        &self,
        target: &Target,
        method: &str,
        path: &str,
        call: Option<&Call>,
    ) -> Option<NewRule> {
        let on_host = NewRule::new(Action::Allow, target.host.clone().into(), PortSet::single(target.port));
        let mut rule = on_host.for_request(method, path);
        let fetched = path.strip_suffix("/info/refs").or(path.strip_suffix("/git-upload-pack"));
        match (call, fetched) {
            (Some(call), _) if call.is_named() => {
                rule.calls.add_literal(call);
                rule.methods.clear();
                // A repository has several paths, and so has an endpoint that is asked with GET.
                rule.paths.retain(|_| rule.calls.repos.is_empty() && method == "POST");
            }
            (Some(Call { kind: Kind::Git, repository: Some(name), .. }), Some(start)) => {
                let patterns = |end| RequestPath::new(&format!("{start}/{end}")).patterns();
                rule.paths = ["info/refs", "git-upload-pack"].into_iter().flat_map(patterns).collect();
                rule.calls.repos = vec![globset::escape(name)];
                rule.methods.clear();
            }
            _ if self.rules_on(target).any(|rule| limits_calls_in(rule, method, path)) => return None,
            _ => {}
        }
        Some(rule)
    }

    fn request_hint(&self, target: &Target, method: &str, path: &str, call: Option<&Call>) -> String {
        let probe =
            Probe { method: Some(method.into()), path: Some(path.into()), ..Probe::new(target.clone()) };
        // On equal hosts an ask beats the new rule, unless that takes its place.
        if let Reason::Rule(rule) = self.network.probe(&probe, false).reason
            && rule.action == Action::Ask
            && rule.host.exact().is_some()
        {
            return match rule.filters_requests() {
                true => format!("remove or narrow the ask rule at {}", rule.source),
                false => self.command(target, ""),
            };
        }
        let Some(rule) = self.rule_to_allow(target, method, path, call) else { return WOULD_WIDEN.into() };
        let flags = (rule.calls.flags())
            .chain(rule.methods.iter().map(|method| ("method", method)))
            .chain(rule.paths.iter().map(|pattern| ("path", pattern)));
        let flags: String = flags.map(|(flag, text)| format!(" --{flag} {}", shell_word(text))).collect();
        let is_plain = |pattern: &String| pattern.starts_with('/') && !pattern.contains(['?', '#']);
        let can_be_typed = path.len() <= LOGGED_PATH
            && rule.calls.flags().all(|(_, pattern)| pattern.len() <= LOGGED_PATH)
            && rule.paths.len() <= 4
            && rule.paths.iter().all(is_plain)
            && !rule
                .calls
                .flags()
                .map(|(_, pattern)| pattern)
                .chain(&rule.paths)
                .any(|text| text.contains(is_unsafe))
            && method.chars().all(|c| c.is_ascii_alphabetic());
        match can_be_typed {
            true => self.command(target, &flags),
            false if rule.calls.is_empty() => {
                "add a rule whose `methods` and `paths` cover this request".into()
            }
            false => "add a rule whose `tools`, `graphql` or `refs` cover this call".into(),
        }
    }

    /// For a host that would be of no use without a key.
    pub(super) fn provider_hint(&self, target: &Target) -> Option<String> {
        let serves = |(_, host, port): &&(_, super::HostPattern, u16)| {
            *port == target.port && host.matches(&target.host)
        };
        let host = target.host.to_string();
        let has_aws = self.providers.iter().any(|provider| provider.name == "aws");
        if self.rules_on(target).next().is_some() {
            None
        } else if let Some((name, ..)) = self.unlisted_providers.iter().find(serves) {
            Some(format!("to use your key there, put `providers: [{name}]` in {}", self.file))
        } else if has_aws && host.ends_with(".amazonaws.com") && host.contains(".s3.") {
            Some(
                "if the bucket is yours, add it to the `--bucket` flags of `openshell provider add aws`"
                    .into(),
            )
        } else {
            (host == "github.com" && target.port == 22).then(|| format!("{GITHUB_SSH}{}", self.flags))
        }
    }

    fn command(&self, target: &Target, flags: &str) -> String {
        format!("openshell policy allow {}{flags}{}", shell_word(&target.to_string()), self.flags)
    }

    pub(super) fn rules_on(&self, target: &Target) -> impl Iterator<Item = &Rule> {
        let port = target.port;
        self.network
            .rules_for(&target.host)
            .into_iter()
            .map(|rule| &**rule)
            .filter(move |rule| rule.ports.contains(port))
    }
}

/// Whether an ask or a deny would still beat a new rule in the user's own file.
fn stands_in_the_way(rule: &Rule, target: &Target, call: Option<&Call>) -> bool {
    let is_wider = rule.host.exact().is_none() && rule.host.matches(&target.host);
    match (rule.layer, rule.action) {
        (Layer::Preset, _) => false,
        (Layer::Project, _) => true,
        (_, Action::Deny) => !is_wider,
        _ => !is_wider && (rule.calls.is_some() || call.is_some_and(Call::is_named)),
    }
}

/// Whether a rule names tools, GraphQL fields or refs that a request with this method and path could call.
fn limits_calls_in(rule: &Rule, method: &str, path: &str) -> bool {
    let calls = rule.call_patterns();
    let is_post = method.eq_ignore_ascii_case("POST");
    let could_call = (!calls.tools.is_empty() && is_post)
        || (!calls.graphql.is_empty() && (is_post || rule.paths.is_some()))
        || (!calls.refs.is_empty() && path.ends_with("/git-receive-pack"));
    could_call && rule.paths.as_ref().is_none_or(|globs| RequestPath::new(path).matches(globs, true))
}

/// Those of AWS, Google Cloud and Azure, and of AWS's containers.
pub fn is_metadata_service(host: &Host) -> bool {
    match host {
        Host::Addr(IpAddr::V4(address)) => {
            matches!(address.octets(), [169, 254, 169, 254] | [169, 254, 170, 2 | 23])
        }
        Host::Addr(IpAddr::V6(address)) => address.segments()[..2] == [0xfd00, 0xec2],
        Host::Name(_) => host.is_named("metadata.google.internal"),
    }
}
