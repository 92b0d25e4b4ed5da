//! One endpoint of an NVIDIA policy: where it leads, and which requests it takes.

use std::{net::IpAddr, num::NonZero};

use super::{
    Effect, calls,
    draft::Rule,
    globs,
    input::{Input, field, list},
};
use crate::{
    net::{PortSet, is_internal},
    policy::{Action, HostPattern},
    yaml::Node,
};

#[rustfmt::skip]
const READ: &[&str] = &[
    "host", "port", "ports", "path", "allowed_ips", "protocol", "tls", "enforcement", "access", "rules",
    "deny_rules", "allow_encoded_slash", "mcp",
];
/// These add abilities, or tune protocols whose endpoints are left out whole.
#[rustfmt::skip]
const GRANTS: &[&str] = &[
    "credential_binding", "request_body_credential_rewrite", "websocket_credential_rewrite",
    "allow_uninspected_credentials", "credential_signing", "signing_service", "signing_region",
    "persisted_queries", "graphql_persisted_queries", "graphql_max_body_bytes", "json_rpc",
];
/// Kubernetes and etcd. NVIDIA OpenShell blocks them, but for a wildcard without `allowed_ips`.
const CONTROL_PLANE: [u16; 5] = [2379, 2380, 6443, 10250, 10255];
const NEVER: [&str; 6] =
    ["127.0.0.0/8", "169.254.0.0/16", "0.0.0.0/32", "::/127", "fe80::/10", "::ffff:0:0/96"];
const ACCESS: [(&str, &[&str]); 3] = [
    ("full", &[]),
    ("read-only", &["GET", "HEAD", "OPTIONS"]),
    ("read-write", &["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH"]),
];

pub enum Inspection {
    None(Box<Rule>),
    Rules(Vec<Rule>),
}

/// A rule for the host, or with no host, one for each of `allowed_ips`.
pub fn destinations(input: &mut Input, node: &Node) -> Vec<Rule> {
    input.keys(node, "an endpoint", READ, GRANTS);
    let blocks: Vec<_> = input.texts(node, "allowed_ips").into_iter().map(|(block, _)| block).collect();
    let Some(host) = input.text(node, "host").filter(|host| !host.is_empty()) else {
        if blocks.is_empty() {
            input.leave_out::<()>(node.line, "an endpoint", "it has neither `host` nor `allowed_ips`");
        } else {
            let message = format!(
                "any name that leads to {} passes there; here only the addresses do, so add a rule for each name",
                blocks.join(", ")
            );
            input.note(Effect::Narrower, node.line, message);
        }
        return blocks.iter().filter_map(|block| destination(input, node, block)).collect();
    };
    let Some(mut rule) = destination(input, node, host) else { return Vec::new() };
    if !blocks.is_empty() {
        let internal =
            |block: &&str| matches!(block.parse(), Ok(HostPattern::Net(net)) if is_internal(net.addr()));
        rule.private = matches!(rule.host, HostPattern::Name(_)) && blocks.iter().any(internal);
        let reach = if rule.private {
            "any address, this machine's too (`private: true`)"
        } else {
            "any public address"
        };
        let message =
            format!("`allowed_ips` ({}) has no equal: {host} may lead to {reach}", blocks.join(", "));
        input.note(Effect::Wider, node.line, message);
    }
    vec![rule]
}

fn destination(input: &mut Input, node: &Node, text: &str) -> Option<Rule> {
    let any_depth = text.strip_prefix("**.").map(|rest| format!("*.{rest}"));
    let host = match any_depth.as_deref().unwrap_or(text).parse::<HostPattern>() {
        Ok(host) => host,
        Err(why) => return input.leave_out(node.line, text, &why.to_string()),
    };
    let wildcard = matches!(host, HostPattern::Wildcard(_) | HostPattern::Any);
    if never_reachable(&host) || (wildcard && text.split('.').count() < 3) {
        return input.leave_out(node.line, text, "NVIDIA OpenShell never allows it");
    } else if text.eq_ignore_ascii_case("host.openshell.internal")
        || text.eq_ignore_ascii_case("inference.local")
    {
        return input.leave_out(
            node.line,
            text,
            "only NVIDIA's gateway serves it; `localhost` is this machine",
        );
    }
    if let (Some(_), Some(ports)) = (field(node, "port"), field(node, "ports")) {
        return input.reader.error(ports, "this endpoint has both `port` and `ports`", "keep one");
    }
    let nodes = list(node, "port").iter().chain(list(node, "ports"));
    let mut ports: Vec<u16> =
        nodes.filter_map(|port| input.reader.value(port, "port", "443")).map(NonZero::<u16>::get).collect();
    if !wildcard || !list(node, "allowed_ips").is_empty() {
        for port in ports.extract_if(.., |port| CONTROL_PLANE.contains(port)) {
            input.leave_out::<()>(node.line, &format!("{text}:{port}"), "NVIDIA OpenShell blocks that port");
        }
    }
    if ports.is_empty() {
        return input.leave_out(node.line, text, "it has no port");
    }
    let ports: PortSet = ports.into_iter().map(|port| port..=port).collect();
    Some(Rule { one_label: text.starts_with("*."), ..Rule::new(Action::Allow, host, ports, node.line) })
}

fn never_reachable(host: &HostPattern) -> bool {
    match host {
        HostPattern::Name(name) => name.is_localhost(),
        HostPattern::Net(net) => NEVER.iter().flat_map(|block| block.parse::<ipnet::IpNet>()).any(|block| {
            let inside = |address: IpAddr| block.contains(&address);
            inside(net.addr()) || net.contains(&block)
        }),
        _ => false,
    }
}

pub fn requests(input: &mut Input, node: &Node, base: &Rule) -> Inspection {
    let protocol = input.text(node, "protocol").unwrap_or_default().to_ascii_lowercase();
    let selector = input.text(node, "path").unwrap_or_default();
    let access = field(node, "access").and_then(|access| input.reader.choice(access, "`access`", &ACCESS));
    let (rules, denials) = (list(node, "rules"), list(node, "deny_rules"));
    let limited =
        access.is_some_and(|methods| !methods.is_empty()) || !rules.is_empty() || !denials.is_empty();
    match protocol.as_str() {
        "" | "tcp" if !limited => {
            let any_protocol = protocol == "tcp" || input.text(node, "tls") == Some("skip");
            return Inspection::None(Rule { any_protocol, ..base.clone() }.into());
        }
        "" | "tcp" | "rest" | "websocket" => {}
        "graphql" | "mcp" if let Some(paths) = globs::within(selector, "**") => {
            if input.text(node, "enforcement") != Some("enforce") {
                note_enforced(input, node, base);
            }
            let rules = if protocol == "mcp" { calls::mcp } else { calls::graphql };
            return Inspection::Rules(rules(input, node, &Rule { paths, ..base.clone() }));
        }
        _ => {
            // Denied outright, so that a broader rule on the same host can't let these requests through.
            let folder = selector.split_once(['*', '?', '[']).map(|(fixed, _)| fixed.rsplit_once('/'));
            let pattern = folder.map_or(selector.into(), |cut| format!("{}/**", cut.unwrap_or_default().0));
            let paths = globs::within(&pattern, "**").unwrap_or_default();
            let message =
                format!("{}{selector} is denied: `protocol: {protocol}` can't be inspected here", base.host);
            input.note(Effect::Narrower, node.line, message);
            return Inspection::Rules(vec![Rule { paths, ..base.denial() }]);
        }
    }
    if limited && (protocol.is_empty() || input.text(node, "enforcement") != Some("enforce")) {
        note_enforced(input, node, base);
    }
    let websocket = protocol == "websocket";
    if websocket && (!rules.is_empty() || access == Some(ACCESS[1].1)) {
        let message = format!("once a WebSocket to {} is open, every message passes", base.host);
        input.note(Effect::Wider, node.line, message);
    }
    let endpoint = Endpoint { base, selector, websocket };
    let mut ours = Vec::new();
    match access {
        Some(_) if !rules.is_empty() => {
            input.reader.error::<()>(node, "this endpoint has both `access` and `rules`", "keep one");
        }
        Some(methods) => ours.extend(endpoint.allow(input, node.line, methods, "**")),
        None if rules.is_empty() => {
            input.leave_out::<()>(node.line, &base.host.to_string(), "it has neither `access` nor `rules`");
        }
        None => ours.extend(rules.iter().filter_map(|rule| endpoint.allow_rule(input, rule))),
    }
    ours.extend(denials.iter().map(|rule| endpoint.deny_rule(input, rule)));
    Inspection::Rules(ours)
}

struct Endpoint<'a> {
    base: &'a Rule,
    selector: &'a str,
    websocket: bool,
}

impl Endpoint<'_> {
    fn allow_rule(&self, input: &mut Input, rule: &Node) -> Option<Rule> {
        input.keys(rule, "a rule", &["allow"], &[]);
        let what = format!("a rule for {}", self.base.host);
        let matcher = field(rule, "allow").unwrap_or(rule);
        if let Some(key) = other_matcher(input, matcher) {
            return input.leave_out(rule.line, &what, &format!("requests can't be matched by `{key}` here"));
        }
        let (Some(method), Some(path)) = (input.text(matcher, "method"), input.text(matcher, "path")) else {
            return input.leave_out(rule.line, &what, "it needs both `method` and `path`");
        };
        match method {
            "*" => self.allow(input, rule.line, &[], path),
            _ if self.websocket && !method.eq_ignore_ascii_case("GET") => None,
            _ => self.allow(input, rule.line, &[method], path),
        }
    }

    fn allow(&self, input: &mut Input, line: u32, methods: &[&str], path: &str) -> Option<Rule> {
        let Some(paths) = globs::within(self.selector, path) else {
            let what = format!("the path {path:?} of {}{}", self.base.host, self.selector);
            return input.leave_out(line, &what, "no pattern here matches just the same");
        };
        let methods = if self.websocket { &["GET"] } else { methods };
        let methods = methods.iter().map(|method| method.to_ascii_uppercase()).collect();
        Some(Rule { methods, paths, line, ..self.base.clone() })
    }

    /// A condition that can't be kept is dropped, so the denial only ever grows.
    fn deny_rule(&self, input: &mut Input, rule: &Node) -> Rule {
        let method = input.text(rule, "method").unwrap_or("*").to_ascii_uppercase();
        let path = input.text(rule, "path").unwrap_or("**");
        let paths = globs::within("", path);
        let message = method == "WEBSOCKET_TEXT";
        let lost = other_matcher(input, rule)
            .or(paths.is_none().then_some("path"))
            .or(message.then_some("method"))
            .map(|key| format!("its `{key}`"))
            .or((!self.selector.is_empty()).then(|| "the endpoint's `path`".into()));
        if let Some(lost) = lost {
            let message = format!("a denial on {} holds regardless of {lost}", self.base.host);
            input.note(Effect::Narrower, rule.line, message);
        }
        let methods = if method == "*" || message { Vec::new() } else { vec![method] };
        Rule { methods, paths: paths.unwrap_or_default(), line: rule.line, ..self.base.denial() }
    }
}

fn note_enforced(input: &mut Input, node: &Node, base: &Rule) {
    let message = format!("the request rules of {} block nothing there, and are enforced here", base.host);
    input.note(Effect::Narrower, node.line, message);
}

/// A condition besides the method and the path, such as `query`.
fn other_matcher<'n>(input: &mut Input, matcher: &'n Node) -> Option<&'n str> {
    calls::lost_key(input, matcher, &["method", "path"])
}
