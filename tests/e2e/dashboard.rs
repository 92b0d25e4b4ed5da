//! The dashboard in real Chromium, against a real sandbox. Each test sets a scene, and a script in
//! tests/browser plays it.

use lab::{Lab, PATIENCE};
use serde_json::Value;

use crate::{lab, text};

const WORKSPACE: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn browse(lab: &Lab, script: &str) {
    let script = format!("{WORKSPACE}/tests/browser/{script}.js");
    print!("{}", lab.command("node").arg(script).timeout(PATIENCE * 6).ok());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denial_is_seen_explained_allowed_and_retried() {
    let lab = lab(&[]);
    lab.network("default: deny\nallow:\n  # Keep this comment.\n  - host: good.example.com");
    browse(&lab, "allow");
    lab.allowed("new.example.com", 443);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_request_is_allowed_and_no_other() {
    let lab = lab(&[]);
    lab.network("allow:\n  - {host: api.example.com, ports: [80], paths: [/open]}");
    browse(&lab, "request");
    assert_eq!(lab.allowed("api.example.com", 80)["path"], "/@scope%2fname");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn held_connections_are_answered() {
    let lab = lab(&[]);
    lab.network("ask:\n  - host: \"*.example.com\"");
    browse(&lab, "ask");
    assert!(lab.internet.requests().iter().all(|request| request.host != "no.example.com"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn held_commands_are_answered() {
    let lab = lab(&[]);
    lab.policy("filesystem: {allow: [{path: \".\", mode: rw}]}\ncommands:\n  ask: [touch]");
    browse(&lab, "command");
    assert!(lab.work.join("yes").exists() && !lab.work.join("<b>no").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_from_inside_shows_its_reason_and_is_answered() {
    let lab = lab(&[]);
    lab.policy("filesystem: {project: rw}");
    browse(&lab, "reason");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_panels_show_the_policy_processes_connections_and_rules() {
    browse(&lab(&["good.example.com", "idle.example.com"]), "panels");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn connections_beyond_the_list_are_counted() {
    let lab = lab(&[]);
    lab.network("allow: [{host: good.example.com, ports: [7]}]");
    browse(&lab, "crowd");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_rule_has_its_own_hits() {
    let lab = lab(&[]);
    lab.network(
        "
        allow:
          - {host: good.example.com, process: [/usr/bin/curl], comment: by curl}
          - {host: good.example.com, ports: [80], comment: in plain}
          - {host: good.example.com, process: [\"/usr/bin/python*\"], comment: by python}
        deny: [{host: one.example.com, ports: [80], comment: on 80}, {host: one.example.com, comment: on 443}]",
    );
    browse(&lab, "hits");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_log_filters_pauses_and_pages() {
    let lab = lab(&["good.example.com"]);
    lab.write_home("config.yaml", "log: {events_per_second: 1000}\n");
    browse(&lab, "log");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_page_reconnects_with_no_gap_and_no_duplicate() {
    browse(&lab(&["good.example.com"]), "reconnect");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn hostile_names_stay_text() {
    browse(&lab(&[]), "names");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn every_view_is_accessible_in_both_themes_and_on_a_phone() {
    let lab = lab(&[]);
    lab.network("ask_timeout: 5m\nallow: [{host: good.example.com}]\nask: [{host: ask.example.com}]");
    browse(&lab, "accessibility");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn behind_caddy_the_page_only_views() {
    let lab = lab(&[]);
    let openclaw = lab.write("openclaw.json", "{gateway: {auth: {token: 'claw-token'}}, /* JSON5 */}");
    lab.write_home("config.yaml", format!("openclaw_config: {}\n", openclaw.display()));
    let caddy = lab.command("caddy run --config").arg(format!("{WORKSPACE}/packaging/Caddyfile"));
    // For this name Caddy makes its own certificate.
    let _caddy = caddy.env("OPENSHELL_SITE", "claw.localhost").spawn();
    lab.host.wait_for_port(443);
    browse(&lab, "caddy");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn events_health_and_metrics_answer_as_documented() {
    let lab = lab(&[]);
    lab.python("http('one.example.com'), http('two.example.com')").ok();
    let url = lab.openshell("dashboard --view").ok();
    let token = url.split_once("#view=").expect("a viewing token").1.trim();
    let get = |path: &str, token: &str| {
        let curl =
            lab.command(&format!("curl -sS -w %{{http_code}} http://127.0.0.1:18700/openShell/{path} -H"));
        let mut body = curl.arg(format!("Authorization: Bearer {token}")).ok();
        let status: u16 = body.split_off(body.len() - 3).parse().unwrap();
        (status, body)
    };
    let json = |path: &str, token: &str| serde_json::from_str::<Value>(&get(path, token).1).unwrap();

    for path in ["api/events", "api/stream", "api/status", "api/rules", "api/approvals", "metrics"] {
        assert_eq!(get(path, "wrong").0, 401, "{path}");
    }
    let events = json("api/events?last=1&decision=deny", token);
    assert_eq!((events.as_array().unwrap().len(), text(&events[0], "host")), (1, "two.example.com"));
    let (_, metrics) = get("metrics", token);
    assert!(
        metrics.contains("openshell_decisions_total{sandbox=\"lab\",decision=\"deny\"} 2\n"),
        "{metrics}"
    );

    assert_eq!(get("health", "").0, 200);
    lab.network("alow: []");
    lab::eventually("health is degraded", || get("health", "").0 == 503);
    let public = json("health", "");
    assert!(public["parts"]["policy"] == "degraded" && public.get("reasons").is_none(), "{public}");
    assert!(text(&json("health", token)["reasons"], "policy").contains("main.yaml:5"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_page_keeps_up_with_a_flood() {
    let lab = lab(&[]);
    lab.write_home("config.yaml", "log: {events_per_second: 1000000}\n");
    browse(&lab, "flood");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_rule_names_its_layer() {
    let lab = lab(&[]);
    lab.policy("sandbox: lab\nextends: standard\nnetwork: {allow: [mine.example.com]}");
    lab.openshell("policy allow ours.example.com --project").ok();
    browse(&lab, "layers");
}
