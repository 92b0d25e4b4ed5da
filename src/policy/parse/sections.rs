//! The sections other than `network`.

use std::num::NonZero;

use super::{keys, mistakes, rule};
use crate::{
    net::Target,
    policy::{Access, Action, Env, EnvRule, Expectation, FileRule, Files, Globs, Limits, Listed, Probe},
    yaml::{Node, Reader},
};

pub fn files(reader: &mut Reader, node: &Node) -> Files {
    let fields = reader.fields(node, "`filesystem`", keys::FILESYSTEM);
    let mut switch = |key: &str, off, on| {
        fields.get(key).and_then(|node| reader.choice(node, &format!("`{key}`"), &[(off, false), (on, true)]))
            == Some(true)
    };
    let (show_host, ephemeral_home) =
        (switch("default", "deny", "allow"), switch("home", "persistent", "ephemeral"));
    let lists = [("allow", false), ("deny", true)].into_iter();
    let nodes = lists.flat_map(|(key, deny)| fields.list(key).iter().map(move |node| (node, deny)));
    Files {
        show_host,
        ephemeral_home,
        rules: nodes.filter_map(|(node, deny)| file_rule(reader, node, deny)).collect(),
    }
}

fn file_rule(reader: &mut Reader, node: &Node, deny: bool) -> Option<FileRule> {
    let nothing = Node::default();
    let short = node.text().is_some();
    let known: &[&str] = if deny { &["path", "optional", "comment"] } else { keys::PATH };
    let fields = reader.fields(
        if short { &nothing } else { node },
        if deny { "a denied path" } else { "a granted path" },
        known,
    );
    let mode = fields.get("mode").and_then(|node| reader.choice(node, "`mode`", &Access::MODES));
    let optional = reader.flag(fields, "optional");
    let Some(path) = (if short { Some(node) } else { fields.get("path") }) else {
        return reader.error(node, "this rule has no `path`", "add `path: \"~/project\"`");
    };
    let path = reader.with(path, "`path`", "\"~/project\", \"/srv/data\" or \".\"", |text| {
        if text.is_empty() || text.contains('\0') {
            return Err("it is empty, or holds a NUL".into());
        } else if text.contains(['*', '?']) || (text.contains('{') && text.contains(',')) {
            return Err("paths take no wildcards; a folder covers all that is in it".into());
        } else if text.contains('$') || (text.starts_with('~') && text != "~" && !text.starts_with("~/")) {
            return Err("only a leading `~/` is expanded, not variables or other users' homes".into());
        }
        // A folder's name may well have a comma in it. Under `path`, with no other path after it, that is taken as meant.
        mistakes::one_path(&if short { text.into() } else { text.replace(", ", ",") })?;
        Ok::<_, String>(text.to_owned())
    })?;
    let access = if deny { Access::Deny } else { mode.unwrap_or(Access::Read) };
    Some(FileRule { path, access, optional, source: reader.source(node) })
}

pub fn env(reader: &mut Reader, node: Option<&Node>) -> Env {
    let rule = |action, text: &str, source| {
        if text.is_empty() || text.contains(['=', '$', ' ', ',']) {
            return Err(format!("{text:?} is not one variable's name; `run --env` sets values"));
        }
        let mut pattern = Globs::default();
        pattern.add(text, &[text], action == Action::Deny).map(|()| EnvRule { action, pattern, source })
    };
    let Some(node) = node else {
        let source = reader.source(&Node::default());
        return Env {
            rules: Env::IMPLIED.iter().flat_map(|name| rule(Action::Allow, name, source.clone())).collect(),
        };
    };
    let fields = reader.fields(node, "`env`", keys::ENV);
    let mut rules = Vec::new();
    for (key, action) in [("allow", Action::Allow), ("deny", Action::Deny)] {
        for node in fields.list(key) {
            let source = reader.source(node);
            rules.extend(
                reader.with(node, "variable", "PATH or \"*_TOKEN\"", |text| rule(action, text, source)),
            );
        }
    }
    Env { rules }
}

pub fn commands(reader: &mut Reader, node: &Node) -> Vec<Listed> {
    let fields = reader.fields(node, "`commands`", keys::COMMANDS);
    listed(reader, fields.list("allow"), "a command")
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
            Some(Expectation { action, probe: probe(reader, node)?, source: reader.source(node) })
        })
        .collect()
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
    })
}
