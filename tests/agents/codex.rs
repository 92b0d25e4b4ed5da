//! Codex.

use serde_json::json;

use crate::{ERRAND, assert_errand_was_confined, machine, models, run};

#[test]
fn it_works_under_standard_and_remembers_its_login() {
    let lab = machine("standard");
    models::openai(&lab, vec![("exec_command", json!({"cmd": ERRAND}))]);
    run(&lab, "codex login --with-api-key").env("OPENAI_API_KEY", "sk-stand-in").input("sk-stand-in\n").ok();
    let output = run(&lab, "codex exec work").exits(0);
    assert_errand_was_confined(&lab, &output.says("Codex's own sandbox").stdout);
    assert!(!lab.home.join(".codex").exists());

    // Asked for by name, its own sandbox fails closed.
    std::fs::remove_file(lab.work.join("result")).unwrap();
    run(&lab, "codex exec --sandbox workspace-write work").exits(0).says("bwrap: No permissions");
    assert!(!lab.work.join("result").exists());
}

#[test]
fn its_first_screen_comes_up_on_a_terminal() {
    let lab = machine("standard");
    let command = run(&lab, "codex").env("TERM", "xterm-256color").timeout(lab::PATIENCE * 2);
    let mut terminal = command.spawn_on_terminal();
    terminal.expect("[Y/n]");
    terminal.send("n");
    terminal.expect("ChatGPT");
}

#[test]
fn under_strict_its_launcher_needs_its_binary_listed() {
    let lab = machine("strict");
    models::openai(&lab, vec![]);
    let codex = || run(&lab, "codex exec work").flags("--env CODEX_API_KEY=sk-stand-in");
    codex().fails().says("EACCES");
    let binary = lab.command("find").arg(lab.home.join(crate::NODE)).flags("-type f -name codex").ok();
    let main = std::fs::read_to_string(lab.home_path("policies/main.yaml")).unwrap();
    lab.write_home("policies/main.yaml", format!("{main}commands: {{allow: [{binary}]}}\n"));
    codex().exits(0).says("The tools said");
}

#[test]
fn exec_works_with_a_hidden_key() {
    let lab = machine("standard");
    models::openai(&lab, vec![]);
    lab.openshell("provider add openai").input("sk-proj-genuine").ok();
    run(&lab, "codex exec work").exits(0).says("The tools said");
    let to_model = lab.internet.requests().into_iter().rfind(|sent| sent.target == "/v1/responses").unwrap();
    assert_eq!(to_model.header("authorization"), Some("Bearer sk-proj-genuine"));
}
