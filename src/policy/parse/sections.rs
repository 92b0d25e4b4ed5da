//! The sections other than `network` and `filesystem`.

use std::num::NonZero;

use super::{keys, rule};
use crate::{
    net::Target,
    policy::{
        Action, ByCall, CommandRule, Env, EnvRule, Expectation, Globs, Invocation, Layer, Limits, Listed,
        Policy, Probe, Rate, Tested, graphql_field, repository_name,
    },
    yaml::{Node, Reader, Source},
};

/// The rules of a policy with no `env` section.
pub fn implied_variables(reader: &Reader) -> Vec<EnvRule> {
    let source = reader.source(&Node::default());
    Env::IMPLIED.iter().flat_map(|name| env_rule(Action::Allow, name, Layer::User, source.clone())).collect()
}

pub fn env(reader: &mut Reader, node: &Node, layer: Layer) -> Vec<EnvRule> {
    let fields = reader.fields(node, "`env`", keys::ENV);
    let mut rules = Vec::new();
    for (key, action) in [("allow", Action::Allow), ("deny", Action::Deny)] {
        for node in fields.list(key) {
            let source = reader.source(node);
            rules.extend(
                reader.with(node, "variable", "PATH or \"*_TOKEN\"", |text| {
                    env_rule(action, text, layer, source)
                }),
            );
        }
    }
    rules
}

fn env_rule(action: Action, text: &str, layer: Layer, source: Source) -> Result<EnvRule, String> {
    if text.is_empty() || text.contains(['=', '$', ' ']) || (text.contains(',') && !text.contains('{')) {
        return Err(format!("{text:?} is not one variable's name; `run --env` sets values"));
    }
    let mut pattern = Globs::default();
    pattern.add(text, &[text], action == Action::Deny).map(|()| EnvRule { action, pattern, layer, source })
}

pub fn commands(reader: &mut Reader, node: &Node, layer: Layer, policy: &mut Policy) {
    let fields = reader.fields(node, "`commands`", keys::COMMANDS);
    // An empty section is an empty list of what may run.
    if fields.has("allow") || node.entries().next().is_none() {
        policy.commands.get_or_insert_default().extend(listed(reader, fields.list("allow"), "a command"));
    }
    let rules = &mut policy.command_rules;
    for (key, action) in [("deny", Action::Deny), ("ask", Action::Ask)] {
        for node in fields.list(key) {
            let pattern = reader.value(node, "command pattern", "\"git push *\"");
            rules.rules.extend(pattern.map(|pattern| CommandRule {
                action,
                pattern,
                layer,
                source: reader.source(node),
            }));
        }
    }
    let command = |node| reader.value::<Invocation>(node, "command", "\"git push origin main\"");
    rules.approved.extend(fields.list("approved").iter().filter_map(command).map(|command| command.words));
    rules.rates.extend(fields.get("rate").and_then(|node| reader.value::<Rate>(node, "`rate`", "600/m")));
}

pub fn listed(reader: &mut Reader, nodes: &[Node], what: &str) -> Vec<Listed> {
    let one = |text: &str| match text.contains(['*', '?', ',', '\0'])
        || (text.contains(' ') && !text.contains('/'))
    {
        true => Err("each item is one name, with no wildcards or arguments"),
        false => Ok(text.to_owned()),
    };
    let item = |node| {
        Some(Listed { name: reader.with(node, what, "[one, another]", one)?, source: reader.source(node) })
    };
    nodes.iter().filter_map(item).collect()
}

pub fn limits(reader: &mut Reader, node: &Node) -> Limits {
    let fields = reader.fields(node, "`limits`", keys::LIMITS);
    let cores = |text: &str| {
        text.parse().ok().filter(|cores| (0.01..=4096.0).contains(cores)).ok_or("it is a number of cores")
    };
    let processes =
        fields.get("processes").and_then(|node| reader.value::<NonZero<u32>>(node, "`processes`", "512"));
    Limits {
        memory: fields.get("memory").and_then(|node| reader.with(node, "`memory`", "512M or 2G", size)),
        processes: processes.map(NonZero::get),
        cpu: fields.get("cpu").and_then(|node| reader.with(node, "`cpu`", "2 or 0.5", cores)),
        tmp: fields.get("tmp").and_then(|node| reader.with(node, "`tmp`", "512M or 2G", size)),
    }
}

/// Units are powers of 1,024, however they are spelled.
fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'));
    let (number, power) = number.trim().parse::<f64>().ok().zip(power).ok_or("it is not a size")?;
    let bytes = number * 1024f64.powi(power as i32);
    (bytes >= 1048576.0).then_some(bytes as u64).ok_or("it is less than a megabyte")
}

pub fn tests(reader: &mut Reader, node: &Node) -> Vec<Expectation> {
    let fields = reader.fields(node, "`tests`", keys::TESTS);
    let nodes = Action::ALL
        .into_iter()
        .flat_map(|(key, action)| fields.list(key).iter().map(move |node| (node, action)));
    nodes
        .filter_map(|(node, action)| {
            Some(Expectation { action, subject: tested(reader, node)?, source: reader.source(node) })
        })
        .collect()
}

fn tested(reader: &mut Reader, node: &Node) -> Option<Tested> {
    let Some(command) = node.get("command") else { return probe(reader, node).map(Tested::Connection) };
    reader.fields(node, "a test of a command", &["command", "comment"]);
    reader.value(command, "command", "\"git push origin main\"").map(Tested::Command)
}

fn probe(reader: &mut Reader, node: &Node) -> Option<Probe> {
    let nothing = Node::default();
    let short = node.text().is_some();
    let fields = reader.fields(if short { &nothing } else { node }, "a test", keys::TEST);
    let port = fields.get("port").and_then(|node| reader.value::<NonZero<u16>>(node, "`port`", "443"));
    let host = fields.get("host").unwrap_or(node);
    Some(Probe {
        target: reader.with(host, "test", "\"example.com:443\"", |text| {
            Target::parse(text, port.map_or(443, NonZero::get))
        })?,
        process: fields
            .get("process")
            .and_then(|node| reader.with(node, "`process`", "/usr/bin/git", rule::program_path)),
        method: fields.get("method").and_then(|node| reader.with(node, "`method`", "GET", rule::method)),
        path: fields.get("path").and_then(|node| reader.text(node, "`path`")).map(String::from),
        call: ByCall {
            tools: fields.get("tool").and_then(|node| reader.text(node, "`tool`")).map(String::from),
            graphql: fields
                .get("graphql")
                .and_then(|node| reader.with(node, "`graphql`", "query", graphql_field)),
            repos: fields.get("repo").and_then(|node| reader.with(node, "`repo`", "me/app", repository_name)),
            refs: fields.get("ref").and_then(|node| reader.text(node, "`ref`")).map(String::from),
        },
        remotes: Vec::new(),
    })
}
