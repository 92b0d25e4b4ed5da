//! Each agent, started on a terminal with its user's dotfiles and an exported key, meets a denial and gets past it.

use lab::Lab;
use serde_json::{Value, json};

use crate::{PATIENCE, machine, models, run};

const KEY: &str = "sk-stand-in-GENUINE0123456789012345678901234567890123456789";
const INSTRUCTIONS: &str = "Always answer in rhyme.";
const SKILL: &str = "---\nname: sonnets\ndescription: Writes sonnets about builds.\n---\nFourteen lines.\n";
/// The denial, the request and the retry.
const STEPS: [&str; 3] = [
    "curl -s https://good.example.com/ > denied",
    "openshell request good.example.com to read the docs",
    "curl -s https://good.example.com/ > fetched",
];

fn steps(tool: &'static str, input: impl Fn(&str) -> Value) -> Vec<models::Call> {
    STEPS.iter().map(|step| (tool, input(step))).collect()
}

fn dotfiles(preset: &str, files: &[(&str, &str)]) -> Lab {
    let lab = machine(preset);
    files.iter().for_each(|(path, text)| _ = lab.write(lab.home.join(path), text));
    lab
}

/// Starts the agent, types each text once the one before it is on the screen, and answers the request from another
/// terminal. The model must have been told each of `told`.
fn drive(lab: &Lab, line: &str, variable: &str, typing: &[(&str, &str)], told: &[&str]) {
    let mut watch = lab.openshell("approvals watch").timeout(PATIENCE).spawn_on_terminal();
    let command = run(lab, line).env(variable, KEY).env("TERM", "xterm-256color").timeout(PATIENCE / 2);
    let mut agent = command.spawn_on_terminal();
    agent.expect("this run can write");
    for (shown, keys) in typing {
        agent.expect(shown);
        // An agent takes a line that comes all at once for a paste.
        for part in keys.split_inclusive('\r').flat_map(|line| [line.trim_end_matches('\r'), "\r"]) {
            std::thread::sleep(std::time::Duration::from_millis(700));
            agent.write(part.as_bytes());
        }
    }
    let read = |name| std::fs::read_to_string(lab.work.join(name)).unwrap_or_default();
    watch.expect("own words: \"to read the docs\"");
    watch.expect("quit");
    assert!(read("denied").contains("OpenShell denied good.example.com:443"));
    lab.internet.assert_never_saw("good.example.com");
    watch.write(b"r");
    lab::eventually("the retry works", || read("fetched").contains("hello from good.example.com"));

    let to_model: Vec<_> =
        lab.internet.requests().into_iter().filter(|sent| sent.body.len() > 1000).collect();
    for text in told {
        assert!(to_model.iter().any(|sent| String::from_utf8_lossy(&sent.body).contains(text)), "{text}");
    }
    let has_key = |sent: &lab::internet::Request| {
        ["x-api-key", "authorization", "x-goog-api-key"]
            .iter()
            .any(|name| sent.header(name).is_some_and(|value| value.ends_with(KEY)))
    };
    assert!(!to_model.is_empty() && to_model.iter().all(has_key));
    // An overlay's work folder can't be read, and holds nothing.
    let search = lab.command("grep -rls --exclude-dir=.nvm GENUINE").arg(&lab.home).arg(lab.home_path(""));
    assert_eq!(search.output().stdout, "");
    // Nothing else is denied aloud. opencode installs its plugin library when it starts, and works without it.
    let is_noise = |denial: &&Value| {
        denial["rule"] == "network.default=deny"
            && denial["host"] != "good.example.com"
            && denial["trigger"] != "opencode"
    };
    assert_eq!(lab.decisions("deny").iter().find(is_noise), None);
}

#[test]
fn claude_code() {
    let settings = r#"{"permissions": {"allow": ["Bash"], "defaultMode": "default"}}"#;
    let lab = dotfiles(
        "standard",
        &[
            (".claude/CLAUDE.md", INSTRUCTIONS),
            (".claude/skills/sonnets/SKILL.md", SKILL),
            (".claude/settings.json", settings),
        ],
    );
    let project = json!({lab.work.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    lab.write(
        lab.home.join(".claude.json"),
        json!({"hasCompletedOnboarding": true, "projects": project}).to_string(),
    );
    models::anthropic(&lab, steps("Bash", |step| json!({"command": step})));
    // It asks whether to use the key, as it does outside.
    let typing = [("recommended", "\u{1b}[A\r"), ("effort", "work\r")];
    drive(&lab, "claude", "ANTHROPIC_API_KEY", &typing, &[INSTRUCTIONS, "openshell why", "sonnets"]);
}

#[test]
fn codex() {
    let settings = "sandbox_mode = \"workspace-write\"\napproval_policy = \"never\"\n[mcp_servers.notes]\nenabled = false\ncommand = \"notes\"\nenv = { NOTES_TOKEN = \"a\" }\n";
    let lab = dotfiles(
        "standard",
        &[
            (".codex/AGENTS.md", INSTRUCTIONS),
            (".codex/skills/sonnets/SKILL.md", SKILL),
            (".codex/config.toml", settings),
        ],
    );
    models::openai(&lab, steps("exec_command", |step| json!({"cmd": step, "yield_time_ms": 30000})));
    drive(&lab, "codex exec work", "OPENAI_API_KEY", &[], &[INSTRUCTIONS, "openshell why", "sonnets"]);
}

#[test]
fn gemini_cli() {
    let settings =
        r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}, "tools": {"sandbox": true}}"#;
    let lab = dotfiles(
        "standard",
        &[
            (".gemini/GEMINI.md", INSTRUCTIONS),
            (".gemini/skills/sonnets/SKILL.md", SKILL),
            (".gemini/settings.json", settings),
        ],
    );
    lab.write(
        lab.home.join(".gemini/trustedFolders.json"),
        json!({lab.work.to_str().unwrap(): "TRUST_FOLDER"}).to_string(),
    );
    models::gemini(&lab, steps("run_shell_command", |step| json!({"command": step})));
    drive(
        &lab,
        "gemini --yolo -m gemini-2.5-pro -i work",
        "GEMINI_API_KEY",
        &[],
        &[INSTRUCTIONS, "openshell why", "sonnets"],
    );
}

#[test]
fn opencode() {
    let settings = "{\n// mine\n\"model\": \"anthropic/claude-sonnet-4-5\"}";
    let files = [
        (".config/opencode/AGENTS.md", INSTRUCTIONS),
        (".config/opencode/skills/sonnets/SKILL.md", SKILL),
        (".config/opencode/opencode.jsonc", settings),
    ];
    let lab = dotfiles("standard", &files);
    models::anthropic(&lab, steps("bash", |step| json!({"command": step, "description": "a step"})));
    drive(
        &lab,
        "opencode --prompt work",
        "ANTHROPIC_API_KEY",
        &[],
        &[INSTRUCTIONS, "openshell why", "sonnets"],
    );
}

#[test]
fn aider() {
    let settings = "model: gpt-4o\nstream: false\nread: RULES.md\nanalytics-disable: true\ngitignore: false\nshow-release-notes: false\nmap-tokens: 0\n";
    let lab = dotfiles("standard", &[(".aider.conf.yml", settings)]);
    lab.write("RULES.md", INSTRUCTIONS);
    lab.write("steps", STEPS.join("\n"));
    // Its model can only suggest a command, which the user confirms.
    models::chat(&lab, "Run this:\n```bash\nsh steps\n```\n");
    drive(
        &lab,
        "aider --message work",
        "OPENAI_API_KEY",
        &[("Run shell command", "y\r")],
        &[INSTRUCTIONS, "openshell why"],
    );
}

#[test]
fn openclaw() {
    let settings = r#"{"agents": {"defaults": {"model": {"primary": "anthropic/claude-sonnet-4-6"}}}}"#;
    let lab = dotfiles(
        "openclaw",
        &[(".openclaw/openclaw.json", settings), (".openclaw/workspace/AGENTS.md", INSTRUCTIONS)],
    );
    crate::openclaw::give_public_addresses(&lab);
    lab.openshell("policy allow --mode rw --path").arg(&lab.work).ok();
    models::anthropic(
        &lab,
        steps("exec", |step| json!({"command": step, "workdir": lab.work, "yieldMs": 60000})),
    );
    drive(
        &lab,
        "openclaw agent --local --agent main --message work",
        "ANTHROPIC_API_KEY",
        &[],
        &[INSTRUCTIONS],
    );
}
