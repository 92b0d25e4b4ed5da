//! The main job, with the policy and the log lines of the users' guide.

use lab::{Lab, eventually};
use serde_json::Value;

use crate::{lab, text, user_lab};

const GMAIL: &str = include_str!("fixtures/guide-gmail.yaml");
const ALLOWED: &str = "[ALLOW] api.anthropic.com:443 — sandbox: nemoclaw — trigger: curl";
const DENIED: &str =
    "[DENY] example.com:443 — sandbox: nemoclaw — trigger: curl — rule: network.default=deny";

fn follow_the_guide(lab: Lab) -> Lab {
    lab.policy(include_str!("fixtures/guide-main.yaml"));
    lab.write_home("policies/includes/gmail.yaml", GMAIL);
    for folder in [".openclaw/workspace", ".openclaw/logs", ".ssh"] {
        lab.make_folder(&lab.home.join(folder));
    }
    lab
}

fn main_job(lab: Lab) {
    let lab = follow_the_guide(lab);
    lab.openshell("policy validate").ok();
    assert_eq!(lab.run("curl -sS https://api.anthropic.com/").ok(), "hello from api.anthropic.com");
    let mut log = lab.openshell("logs policy --follow").spawn();
    log.expect(ALLOWED);

    lab.run("curl -sS https://example.com/").fails().says("access denied");
    log.expect(DENIED);
    lab.internet.assert_never_saw("example.com");

    let gateway = lab.gateway_pid();
    lab.write_home("policies/includes/gmail.yaml", format!("{GMAIL}  - host: \"example.com\"\n"));
    assert_eq!(lab.run("curl -sS https://example.com/").ok(), "hello from example.com");
    log.expect("[ALLOW] example.com:443");
    assert_eq!(lab.gateway_pid(), gateway, "the gateway restarted");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn root_reaches_only_what_the_policy_lists() {
    main_job(lab(&[]));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_ordinary_user_reaches_only_what_the_policy_lists() {
    main_job(user_lab(&[]));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn log_lines_are_exactly_the_guides() {
    let lab = follow_the_guide(lab(&[]));
    lab.run("curl -sS https://api.anthropic.com/").ok();
    lab.run("curl -sS https://example.com/").fails();
    let log = lab.openshell("logs policy --last 50").ok();
    let decisions = log.lines().filter(|line| line.contains("[ALLOW]") || line.contains("[DENY]"));
    assert_eq!(decisions.collect::<Vec<_>>(), [ALLOWED, DENIED]);
    assert_eq!(lab.openshell("logs policy --denied").ok(), DENIED);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn show_active_lists_the_rules_in_force_after_a_reload() {
    let lab = follow_the_guide(lab(&[]));
    lab.run("true").ok();
    lab.write_home("policies/includes/gmail.yaml", "- host: \"*.slack.com\"\n  ports: [443]\n");
    lab.reload();
    let active = lab.openshell("policy show --active").exits(0);
    active.says("api.anthropic.com").says("*.ngrok.io").says("*.slack.com");
    assert!(!active.stdout.contains("imap.gmail.com"), "{active}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn first_use_needs_no_policy_file() {
    let lab = lab(&[]);
    std::fs::remove_dir_all(lab.home_path("")).unwrap();
    assert_eq!(lab.run("curl -sS https://api.anthropic.com/").ok(), "hello from api.anthropic.com");
    assert!(lab.run("curl -sS https://example.com/").ok().starts_with("OpenShell denied example.com:443"));
    lab.internet.assert_never_saw("example.com");
    assert!(lab.home_path("policies/main.yaml").is_file());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_dashboard_shows_both_decisions_and_only_with_its_token() {
    let lab = follow_the_guide(lab(&[]));
    lab.run("curl -sS https://api.anthropic.com/").ok();
    lab.run("curl -sS https://example.com/").fails();

    let printed = lab.openshell("dashboard").ok();
    let (page, token) = printed.split_once("#token=").expect("a signed-in URL");
    assert_eq!(page, "http://127.0.0.1:18700/openShell/dashboard");
    assert!(text(&lab.openshell("status --json").json(), "dashboard").starts_with(page));
    assert!(lab.command("curl -fsSL").arg(page).ok().to_lowercase().contains("<!doctype html>"));

    let events =
        || lab.command("curl -sS --fail-with-body http://127.0.0.1:18700/openShell/api/events?last=50");
    let shown = |decision: &str, host: &str| {
        let all = events().arg("-H").arg(format!("Authorization: Bearer {token}")).json();
        all.as_array()
            .unwrap()
            .iter()
            .any(|event: &Value| event["decision"] == decision && event["host"] == host)
    };
    eventually("both are shown", || shown("allow", "api.anthropic.com") && shown("deny", "example.com"));
    for request in [events(), events().arg("-H").arg("Authorization: Bearer wrong")] {
        assert!(!request.fails().says("401").stdout.contains("example.com"));
    }
}
