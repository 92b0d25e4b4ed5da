//! `ask` rules, and the person who answers.

use lab::{Lab, Process};
use serde_json::Value;

use crate::{lab, text};

fn fetch(lab: &Lab, host: &str) -> Process {
    lab.run(&format!("curl -sS https://{host}/")).spawn()
}

/// Waits until one question holds this many connections.
fn question(lab: &Lab, waiting: u64) -> Value {
    lab::wait_for("a question", || {
        let list = lab.openshell("approvals list --json").json();
        (list.as_array()?.len() == 1 && list[0]["waiting"] == waiting).then(|| list[0].clone())
    })
}

fn answer(lab: &Lab, words: &str) {
    lab.openshell(&format!("approvals {words} {}", question(lab, 1)["id"])).ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn nothing_leaves_until_the_answer_which_serves_all_that_wait() {
    let lab = lab(&[]);
    lab.network("default: ask");
    let both = lab.sh("curl -sS https://q.example.com/ & curl -sS https://q.example.com/; wait").spawn();
    let asked = question(&lab, 2);
    assert_eq!((text(&asked, "host"), asked["port"].as_u64()), ("q.example.com", Some(443)));
    lab.decision("ask", "q.example.com", 443);
    lab.internet.assert_never_saw("q.example.com");
    lab.openshell(&format!("approvals allow {}", asked["id"])).ok();
    assert_eq!(both.wait().ok().matches("hello").count(), 2);
    lab.openshell(&format!("approvals allow {}", asked["id"])).exits(2).says("no question");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_answer_lasts_once_for_the_run_or_always() {
    let lab = lab(&[]);
    lab.network("ask: [{host: q.example.com, ports: [443, 8443]}]");
    let thrice = lab.sh("for try in 1 2 3; do curl -sS https://q.example.com/; done").spawn();
    answer(&lab, "allow");
    answer(&lab, "allow --run");
    assert_eq!(thrice.wait().ok().matches("hello").count(), 3);

    let refused = fetch(&lab, "q.example.com");
    answer(&lab, "deny");
    assert_eq!(refused.wait().code(), 35);

    let last_asked = fetch(&lab, "q.example.com");
    answer(&lab, "allow --always");
    last_asked.wait().ok();
    fetch(&lab, "q.example.com").wait().ok();
    assert!(lab.openshell("policy check q.example.com:8443").exits(1).stdout.starts_with("[ASK]"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn plain_http_is_asked_about_by_its_host_and_its_paths_stay_out_of_the_log() {
    let lab = lab(&[]);
    lab.network("ask: [\"q.example.com:80\"]");
    let twice = lab.sh("for n in 1 2; do curl -sS http://q.example.com/reset/s3cret$n; done").spawn();
    assert!(!question(&lab, 1).to_string().contains("s3cret"));
    answer(&lab, "allow --run");
    twice.wait().ok();
    let log = lab.openshell("logs policy --json").ok();
    assert!(log.contains("\"ask\"") && !log.contains("s3cret"), "{log}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_client_that_waits_for_the_server_is_held_too() {
    let lab = lab(&[]);
    lab.network("ask: [\"mail.example.com:587\"]");
    let client = lab.python("print(connect('mail.example.com', 587).recv(3))").spawn();
    question(&lab, 1);
    lab.internet.assert_untouched();
    answer(&lab, "allow");
    assert_eq!(client.wait().ok(), "b'220'");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn silence_and_a_full_queue_are_denials() {
    let lab = lab(&[]);
    lab.network("default: ask\nask_timeout: 3s");
    lab.run("curl -sZ --parallel-immediate https://h[1-40].example.com/").fails();
    let count = |rule: &str| lab.decisions("deny").iter().filter(|event| event["rule"] == rule).count();
    assert_eq!((count("ask.timeout"), count("ask.queue-full")), (32, 8));
    assert!(lab.internet.packets().is_empty());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_webhook_is_told_in_plain_text_for_slack_and_discord() {
    let lab = lab(&[]);
    lab.network("default: ask");
    lab.write_home("config.yaml", "webhook: https://chat.example.com/hook?key=1\n");
    let _held = lab.python("import subprocess; subprocess.run(['<!channel>`@everyone', '-s', 'https://q.example.com'], executable='curl')").spawn();
    let request = lab::wait_for("the webhook is called", || lab.internet.requests().pop());
    assert_eq!(
        (&*request.method, &*request.host, &*request.target),
        ("POST", "chat.example.com", "/hook?key=1")
    );
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!(body["text"], body["content"]);
    assert!(
        text(&body, "text").contains("`q.example.com:443`") && !text(&body, "text").contains(['<', '@']),
        "{body}"
    );
}
