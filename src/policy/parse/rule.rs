//! One network rule.

use std::path::{Path, PathBuf};

use super::{keys, mistakes};
use crate::{
    net::{PortSet, Target},
    os::paths::{RealPath, shebang},
    policy::{
        Action, Breadth, CallFilter, Globs, HostPattern, Reach, Rule,
        call_filter::{graphql_field, ref_pattern, repository_name},
    },
    yaml::{Fields, Node, Reader},
};

/// A mapping, or the short form `HOST[:PORT]`.
pub fn parse(reader: &mut Reader, node: &Node, action: Action) -> Option<Rule> {
    if node.is_null() {
        return None;
    }
    let nothing = Node::default();
    let short = node.text().is_some();
    let fields = reader.fields(if short { &nothing } else { node }, "a rule", keys::RULE);
    let host = match if short { Some(node) } else { fields.get("host") } {
        Some(node) => host(reader, node, action),
        None => reader.error(node, "this rule has no `host`", "add `host: \"example.com\"`"),
    };
    let ports = ports(reader, node, fields);
    let protocols = [("tcp", true), ("auto", false)];
    let any_protocol = fields.get("protocol").and_then(|node| reader.choice(node, "`protocol`", &protocols));
    let methods =
        nonempty(reader, node, fields, "methods").iter().filter_map(|node| listed_method(reader, node));
    let methods: Vec<_> = methods.collect();
    let process = globs(reader, node, fields, "process", "/usr/bin/git", add_program);
    let paths =
        globs(reader, node, fields, "paths", "/repos/me/**", |globs, text| add_path(globs, text, action));
    let calls = calls(reader, node, fields, action);
    let [credentials, writes] = [("credentials", "own"), ("writes", "project")].map(|(key, own)| {
        reader.choice(fields.get(key)?, &format!("`{key}`"), &[(own, Reach::Own), ("any", Reach::Any)])
    });
    let (inspect, private) = (reader.flag(fields, "inspect"), reader.flag(fields, "private"));
    let comment = fields.get("comment").and_then(|node| reader.text(node, "`comment`")).map(String::from);

    let (host, host_port) = host?;
    if host_port.is_some() && ports.is_some() {
        return reader.error(node, "this rule has a port in `host` and in `ports`", "keep only `ports`");
    }
    let ports = host_port.map(PortSet::single).or(ports).unwrap_or(action.default_ports());
    let rule = Rule::new(action, host, ports, reader.source(node));
    let rule = Rule {
        process,
        methods,
        paths,
        calls,
        credentials,
        writes,
        inspect,
        private,
        any_protocol: any_protocol.unwrap_or(false),
        approved: reader.flag(fields, "approved"),
        comment,
        ..rule
    };
    if action == Action::Deny && (private || inspect || rule.any_protocol) {
        return reader.error(
            node,
            "`private`, `inspect` and `protocol` mean nothing on a deny rule",
            "remove them",
        );
    } else if action == Action::Deny && credentials.or(writes).is_some() {
        return reader.error(node, "`credentials` and `writes` mean nothing on a deny rule", "remove them");
    } else if rule.approved && action != Action::Allow {
        return reader.error(node, "`approved` means something only on an allow rule", "remove it");
    } else if rule.any_protocol
        && (rule.reads_requests() || [credentials, writes].contains(&Some(Reach::Own)))
    {
        return reader.error(
            node,
            "only HTTP can be inspected, but this rule has `protocol: tcp`",
            "remove one of the two",
        );
    }
    Some(rule)
}

/// A program's path as the kernel reports it: `~` expanded, and symlinks resolved up to any wildcard.
pub fn program_path(text: &str) -> Result<String, String> {
    mistakes::one_path(text)?;
    let path = full_path(text)?;
    if let Some(interpreter) = shebang(&path).pop() {
        return Err(format!(
            "{text} is a script, and the kernel knows only its interpreter; name {0} by its full path, \
             which covers all that {0} runs",
            interpreter.display()
        ));
    }
    let fixed =
        path.ancestors().find(|part| !part.to_string_lossy().contains(['*', '?', '[', '{'])).unwrap_or(&path);
    let resolved = if fixed.is_absolute() { RealPath::follow(fixed).end } else { fixed.into() };
    Ok(crate::os::paths::rebase(&path, fixed, &resolved).unwrap_or(path.clone()).display().to_string())
}

fn full_path(text: &str) -> Result<PathBuf, String> {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ if text.starts_with('/') || text.starts_with("**/") => Ok(text.into()),
        _ => Err(format!("{text:?} is not a full path; `command -v` prints one")),
    }
}

fn host(reader: &mut Reader, node: &Node, action: Action) -> Option<(HostPattern, Option<u16>)> {
    let text = reader.text(node, "`host`")?.trim();
    if let Some((scheme, rest)) = text.split_once("://") {
        let host = rest
            .split(['/', '?'])
            .next()
            .and_then(|authority| authority.rsplit('@').next())
            .unwrap_or_default();
        let ports = if scheme == "http" && !host.contains(':') { " and `ports: [80]`" } else { "" };
        return reader.error(
            node,
            "`host` is a URL, and must be the host alone",
            format!("write `host: \"{host}\"`{ports}"),
        );
    } else if text.starts_with('.') {
        return reader.error(
            node,
            "`host` starts with a dot",
            format!("for its subdomains, write \"*{text}\""),
        );
    }
    let example = "\"api.example.com\", \"*.example.com\" or \"192.0.2.0/24\"";
    let (host, port) = reader.with(node, "`host`", example, |text| {
        Target::split(text).and_then(|(host, port)| Ok((host.parse::<HostPattern>()?, port)))
    })?;
    match host.breadth() {
        _ if action != Action::Allow => {}
        Breadth::OneOwner => {}
        Breadth::SharedHosting => {
            reader.warn(
                node,
                format!("anyone can get a name under {host}"),
                "list the exact hosts that you need",
            );
        }
        Breadth::PublicSuffix => {
            let message = format!("{host} covers a whole public suffix, where anyone can register a name");
            return reader.error(node, message, "name the domain; to allow every host, set `default: allow`");
        }
    }
    Some((host, port))
}

fn ports(reader: &mut Reader, rule: &Node, fields: Fields) -> Option<PortSet> {
    let nodes = [nonempty(reader, rule, fields, "ports"), nonempty(reader, rule, fields, "port")];
    let parse = |text: &str| text.split(',').map(PortSet::parse_range).collect::<Result<Vec<_>, _>>();
    let ranges = nodes
        .into_iter()
        .flatten()
        .filter_map(|node| reader.with(node, "port", "443 or \"8000-8100\"", parse));
    Some(ranges.flatten().collect::<PortSet>()).filter(|ports| !ports.ranges().is_empty())
}

/// An empty filter could mean "none" or "any", so it is refused.
fn nonempty<'n, 'a>(reader: &mut Reader, rule: &Node, fields: Fields<'n, 'a>, key: &str) -> &'n [Node<'a>] {
    if fields.has(key) && fields.list(key).is_empty() {
        reader.error::<()>(
            rule,
            format!("`{key}` is empty"),
            format!("list at least one, or remove `{key}`"),
        );
    }
    fields.list(key)
}

fn globs(
    reader: &mut Reader,
    rule: &Node,
    fields: Fields,
    key: &str,
    example: &str,
    add: impl Fn(&mut Globs, &str) -> Result<(), String>,
) -> Option<Box<Globs>> {
    let mut globs = None;
    for node in nonempty(reader, rule, fields, key) {
        reader.with(node, &format!("`{key}`"), example, |text| {
            add(globs.get_or_insert_with(Box::<Globs>::default), text)
        });
    }
    globs
}

/// An ask or a deny ignores case, as some servers do.
fn calls(reader: &mut Reader, rule: &Node, fields: Fields, action: Action) -> Option<Box<CallFilter>> {
    let mut list = |key, example, spell: fn(&str) -> Result<String, String>| {
        let add = |globs: &mut Globs, text: &str| {
            mistakes::one_name(text)?;
            globs.add_name(text, &spell(text.trim())?, action != Action::Allow)
        };
        globs(reader, rule, fields, key, example, add).map(|globs| *globs).unwrap_or_default()
    };
    let calls = CallFilter {
        tools: list("tools", "\"search_*\"", |text| Ok(text.into())),
        graphql: list("graphql", "query or \"mutation:createIssue\"", graphql_field),
        repos: list("repos", "\"me/app\" or \"me/*\"", repository_name),
        refs: list("refs", "main or \"refs/tags/*\"", ref_pattern),
    };
    let is_set = calls.map(|globs| !globs.written.is_empty());
    if [is_set.tools, is_set.graphql, is_set.refs].iter().filter(|set| **set).count() > 1
        || (is_set.tools && is_set.repos)
    {
        let message =
            "no request can match this rule: `tools`, `graphql` and `refs` are for different protocols";
        return reader.error(rule, message, "write a rule for each");
    }
    (is_set != Default::default()).then(|| calls.into())
}

/// The path as written matches too, since a container has symlinks of its own.
fn add_program(globs: &mut Globs, text: &str) -> Result<(), String> {
    let literal = !text.contains(['*', '?', '[', '{']);
    let paths = [program_path(text)?, full_path(text)?.display().to_string()];
    let paths = paths.map(|path| if literal { globset::escape(&path) } else { path });
    let mut spellings = vec![&*paths[0], &paths[1]];
    spellings.dedup();
    globs.add(text, &spellings, false)
}

/// `/a/**` covers `/a` itself. A deny ignores case, as some servers do.
fn add_path(globs: &mut Globs, text: &str, action: Action) -> Result<(), String> {
    if !Path::new(text).is_absolute() || text.contains(['?', '#']) {
        return Err(format!("{text:?} must start with `/`, and have no query"));
    }
    mistakes::one_path(text).and(mistakes::no_parameter(text))?;
    // What an escape stands for is a character of the path, and never a wildcard.
    let pieces = text.split_inclusive(['*', '[', ']', '{', '}', ',', '\\']).map(|piece| {
        let (plain, mark) =
            piece.split_at(piece.trim_end_matches(['*', '[', ']', '{', '}', ',', '\\']).len());
        globset::escape(&percent_encoding::percent_decode_str(plain).decode_utf8_lossy()) + mark
    });
    let decoded: String = pieces.collect();
    let mut spellings = vec![text, &decoded];
    spellings.extend(decoded.strip_suffix("/**").filter(|folder| !folder.is_empty()));
    spellings.dedup();
    globs.add(text, &spellings, action != Action::Allow)
}

fn listed_method(reader: &mut Reader, node: &Node) -> Option<String> {
    let name = reader.with(node, "method", "GET", method)?;
    match mistakes::method(&name) {
        mistakes::Method::Known => {}
        mistakes::Method::Unusual => {
            reader.warn(node, format!("{name} is not a usual HTTP method"), "check it")
        }
        mistakes::Method::Mistaken(fix) => {
            return reader.error(node, format!("{name} is not an HTTP method"), fix);
        }
    }
    Some(name)
}

pub fn method(text: &str) -> Result<String, String> {
    let valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    valid
        .then(|| text.to_ascii_uppercase())
        .ok_or(format!("{text:?} is not one HTTP method; leave `methods` out for all"))
}
