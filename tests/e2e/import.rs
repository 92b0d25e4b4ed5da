//! `policy import` and `policy schema`. None of this needs root.

use lab::Install;

use crate::{install, text};

const NVIDIA: &str = include_str!("fixtures/import-nvidia.yaml");
const SRT: &str = include_str!("fixtures/import-srt.json");

/// An installation whose valid policy is the import of `foreign`, and the notes on it.
fn imported(foreign: &str) -> (Install, String) {
    let install = install();
    let file = install.write("foreign", foreign);
    let output = install.openshell("policy import").arg(file).exits(0);
    install.write_home("policies/main.yaml", &output.stdout);
    install.openshell("policy validate").ok();
    (install, output.stderr)
}

#[track_caller]
fn assert_decides(install: &Install, allowed: &[&str], denied: &[&str]) {
    for (questions, status) in [(allowed, 0), (denied, 1)] {
        for question in questions {
            install.openshell(&format!("policy check {question}")).exits(status);
        }
    }
}

#[track_caller]
fn assert_noted(notes: &str, effect: &str, subjects: &[&str]) {
    for subject in subjects {
        let noted = notes.lines().any(|line| line.starts_with(effect) && line.contains(subject));
        assert!(noted, "no {effect} note on {subject}:\n{notes}");
    }
}

fn one_policy(endpoints: &str) -> String {
    format!("network_policies:\n  one:\n    binaries: [{{path: '/**'}}]\n    endpoints: [{endpoints}]\n")
}

#[test]
fn methods_paths_and_binaries_carry_over() {
    let (install, notes) = imported(NVIDIA);
    for (method, path, status) in [
        ("GET", "/repos/a", 0),
        ("GET", "/repos/a/b", 0),
        ("POST", "/repos/a/b/issues", 0),
        ("GET", "/repos", 1),
        ("POST", "/repos/issues", 1),
        ("DELETE", "/repos/a", 1),
        ("GET", "/repos/a/hooks/1", 1),
        ("GET", "/search", 1),
    ] {
        let request = format!("policy check api.forge.example.com --method {method} --path {path}");
        install.openshell(&format!("{request} --process /opt/tools/forge")).exits(status);
        install.openshell(&format!("{request} --process /opt/tools/other")).exits(1);
    }
    assert_noted(&notes, "narrower", &["`query`"]);
}

#[test]
fn nvidia_hosts_reach_no_further_than_they_did() {
    let (install, notes) = imported(NVIDIA);
    assert_decides(
        &install,
        &[
            "a.cdn.example.com",
            "a.b.mirror.example.com:8443",
            "cluster.example.com",
            "db.example.com:5432",
            "graph.example.com --method POST --path /v1",
            "graph.example.com --graphql query:me",
            "mcp.example.com --tool read_file",
        ],
        &[
            "cdn.example.com",
            "a.b.cdn.example.com",
            "mirror.example.com",
            "other.com",
            "localhost:8080",
            "cluster.example.com:6443",
            "portless.example.com",
            "unused.example.com",
            "graph.example.com --graphql mutation:delete",
            "mcp.example.com --tool read_secrets",
            "mcp.example.com --tool write_file",
        ],
    );
    assert_noted(&notes, "narrower", &["*.com", "localhost", "6443", "portless", "nobody"]);
    assert_noted(&notes, "WIDER", &["allowed_ips", "/srv/models", "every MCP method"]);
}

#[test]
fn a_denial_on_a_wildcard_still_beats_an_exact_host() {
    let (install, _) = imported(&one_policy(
        "{host: '**.example.com', port: 443, protocol: rest, access: read-only, deny_rules: [{method: '*', path: /admin}]},
        {host: a.example.com, port: 443, protocol: rest, access: full}",
    ));
    assert_decides(
        &install,
        &["a.example.com --method PUT --path /x"],
        &["a.example.com --path /admin", "b.example.com --method PUT --path /x"],
    );
}

#[test]
fn what_can_not_be_kept_is_named_as_wider() {
    let (install, notes) = imported(
        "preset: {name: chat}\nnetwork_middlewares: {redact: {order: 1}}\nnetwork_policies:\n  chat:\n    endpoints:
      - {host: ws.example.com, port: 443, protocol: websocket, access: read-only, rate_limit: 5}\n",
    );
    assert_decides(&install, &["ws.example.com --method GET"], &["ws.example.com --method POST", "--path ."]);
    assert_noted(&notes, "WIDER", &["network_middlewares", "`binaries`", "WebSocket", "rate_limit"]);

    let denying = one_policy(
        "{host: a.example.com, port: 443, protocol: rest, access: full, deny_rules: [{method: PUT}]}",
    );
    assert_noted(&imported(&denying.replace("/**", "/opt/{a,b}")).1, "WIDER", &["`deny_rules`"]);
}

#[test]
fn sandbox_runtime_domains_keep_their_ports_and_denials() {
    let (install, notes) = imported(SRT);
    assert_decides(
        &install,
        &["example.com", "example.com:8080", "a.b.example.org", "api.example.net:8443"],
        &[
            "www.example.com",
            "example.org",
            "api.example.net",
            "app.bad.example.org",
            "example.com:22",
            "localhost:5432",
        ],
    );
    assert_noted(&notes, "narrower", &["localhost", "allowUnixSockets"]);
}

#[test]
fn sandbox_runtime_paths_keep_their_denials() {
    let (install, notes) = imported(SRT);
    for folder in [
        install.home.join("notes/private"),
        install.work.join("vendor/patched"),
        install.work.join("../beside"),
    ] {
        install.make_folder(&folder);
    }
    for (path, mode) in [(".", "rw"), ("vendor/patched", "r"), ("~/notes", "r"), ("../beside", "r")] {
        assert_eq!(
            text(&install.openshell(&format!("policy check --json --path {path}")).json(), "mode"),
            mode
        );
    }
    assert_decides(&install, &[], &["--path ~/notes/private"]);
    assert_noted(&notes, "WIDER", &["**/*.pem", "vendor", ".bashrc"]);
}

#[test]
fn text_from_the_file_stays_text() {
    let name = r#""x\"\n    - host: smuggled.example.com\n#\e[2J""#;
    let (install, notes) = imported(&format!(
        "network_policies:\n  {name}:\n    endpoints: [{{host: a.example.com, port: 443}}, {{host: {name}, port: 443}}]\n"
    ));
    assert_decides(&install, &["a.example.com"], &["smuggled.example.com"]);
    assert!(notes.contains("smuggled") && !notes.contains('\x1b'), "{notes}");
}

#[test]
fn a_file_that_can_not_be_trusted_prints_no_policy() {
    let install = install();
    for (foreign, complaint) in [
        ("name: something else\n".into(), "is neither"),
        (r#"{"network": {"deniedDomains": ["https://a.example.com/"]}}"#.into(), "denial can't be kept"),
        (r#"{"network": {"deniedDomains": ["a.example.com"], "deniedDomains": []}}"#.into(), "duplicate key"),
        ("version: 2\nnetwork_policies: {}\n".into(), "only version 1"),
        (one_policy("{host: a.example.com, port: https}"), "foreign:4"),
    ] {
        let output = install.openshell("policy import").arg(install.write("foreign", foreign)).exits(2);
        assert_eq!(output.says(complaint).stdout, "");
    }
}

#[test]
fn json_holds_the_policy_and_the_notes() {
    let install = install();
    let file = install.write("foreign", SRT);
    let report = install.openshell("policy import --json").arg(&file).json();
    assert_eq!(text(&report, "format"), "sandbox-runtime");
    assert_eq!(text(&report, "policy").trim(), install.openshell("policy import").arg(&file).ok().trim());
    let note =
        report["notes"].as_array().unwrap().iter().find(|note| text(note, "message").contains("*.pem"));
    assert_eq!(note.map(|note| (text(note, "effect"), note["line"].as_u64())), Some(("wider", Some(9))));
}

#[test]
fn the_schema_is_printed_as_json() {
    let schema = install().openshell("policy schema").json();
    assert_eq!(schema["definitions"]["rule"]["required"][0], "host");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_import_that_validates_also_runs() {
    let lab = crate::lab(&[]);
    let project = lab.home.join("project");
    lab.write(project.join("[secret]"), "hidden");
    lab.write(lab.home.join("private"), "hidden");
    let denied = r#"[".env", "~", {"path": "./[secret]", "literal": true}]"#;
    let file =
        lab.write("srt.json", format!(r#"{{"filesystem": {{"allowWrite": ["."], "denyRead": {denied}}}}}"#));
    lab.write_home("policies/main.yaml", lab.openshell("policy import").arg(file).ok());
    assert_eq!(lab.sh("cat '[secret]' ../private; echo made > file").dir(&project).ok(), "");
    assert!(project.join("file").exists());
}

#[test]
fn addresses_with_no_host_are_said_to_open_no_name() {
    let (install, notes) = imported(&one_policy("{allowed_ips: [10.1.0.0/16], port: 5432}"));
    assert_decides(&install, &["10.1.2.3:5432"], &["db.example.com:5432"]);
    assert_noted(&notes, "narrower", &["add a rule for each name"]);
}

#[test]
fn claude_codes_settings_carry_over() {
    let (install, notes) = imported(
        r#"{"model": "opus", "sandbox": {"enabled": true, "network": {"allowedDomains": ["*.example.com"]}},
            "permissions": {"allow": ["Bash(ls)", "WebFetch(domain:docs.example.org)"],
                            "deny": ["Read(./.env)", "Read(/secrets/**)", "WebFetch(domain:bad.example.com)", "Bash(rm *)"]}}"#,
    );
    let allowed = ["a.example.com", "docs.example.org", "api.anthropic.com", "--path probe.py"];
    assert_decides(&install, &allowed, &["bad.example.com", "--path .env", "--path secrets/key"]);
    assert_noted(&notes, "WIDER", &["Bash(rm *)", "api.anthropic.com"]);
}
