//! An NVIDIA endpoint with `protocol: graphql` or `mcp`, as rules with `graphql` or `tools`.

use super::{
    Effect,
    draft::Rule,
    input::{Input, field, list},
    precedence::overlap,
};
use crate::{
    policy::{Action, CallPatterns},
    yaml::Node,
};

const ACCESS: [(&str, &[&str]); 3] = [
    ("read-only", &["query"]),
    ("read-write", &["query", "mutation"]),
    ("full", &["query", "mutation", "subscription"]),
];

/// `base` has the endpoint's paths. A condition that can't be kept drops an allow, and widens a denial.
pub fn graphql(input: &mut Input, node: &Node, base: &Rule) -> Vec<Rule> {
    let with = |base: Rule, line, graphql| Rule {
        calls: CallPatterns { graphql, ..CallPatterns::default() },
        line,
        ..base
    };
    let access = field(node, "access").and_then(|access| input.reader.choice(access, "`access`", &ACCESS));
    let mut rules = Vec::from_iter(
        access.map(|kinds| with(base.clone(), node.line, kinds.iter().map(ToString::to_string).collect())),
    );
    for rule in list(node, "rules") {
        let matcher = field(rule, "allow").unwrap_or(rule);
        let fields = operations(input, matcher);
        match lost_key(input, matcher, &["operation_type", "fields"]) {
            Some(key) => {
                _ = input.leave_out::<()>(
                    rule.line,
                    &format!("a rule for {}", base.host),
                    &format!("operations can't be matched by `{key}` here"),
                )
            }
            None => rules.push(with(base.clone(), rule.line, fields)),
        }
    }
    // Denied outright, so that a broader rule on the same host can't let them through.
    let is_allowed =
        |kind: &str| rules.iter().flat_map(|rule| &rule.calls.graphql).any(|field| field.starts_with(kind));
    let others: Vec<_> =
        ACCESS[2].1.iter().filter(|kind| !is_allowed(kind)).map(ToString::to_string).collect();
    rules.extend((!others.is_empty()).then(|| with(base.denial(), node.line, others)));
    for rule in list(node, "deny_rules") {
        if let Some(key) = lost_key(input, rule, &["operation_type", "fields"]) {
            input.note(
                Effect::Narrower,
                rule.line,
                format!("a denial on {} holds regardless of its `{key}`", base.host),
            );
        }
        rules.push(with(base.denial(), rule.line, operations(input, rule)));
    }
    rules
}

/// The same for MCP, whose other methods can't be told apart here.
pub fn mcp(input: &mut Input, node: &Node, base: &Rule) -> Vec<Rule> {
    let with = |base: Rule, line, tools| Rule {
        calls: CallPatterns { tools, ..CallPatterns::default() },
        line,
        ..base
    };
    let allows_all = field(node, "mcp")
        .and_then(|options| input.text(options, "allow_all_known_mcp_methods"))
        == Some("true");
    let mut rules = Vec::new();
    if allows_all && list(node, "rules").is_empty() {
        rules.push(with(base.clone(), node.line, vec!["*".into()]));
    }
    for rule in list(node, "rules") {
        let matcher = field(rule, "allow").unwrap_or(rule);
        match (tools(input, matcher), lost_key(input, matcher, &["method", "tool"])) {
            (Some(_), Some(key)) => {
                _ = input.leave_out::<()>(
                    rule.line,
                    &format!("a rule for {}", base.host),
                    &format!("calls can't be matched by `{key}` here"),
                )
            }
            (tools, _) => rules.extend(tools.map(|tools| with(base.clone(), rule.line, tools))),
        }
    }
    if rules.is_empty() {
        input.leave_out::<()>(node.line, &base.host.to_string(), "it allows no tool");
    } else if !allows_all {
        input.note(
            Effect::Wider,
            node.line,
            format!("every MCP method of {} passes, and only tools are checked", base.host),
        );
    }
    for rule in list(node, "deny_rules") {
        match tools(input, rule) {
            Some(tools) => rules.push(with(base.denial(), rule.line, tools)),
            None => input.note(
                Effect::Wider,
                rule.line,
                format!("a denial on {} is left out: it is not of a tool", base.host),
            ),
        }
        if let Some(key) = lost_key(input, rule, &["method", "tool"]) {
            input.note(
                Effect::Narrower,
                rule.line,
                format!("a denial on {} holds regardless of its `{key}`", base.host),
            );
        }
    }
    rules
}

/// There, the endpoint with the most specific path governs a request. Here, allows add up.
pub fn note_wider_rules(input: &mut Input, rules: &[Rule]) {
    let allows = || rules.iter().filter(|rule| rule.action == Action::Allow);
    let takes_posts =
        |rule: &Rule| rule.methods.is_empty() || rule.methods.iter().any(|method| method == "POST");
    let names_some = |rule: &&Rule| {
        !rule.calls.tools.is_empty() || rule.calls.graphql.iter().any(|field| field.contains(':'))
    };
    for narrow in allows().filter(names_some) {
        if let Some(wide) =
            allows().find(|wide| wide.calls.is_empty() && takes_posts(wide) && overlap(wide, narrow))
        {
            let message = format!(
                "any tool or field of {} passes where the endpoint on line {} matches",
                narrow.host, wide.line
            );
            input.note(Effect::Wider, narrow.line, message);
        }
    }
}

fn operations(input: &mut Input, matcher: &Node) -> Vec<String> {
    let kinds = match input.text(matcher, "operation_type") {
        None | Some("*" | "") => ACCESS[2].1.to_vec(),
        Some(kind) => vec![kind],
    };
    let fields: Vec<_> =
        input.texts(matcher, "fields").into_iter().map(|(name, _)| format!(":{name}")).collect();
    let fields = if fields.is_empty() { vec![String::new()] } else { fields };
    kinds.iter().flat_map(|kind| fields.iter().map(move |name| format!("{kind}{name}"))).collect()
}

/// `None` if it matches no call of a tool.
fn tools(input: &mut Input, matcher: &Node) -> Option<Vec<String>> {
    let names = match field(matcher, "tool") {
        Some(tool) if tool.text().is_some() => input.texts(matcher, "tool"),
        Some(tool) => input.texts(tool, "any"),
        None => vec![("*", matcher.line)],
    };
    let calls_tools =
        ["", "*", "tools/*", "tools/call"].contains(&input.text(matcher, "method").unwrap_or_default());
    (calls_tools && !names.is_empty()).then(|| names.into_iter().map(|(name, _)| name.into()).collect())
}

pub fn lost_key<'n>(input: &mut Input, matcher: &'n Node, kept: &[&str]) -> Option<&'n str> {
    input.entries(matcher, "a rule").into_iter().map(|(key, _)| key).find(|key| !kept.contains(key))
}
