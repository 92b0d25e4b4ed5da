//! Agents' profiles, with a shell in the agent's place. `tests/agents` has the real ones.

use std::fs;

use lab::Cmd;
use serde_json::json;

use crate::projects::Developer;

const KEY: &str = "sk-ant-api03-S3CRET0123456789012345678901234567890123456789";
const CALL: &str =
    "curl -sf -o /dev/null -d a -H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/v1/messages";

fn as_claude(developer: &Developer, script: &str) -> Cmd {
    developer.inside(script).flags("--agent claude")
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_exported_key_reaches_the_server_and_neither_the_run_nor_the_disk() {
    let developer = Developer::new();
    let seen = as_claude(&developer, &format!("{CALL}; env")).env("ANTHROPIC_API_KEY", KEY).ok();
    assert!(seen.contains("ANTHROPIC_API_KEY=sk-ant-api03-") && !seen.contains("S3CRET"), "{seen}");
    assert_eq!(developer.internet.requests()[0].header("x-api-key"), Some(KEY));
    developer.command("grep -r S3CRET").arg(developer.home_path("")).exits(1);

    // Another run, with the same placeholder, is not given the key.
    let placeholder = seen.lines().find(|line| line.starts_with("ANTHROPIC_API_KEY=")).unwrap();
    developer.inside(&format!("{placeholder}; {CALL}")).exits(22);
    developer.inside("test -z \"$ANTHROPIC_API_KEY\"").env("ANTHROPIC_API_KEY", KEY).ok();
    assert_eq!(developer.internet.requests().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_key_is_withheld_with_the_reason_where_it_would_go_astray() {
    let developer = Developer::new();
    let run = || as_claude(&developer, CALL).env("ANTHROPIC_API_KEY", KEY);
    run()
        .env("ANTHROPIC_BASE_URL", "https://llm.example.com")
        .exits(22)
        .says("withheld, since ANTHROPIC_BASE_URL");
    for policy in
        ["extends: standard\nproviders: [{name: anthropic, enabled: false}]", "filesystem: {project: rw}"]
    {
        developer.policy(policy);
        run().fails().says("does not take the provider anthropic");
    }
    assert_eq!(developer.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_no_key_a_run_names_the_login_and_offers_it_at_a_terminal() {
    let developer = Developer::new();
    as_claude(&developer, "true").exits(0).says("→ openshell provider login claude");
    let mut terminal = as_claude(&developer, "echo started").spawn_on_terminal();
    terminal.expect("[Y/n]");
    terminal.send("n");
    terminal.expect("started");
    developer.inside("true").flags("--agent nobody").exits(125).says("there are claude, codex");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_users_set_up_comes_along_without_its_keys_and_is_never_written_back() {
    let developer = Developer::new();
    let write = |path: &str, text: &str| developer.write(developer.home.join(path), text);
    let server = json!({"command": "notes", "env": {"NOTES_TOKEN": "S3CRET", "MODE": "fast"}});
    write(
        ".claude.json",
        &json!({"oauthAccount": "S3CRET", "mcpServers": {"notes": server}, "projects": {"/other": "S3CRET"}})
            .to_string(),
    );
    write(".claude/.credentials.json", "S3CRET");
    write(".claude/CLAUDE.md", "Be brief.\r\n");
    write(".claude/settings.json", "\u{feff}{\"model\": \"one\", // mine\n\"apiKeyHelper\": \"S3CRET\",}");
    write(".claude/skills/pdf/SKILL.md", "Reads PDFs.");
    write(".claude/skills/pdf/.env", "KEY=S3CRET");
    write(".claude/hooks/notify.py", "TOKEN = 'ghp_S3CRET0123456789abcdef'");
    write(".claude/plugins/a/.mcp.json", r#"{"a": {"env": {"API_KEY": "S3CRET"}}}"#);
    write(".claude/hooks/push.sh", "PUSHOVER_TOKEN=\"S3CRETzQ8x7Kp2mN4vB6cD9\"");
    write("shared/SKILL.md", "Is shared.");
    developer.outside("ln -s ~/shared ~/.claude/skills/shared").ok();

    let script = "cd; cat .claude.json .claude/*.md .claude/settings.json .claude/skills/*/*.md; ! grep -rs S3CRET .claude .claude.json
        echo changed | tee .claude/skills/pdf/SKILL.md .claude/CLAUDE.md; echo '{\"own\": 1, \"model\": \"one\"}' > .claude/settings.json";
    let first = as_claude(&developer, script).exits(0);
    for text in [
        "Be brief.",
        "openshell request",
        "\"MODE\": \"fast\"",
        "\"one\"",
        "Reads PDFs.",
        "Is shared.",
        "withheld: mcpServers.notes.env.NOTES_TOKEN",
    ] {
        first.says(text);
    }
    assert!(!first.stdout.contains("S3CRET"), "{first}");
    assert_eq!(
        fs::read_to_string(developer.home.join(".claude/skills/pdf/SKILL.md")).unwrap(),
        "Reads PDFs."
    );
    assert_eq!(fs::read_to_string(developer.home.join(".claude/CLAUDE.md")).unwrap(), "Be brief.\r\n");

    write(".claude/settings.json", r#"{"model": "two"}"#);
    let second = as_claude(&developer, "cat ~/.claude/settings.json").exits(0);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&second.stdout).unwrap(),
        json!({"own": 1, "model": "two"})
    );
    assert!(!second.stderr.contains("are withheld"), "{second}");

    as_claude(&developer, "head -c 999999 /dev/zero | tr '\\0' '[' > ~/.claude/settings.json").ok();
    write(".claude/settings.json", r#"{"model": "three"}"#);
    as_claude(&developer, "cd ~/.claude; grep three settings.json; test -s settings.json.old").ok();
    write(".claude/settings.json", "{S3CRET");
    assert!(
        !as_claude(&developer, "true")
            .exits(0)
            .says("settings.json is not carried in")
            .stderr
            .contains("S3CRET")
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_users_own_profile_opens_its_hosts_and_its_telemetry_is_denied_quietly() {
    let developer = Developer::new();
    let profile = "commands: [curl]\nhosts: [good.example.com]\ntelemetry: [bad.example.com]\n";
    developer.write_home("policies/agents/mine.yaml", profile);
    let line = "run --fail-on-deny -- curl -s https://good.example.com/ https://bad.example.com/";
    assert!(!developer.here(line).exits(0).says("hello from good").stderr.contains("denied"));
    assert_eq!(developer.denied("bad.example.com", 443)["source"], "agents/mine.yaml:3");
    developer.internet.assert_never_saw("bad.example.com");
    assert_eq!(developer.statuses(&["https://good.example.com/"]), "403");
    developer.here("policy deny *.example.com").ok();
    developer.here(line).exits(1);

    developer.write_home("policies/agents/mine.yaml", "host: [a]");
    developer.here(line).exits(125).says("did you mean `hosts`");
    developer.here("policy validate").exits(2).says("agents/mine.yaml:1");
}
