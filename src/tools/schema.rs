//! A JSON Schema of policies and includes, for editors.
//!
//! It describes the usual spellings. `policy validate` has the last word, and forgives more.

use serde_json::{Map, Value, json};

use crate::policy::{PRESETS, Setup};

/// Draft 7, which editors support best. A file is a policy, an include, or a bare list of allow rules.
pub fn schema() -> Value {
    let mut definitions = Map::new();
    for part in [documents(), rules(), sections()] {
        definitions.extend(part.as_object().cloned().unwrap_or_default());
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "OpenShell policy or include",
        "anyOf": [named("policy"), named("include"), { "type": "array", "items": or_short("rule") }],
        "definitions": definitions,
    })
}

fn documents() -> Value {
    let version = json!({ "description": "The version of the format.", "enum": ["1", 1] });
    let include = list("Files of more rules, relative to the policies folder.", json!({ "type": "string" }));
    let allow = list("Hosts that may be reached. The most specific matching host wins.", or_short("rule"));
    let deny = list("Hosts that are refused. On equal hosts, deny beats ask and allow.", or_short("rule"));
    let ask = list("Hosts whose connections wait for a person's answer.", or_short("rule"));
    json!({
        "policy": mapping("One sandbox.", json!({
            "version": version,
            "sandbox": {
                "description": "The name that `run --sandbox` takes.",
                "type": "string",
                "pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$",
            },
            "extends": choice("A preset, whose rules lie beneath this file's.", &PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>()),
            "ssh": texts("Servers that a run may sign in to with your ssh-agent, as HOST or HOST:PORT."),
            "network": named("network"),
            "filesystem": named("filesystem"),
            "env": named("env"),
            "commands": named("commands"),
            "limits": named("limits"),
            "providers": list("Providers whose keys the gateway adds to requests. Their hosts are allowed.", or_short("provider")),
            "tests": named("tests"),
        })),
        "network": mapping("The hosts that a run can reach.", json!({
            "default": choice("What happens when no rule matches.", &["deny", "ask", "allow"]),
            "mode": choice("`audit` logs and passes what only the default would deny.", &["enforce", "audit"]),
            "ask_timeout": {
                "description": "How long a question waits before it is a denial: 60s if left out.",
                "type": ["string", "integer"],
            },
            "include": include, "allow": allow, "deny": deny, "ask": ask,
        })),
        "include": mapping("Network rules that a policy lists under `network.include`.", json!({
            "version": version, "include": include, "allow": allow, "deny": deny, "ask": ask,
        })),
    })
}

fn rules() -> Value {
    let port = json!({
        "type": ["integer", "string"], "minimum": 1, "maximum": 65535, "pattern": "^[0-9][0-9, -]*$",
    });
    let path = text("Absolute, under `~/`, or relative. Only a denied path may be a glob.");
    let comment = text("A note for people.");
    json!({
        "rule": requiring("host", mapping("A network rule.", json!({
            "host": text("A name, an address, a CIDR block or a pattern. `*.example.com` matches at any depth."),
            "ports": list("Ports and ranges (\"8000-8100\"). Left out: 443, or on deny every port.", port.clone()),
            "port": list("Another spelling of `ports`.", port),
            "comment": comment,
            "process": texts("Full paths or globs. The rule is for these programs and what they start."),
            "private": flag("Lets the name lead to an internal address."),
            "protocol": choice("`tcp` passes any bytes, with no look for TLS or HTTP, even on ports 80 and 443.", &["auto", "tcp"]),
            "approved": flag("Lets this allow rule beat an ask rule on the same host."),
            "inspect": flag("Terminates TLS, so that each request is seen."),
            "methods": texts("The rule is for these HTTP methods. TLS is terminated to see them."),
            "paths": texts("The rule is for these request paths. `*` stays in a segment; `**` crosses them."),
            "tools": texts("The rule is for calls of these MCP tools, as globs."),
            "graphql": texts("The rule is for these GraphQL operations: `query`, `mutation` or `mutation:FIELD`."),
            "repos": texts("The rule is for these repositories, such as `me/app` or `me/*`."),
            "refs": texts("The rule is for pushes to these branches or refs."),
            "credentials": choice("`own` has the host take only your credentials. `any` lifts that.", &["own", "any"]),
            "writes": choice("`project` asks about writes beyond the project's remotes. `any` lifts that.", &["project", "any"]),
        }))),
        "provider": requiring("name", mapping("A provider.", json!({
            "name": text("As `provider list` shows it."),
            "optional": flag("It is left out until it has a key."),
            "enabled": flag("`false` withholds one that a preset would give."),
        }))),
        "grant": requiring("path", mapping("A file or folder that a run can use.", json!({
            "path": path,
            "mode": choice("Read (`r` or `ro`), read and write, write only, or read with private changes.", &["r", "ro", "rw", "w", "overlay"]),
            "optional": flag("Says nothing when the path is missing."),
            "comment": comment,
        }))),
        "denial": requiring("path", mapping("A file or folder that is hidden.", json!({
            "path": path, "comment": comment,
            "optional": flag("Stops no run when the path is missing."),
            "git_ignored": flag("Hides only files that git ignores, and that were there before the run."),
        }))),
        "test": mapping("A connection, a request or a command to decide.", json!({
            "command": text("A command line, in place of a host."),
            "host": text("A name or an address, with `:PORT` if you like."),
            "port": { "description": "443 if left out.", "type": "integer", "minimum": 1, "maximum": 65535 },
            "process": text("The full path of the program that connects."),
            "method": text("The request's HTTP method."),
            "path": text("The request's path."),
            "tool": text("The MCP tool that it calls."),
            "graphql": text("The GraphQL field that it runs, such as `mutation:createIssue`."),
            "repo": text("The repository that it is for."),
            "ref": text("The branch or ref that it pushes. `:NAME` deletes it."),
            "comment": comment,
        })),
    })
}

fn sections() -> Value {
    let size = |description: &str| json!({ "description": description, "type": ["string", "integer"] });
    json!({
        "filesystem": mapping("The files that a run can see. The longest matching path wins.", json!({
            "default": choice("`allow` shows the host's files, read-only.", &["deny", "allow"]),
            "project": choice("Grants the git repository that holds the current folder, or else that folder.", &["rw", "r", "none"]),
            "home": choice("A private home for each project, one for the sandbox, or one for each run.", &["project", "persistent", "ephemeral"]),
            "setup": list("The parts of your own set-up that come along, without their secrets.", choice("A part.", &Setup::ALL.map(|(name, _)| name))),
            "allow": list("Granted paths. A path alone is read-only.", or_short("grant")),
            "deny": list("Paths to hide, even inside a granted folder.", or_short("denial")),
        })),
        "env": mapping("The variables that pass. With no such section: HOME, PATH and LANG.", json!({
            "allow": texts("Names or globs that pass."),
            "deny": texts("Names or globs that pass only if `allow` gives the exact name."),
        })),
        "commands": mapping("What a run may execute.", json!({
            "allow": texts("The only programs that may run, besides the command that you start and its interpreters."),
            "deny": texts("Patterns, such as \"git push *\", of commands that fail."),
            "ask": texts("Patterns of commands that wait for a person's answer."),
            "approved": texts("Commands, word for word, that `ask` does not hold."),
            "rate": text("How many programs a run may start, such as 600/m."),
        })),
        "limits": mapping("What a run may use.", json!({
            "memory": size("Memory, such as 512M or 2G."),
            "processes": { "description": "Processes at one time.", "type": "integer", "minimum": 1 },
            "cpu": { "description": "Cores, such as 2 or 0.5.", "type": "number", "minimum": 0.01, "maximum": 4096 },
            "tmp": size("The size of each folder that is kept in memory, such as 512M."),
        })),
        "tests": mapping("Decisions that must hold. A failing one stops a reload.", json!({
            "allow": list("These must be allowed.", or_short("test")),
            "deny": list("These must be denied.", or_short("test")),
            "ask": list("These must be asked about.", or_short("test")),
        })),
    })
}

fn named(definition: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{definition}") })
}

/// The mapping, or just its host or path.
fn or_short(definition: &str) -> Value {
    json!({ "anyOf": [named(definition), { "type": "string" }] })
}

/// Null is what is left when every line of a section is commented out.
fn mapping(description: &str, properties: Value) -> Value {
    json!({
        "description": description,
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": false,
    })
}

fn requiring(key: &str, mut mapping: Value) -> Value {
    mapping["required"] = json!([key]);
    mapping
}

/// One item may stand for a list of one.
fn list(description: &str, item: Value) -> Value {
    json!({ "description": description, "anyOf": [{ "type": ["array", "null"], "items": item }, item] })
}

fn texts(description: &str) -> Value {
    list(description, json!({ "type": "string" }))
}

fn text(description: &str) -> Value {
    json!({ "description": description, "type": "string" })
}

fn flag(description: &str) -> Value {
    json!({ "description": description, "type": "boolean" })
}

fn choice(description: &str, values: &[&str]) -> Value {
    json!({ "description": description, "enum": values })
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    use super::*;
    use crate::{
        policy::keys,
        yaml::{self, Node, Reader},
    };

    #[test]
    fn it_describes_exactly_the_keys_that_the_parser_takes() {
        let schema = schema();
        let mappings = [
            ("policy", keys::POLICY),
            ("network", keys::NETWORK),
            ("include", keys::INCLUDE),
            ("rule", keys::RULE),
            ("provider", keys::PROVIDER),
            ("filesystem", keys::FILESYSTEM),
            ("grant", keys::PATH),
            ("denial", keys::DENIED_PATH),
            ("env", keys::ENV),
            ("commands", keys::COMMANDS),
            ("limits", keys::LIMITS),
            ("tests", keys::TESTS),
            ("test", keys::TEST),
        ];
        assert_eq!(schema["definitions"].as_object().unwrap().len(), mappings.len());
        for (name, keys) in mappings {
            let properties = schema["definitions"][name]["properties"].as_object().unwrap();
            let described: BTreeSet<_> = properties.keys().map(String::as_str).collect();
            assert_eq!(described, keys.iter().copied().collect(), "{name}");
            for (key, property) in properties {
                assert!(resolve(&schema, property)["description"].is_string(), "{name}.{key}");
            }
        }
    }

    #[test]
    fn the_presets_and_services_fit_and_mistakes_do_not() {
        let schema = schema();
        let takes = |text: &str| fits(&schema, &schema, &Reader::new("f").parse(text).unwrap());
        for folder in ["presets", "services"] {
            for file in fs::read_dir(format!("{}/policies/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
                let path = file.unwrap().path();
                assert!(takes(&fs::read_to_string(&path).unwrap()), "{}", path.display());
            }
        }
        for mistake in ["netwrok: {}", "network: {default: maybe}", "allow: [{ports: [443]}]", "env: [HOME]"]
        {
            assert!(!takes(mistake), "{mistake}");
        }
    }

    fn resolve<'s>(root: &'s Value, schema: &'s Value) -> &'s Value {
        schema["$ref"].as_str().map_or(schema, |to| root.pointer(&to[1..]).expect("a definition"))
    }

    /// Checks shapes, keys and choices. Our YAML tree does not tell numbers from text.
    fn fits(root: &Value, schema: &Value, node: &Node) -> bool {
        let schema = resolve(root, schema);
        let each = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        if schema["anyOf"].is_array() {
            return each("anyOf").any(|option| fits(root, option, node));
        }
        let is = |kind: &str| each("type").any(|listed| listed == kind) || schema["type"] == kind;
        match &node.value {
            yaml::Value::Null => is("null"),
            yaml::Value::Text(text) => {
                each("enum").any(|value| value == &**text)
                    || ["string", "integer", "number", "boolean"].into_iter().any(is)
            }
            yaml::Value::List(items) => {
                is("array") && items.iter().all(|item| fits(root, &schema["items"], item))
            }
            yaml::Value::Map(_) => {
                is("object")
                    && each("required").all(|key| node.get(key.as_str().unwrap()).is_some())
                    && node
                        .entries()
                        .all(|(key, value)| fits(root, &schema["properties"][key.text().unwrap()], value))
            }
        }
    }
}
