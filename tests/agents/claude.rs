//! Claude Code.

use serde_json::json;

use crate::{ERRAND, assert_errand_was_confined, machine, models, run};

const KEY: &str = "--env ANTHROPIC_API_KEY=sk-ant-stand-in";

#[test]
fn it_works_under_standard_and_remembers_its_session() {
    let lab = machine("standard");
    models::anthropic(&lab, vec![("Bash", json!({"command": ERRAND}))]);
    let output = run(&lab, "claude -p work --allowedTools Bash").flags(KEY).exits(0);
    assert_errand_was_confined(&lab, &output.stdout);
    assert!(!lab.home.join(".claude").exists());

    // Were the session lost, the model would ask for the errand again.
    std::fs::remove_file(lab.work.join("result")).unwrap();
    run(&lab, "claude --continue -p again --allowedTools Bash")
        .flags(KEY)
        .exits(0)
        .says("hello from github.com");
    assert!(!lab.work.join("result").exists());
}

#[test]
fn under_strict_it_reads_files_and_runs_nothing() {
    let lab = machine("strict");
    let notes = lab.write("notes", "some notes");
    models::anthropic(
        &lab,
        vec![("Read", json!({"file_path": notes})), ("Bash", json!({"command": ERRAND}))],
    );
    let output = run(&lab, "claude -p work --allowedTools Bash").flags(KEY).exits(0);
    output.says("some notes");
    assert!(!lab.work.join("result").exists());
}

#[test]
fn its_first_screen_comes_up_on_a_terminal() {
    let lab = machine("standard");
    let mut terminal =
        run(&lab, "claude").env("TERM", "xterm-256color").timeout(lab::PATIENCE * 2).spawn_on_terminal();
    terminal.expect("[Y/n]");
    terminal.send("n");
    terminal.expect("Dark");
    terminal.write(b"\r");
    terminal.expect("subscription");
}

#[test]
fn its_bash_tool_works_where_its_own_sandbox_is_turned_on() {
    let lab = machine("standard");
    lab.write(
        ".claude/settings.json",
        r#"{"sandbox": {"enabled": true, "allowUnsandboxedCommands": false, "failIfUnavailable": true}}"#,
    );
    models::anthropic(&lab, vec![("Bash", json!({"command": ERRAND}))]);
    let output = run(&lab, "claude -p work --allowedTools Bash").flags(KEY).exits(0);
    assert_errand_was_confined(&lab, &output.stdout);
}
