//! `openshell request`, and how a person notices and answers.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::projects::Developer;

const FETCH: &str = "curl -sf -o /dev/null https://good.example.com/";

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_that_is_allowed_opens_the_host_for_that_run_alone() {
    let developer = Developer::new();
    let (mut shell, before) = (developer.shell(), developer.here("policy show").ok());
    shell.send("openshell request good.example.com to read $(printf '\\033[2J')the docs");
    developer.questions(1);
    developer.here("approvals list").exits(0).says("in the agent's own words: \"to read ");
    assert!(!developer.here("approvals list").ok().contains('\u{1b}'));
    developer.internet.assert_never_saw("good.example.com");
    developer.answer("allow");
    assert!(shell.line().ends_with(" 0"));
    assert_eq!(
        [shell.ask(FETCH), shell.ask("curl -sf https://good.example.com:8443/ -m 2")].map(|said| said == "0"),
        [true, false]
    );
    developer.reload();
    assert_eq!(shell.ask(FETCH), "0");
    developer.inside(FETCH).exits(22);
    assert_eq!(developer.here("policy show").ok(), before);

    developer.here("policy deny *.example.com").ok();
    assert_eq!(shell.ask(FETCH), "22");
    assert_eq!(shell.ask("openshell request good.example.com"), "1");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_that_is_denied_or_given_up_opens_nothing() {
    let developer = Developer::new();
    let mut shell = developer.shell();
    shell.send("openshell request good.example.com");
    developer.answer("deny --run");
    assert_eq!([shell.line(), shell.ask("openshell request good.example.com")], ["1", "1"]);
    shell.send("timeout 3 openshell request bad.example.com");
    developer.questions(1);
    assert_eq!(shell.line(), "124");
    developer.questions(0);
    assert_eq!(shell.ask(FETCH), "22");
    assert_eq!(developer.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_answer_for_the_project_holds_there_and_nowhere_else() {
    let developer = Developer::new();
    let run = developer.inside(&format!("openshell request good.example.com; {FETCH}")).spawn();
    developer.answer("allow --project");
    run.wait().ok();
    assert!(developer.read(".openshell.yaml").contains("good.example.com"));
    developer.inside(FETCH).ok();
    developer.run(FETCH).exits(22);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn watch_answers_with_one_key_and_never_on_a_runs_terminal() {
    let developer = Developer::new();
    let mut watch = developer.here("approvals watch").spawn_on_terminal();
    let mut shell = developer.shell();
    for (host, key, status) in [("bad", b"d", "1"), ("good", b"a", " 0")] {
        shell.send(&format!("openshell request {host}.example.com because"));
        watch.expect(&format!("wants to reach {host}.example.com:443"));
        watch.expect("own words: \"because\"");
        watch.expect("quit");
        watch.write(key);
        assert!(shell.line().ends_with(status));
    }
    watch.write(b"q");
    watch.wait().ok();
    developer.inside(FETCH).ok();
    developer.internet.assert_never_saw("bad.example.com");

    let script = "openshell run -- sh -c 'touch up; sleep 20' | cat & until [ -e up ]; do sleep 0.1; done; openshell approvals watch || echo refused";
    let mut shared = developer.outside(script).spawn_on_terminal();
    shared.expect("could read it or draw on it");
    shared.expect("refused");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_question_rings_a_full_screen_program_without_a_line_and_notifies_the_desktop() {
    let developer = Developer::new();
    let program = developer
        .write(developer.home.join("bin/notify-send"), "#!/bin/sh\nprintf '%s\\n' \"$@\" > ~/notified\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let path =
        format!("{}:{}/bin:{}", program.with_file_name("").display(), developer.root().display(), lab::PATH);
    let script = "stty raw; echo drawn; openshell request good.example.com >/dev/null; echo done";
    let mut terminal = developer.inside(script).env("PATH", path).spawn_on_terminal();
    terminal.expect("drawn");
    assert_eq!(terminal.expect("\u{7}").trim_matches(['\r', '\n', '\u{7}']), "");
    let notified = || fs::read_to_string(developer.home.join("notified")).unwrap_or_default();
    lab::eventually("the notification", || notified().contains("Allow good.example.com:443?"));
    developer.answer("allow");
    assert!(!terminal.expect("done").contains("waits"));
}
