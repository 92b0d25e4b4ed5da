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

#[test]
#[ignore = "needs root: cargo xtask test"]
fn always_covers_one_request_of_one_program() {
    let lab = lab(&[]);
    lab.network("ask: [{host: q.example.com, inspect: true}]");
    let read = || lab.run("curl -sS https://q.example.com/read").spawn();
    let first = read();
    answer(&lab, "allow --always");
    first.wait().ok();
    read().wait().ok();

    let other_program = "python3 -c \"import urllib.request as r; r.urlopen('https://q.example.com/read')\"";
    for script in [
        "curl -fsS -X DELETE https://q.example.com/all",
        "curl -fsS -X DELETE https://q.example.com/read",
        other_program,
    ] {
        let wider = lab.sh(script).spawn();
        answer(&lab, "deny");
        assert_ne!(wider.wait().code(), 0);
    }
    assert_eq!(lab.internet.requests().len(), 2);
    assert!(!lab.openshell("policy validate").exits(0).stderr.contains("never win"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_second_program_gets_a_question_of_its_own() {
    let lab = lab(&[]);
    lab.network("default: ask");
    let both = lab.sh("curl -sS https://q.example.com/ & python3 -Bc \"from probe import *; https('q.example.com')\"; wait").spawn();
    let list = lab::wait_for("two questions", || {
        lab.openshell("approvals list --json").json().as_array().filter(|list| list.len() == 2).cloned()
    });
    let curls = list.iter().find(|question| question["exe"] == "/usr/bin/curl").unwrap();
    lab.openshell(&format!("approvals allow --run {}", curls["id"])).ok();
    assert!(text(&question(&lab, 1), "exe").contains("python3"));
    answer(&lab, "deny");
    both.wait();
    assert_eq!(lab.internet.requests().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_method_override_is_shown() {
    let lab = lab(&[]);
    lab.network("ask: [{host: q.example.com, inspect: true}]");
    let _held = lab.run("curl -sS -d x -H X-HTTP-Method-Override:DELETE https://q.example.com/all").spawn();
    assert_eq!(question(&lab, 1)["overrides"][0], "DELETE");
    assert!(lab.openshell("approvals list").ok().contains("POST as DELETE /all"));
    assert_eq!(lab.decision("ask", "q.example.com", 443)["method"], "DELETE");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_whose_client_has_gone_is_withdrawn() {
    let lab = lab(&[]);
    lab.network("ask: [{host: q.example.com, ports: [80, 443], inspect: true}]");
    for url in
        ["http://q.example.com/pay", "--http1.1 https://q.example.com/pay", "https://q.example.com/pay"]
    {
        let before = lab.internet.requests().len();
        let mut retrying = lab
            .sh(&format!(
                "for try in 1 2 3; do curl -s -m 0.3 -d x {url}; done; echo last; curl -sS -d x {url}"
            ))
            .spawn();
        retrying.expect("last\n");
        std::thread::sleep(std::time::Duration::from_millis(500));
        let asked =
            lab::wait_for("a question", || lab.openshell("approvals list --json").json().get(0).cloned());
        lab.openshell(&format!("approvals allow {}", asked["id"])).ok();
        retrying.wait().ok();
        assert_eq!(lab.internet.requests().len(), before + 1, "{url}");
    }
    let withdrawn: Vec<_> =
        lab.decisions("deny").into_iter().filter(|event| event["rule"] == "ask.withdrawn").collect();
    assert_eq!(crate::total(&withdrawn), 9);
}
