//! `provider login` with each agent's own sign-in, against stand-in OAuth servers.

use std::sync::{Arc, Mutex};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use lab::internet::{Request, Response};
use lab::{Lab, Process};
use serde_json::{Value, json};

use crate::{machine, models, run, with_agents};

/// What marks a real token. Each ends in it, and in the number of its issue.
const REAL: &str = "REALtokenREALtokenREALtokenREALtokenREALtokenREAL";

fn answer(value: Value) -> Response {
    Response::new(value.to_string()).header("content-type", "application/json")
}

/// Serves a token endpoint whose refresh tokens are good once. The first tokens have all but expired, so that the next
/// run has to refresh them. `tokens` is given their ending and their lifetime.
fn token_endpoint(lab: &Lab, path: &str, tokens: fn(&str, u64) -> Value) -> Arc<Mutex<u32>> {
    let issued = Arc::new(Mutex::new(0));
    let latest = issued.clone();
    lab.internet.route(path, move |sent| {
        let (body, mut latest) = (String::from_utf8_lossy(&sent.body), latest.lock().unwrap());
        if sent.target.ends_with("info") {
            return answer(json!({"expires_in": 3600, "scope": "email"}));
        } else if !body.contains("the-code") && !body.contains(&format!("{REAL}{latest}")) {
            return answer(json!({"error": "invalid_grant"})).status(400);
        }
        *latest += 1;
        answer(tokens(&format!("{REAL}{latest}"), if *latest == 1 { 10 } else { 28_800 }))
    });
    issued
}

fn login(lab: &Lab, agent: &str) -> Process {
    with_agents(lab, lab.openshell(&format!("provider login {agent}")))
        .env("TERM", "xterm-256color")
        .timeout(lab::PATIENCE * 2)
        .spawn_on_terminal()
}

/// The value of `state` in the link that the agent shows.
fn state(signing_in: &mut Process) -> String {
    signing_in.expect("state=");
    signing_in.line().split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next().unwrap().into()
}

/// Runs the line in two new projects at once, and demands that the model's server got only the newest real token.
fn assert_works_in_new_projects(lab: &Lab, line: &str, model_path: &str, issued: &Mutex<u32>) {
    // The gateway takes a refresh within ten seconds for a repeat.
    std::thread::sleep(std::time::Duration::from_secs(11));
    let runs = ["one", "two"].map(|name| {
        let project = lab.write(lab.home.join(name).join("file"), "").with_file_name("");
        lab.command("git init -q").dir(&project).ok();
        run(lab, line).dir(project).input("").spawn()
    });
    for finished in runs.map(Process::wait) {
        assert_eq!(finished.says("The tools said").code(), 0);
    }
    assert_eq!(*issued.lock().unwrap(), 2);
    let to_model: Vec<Request> =
        lab.internet.requests().into_iter().filter(|sent| sent.target.starts_with(model_path)).collect();
    assert!(to_model.len() >= 2);
    assert!(
        to_model.iter().all(|sent| sent
            .header("authorization")
            .is_some_and(|token| token.ends_with(&format!("{REAL}2"))))
    );
    let holders =
        lab.command("grep -rl --exclude-dir=.nvm").arg(REAL).arg(&lab.home).arg(lab.home_path("")).ok();
    assert!(holders.lines().all(|file| file.contains("state/logins/session-")), "{holders}");
    let guarded = lab
        .decisions("deny")
        .into_iter()
        .filter(|denial| denial["rule"].as_str().unwrap().starts_with("guard."));
    assert_eq!(guarded.collect::<Vec<_>>(), Vec::<Value>::new());
}

#[test]
fn claude_code() {
    let lab = machine("standard");
    models::anthropic(&lab, vec![]);
    let issued = token_endpoint(&lab, "/v1/oauth/token", |ending, lifetime| {
        json!({
            "token_type": "Bearer", "expires_in": lifetime, "scope": "user:inference user:profile",
            "access_token": format!("sk-ant-oat01-{ending}"), "refresh_token": format!("sk-ant-ort01-{ending}"),
            "account": {"uuid": "a", "email_address": "me@example.com"}, "organization": {"uuid": "o", "name": "Mine"},
        })
    });
    lab.internet.route("/api/", |_| {
        answer(json!({"account": {"uuid": "a", "email": "me@example.com"}, "organization": {"uuid": "o", "organization_type": "claude_max"}}))
    });
    let mut signing_in = login(&lab, "claude");
    signing_in.expect("Paste code");
    signing_in.write(b"the-code#state\r");
    signing_in.wait().says("added claude-login");
    assert!(!lab.home.join(".claude").exists());
    assert_works_in_new_projects(&lab, "claude -p work", "/v1/messages", &issued);

    // With a terminal it goes past its choice of login, to its question about the folder.
    let mut terminal =
        run(&lab, "claude").env("TERM", "xterm-256color").timeout(lab::PATIENCE * 2).spawn_on_terminal();
    terminal.expect("trust");
}

#[test]
fn codex() {
    let lab = machine("standard");
    models::openai(&lab, vec![]);
    let issued = token_endpoint(&lab, "/oauth/token", |ending, lifetime| {
        let expiry = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + lifetime;
        let account = json!({"chatgpt_account_id": "a", "chatgpt_user_id": "u", "chatgpt_plan_type": "pro"});
        let claims =
            json!({"exp": expiry, "email": "me@example.com", "https://api.openai.com/auth": account});
        let token =
            format!("eyJhbGciOiJSUzI1NiJ9.{}.{ending}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        json!({"access_token": token, "id_token": token, "refresh_token": format!("rt_{ending}")})
    });
    lab.internet.route("/backend-api/wham/accounts/check", |_| {
        let account = json!({"id": "a", "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"});
        answer(json!({"accounts": [account]}))
    });
    let mut signing_in = login(&lab, "codex");
    let callback =
        format!("http://localhost:1455/auth/callback?code=the-code&state={}", state(&mut signing_in));
    lab.command("curl -sSL").arg(callback).output();
    signing_in.wait().says("added codex-login");
    assert!(!lab.home.join(".codex").exists());
    assert_works_in_new_projects(&lab, "codex exec work", "/backend-api/codex/responses", &issued);
}

#[test]
fn gemini_cli() {
    let lab = machine("standard");
    let issued = token_endpoint(
        &lab,
        "/token",
        |ending, lifetime| json!({"token_type": "Bearer", "expires_in": lifetime, "access_token": format!("ya29.{ending}"), "refresh_token": format!("1//{ending}")}),
    );
    lab.internet.route("/oauth2/v2/userinfo", |_| answer(json!({"email": "me@example.com"})));
    models::code_assist(&lab);
    let mut signing_in = login(&lab, "gemini");
    signing_in.expect("authorization code");
    signing_in.send("the-code");
    signing_in.wait().says("added gemini-login");
    assert!(!lab.home.join(".gemini").exists());
    assert_works_in_new_projects(
        &lab,
        "gemini --skip-trust -p work",
        "/v1internal:streamGenerateContent",
        &issued,
    );
}
