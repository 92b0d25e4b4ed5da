//! The gateway's part in a subscription login. tests/agents has the real clients.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lab::internet::Response;
use serde_json::{Value, json};

use super::Developer;

/// `claude auth login` signs in, `claude refresh` refreshes, and `claude` alone calls the API.
const CLIENT: &str = r#"#!/usr/bin/python3
import json, os, sys, urllib.request
path = os.path.expanduser('~/.claude/.credentials.json')
def post(url, body, **headers):
    request = urllib.request.Request(url, json.dumps(body).encode(), {'Content-Type': 'application/json', **headers})
    return urllib.request.urlopen(request, timeout=float(os.environ.get('WAIT', 30))).read().decode()
def keep(**body):
    tokens = post('https://platform.claude.com/v1/oauth/token', body)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, 'w').write(tokens)
if 'login' in sys.argv:
    keep(grant_type='authorization_code', code='code')
elif 'refresh' in sys.argv:
    keep(grant_type='refresh_token', refresh_token=json.load(open(path))['refresh_token'])
else:
    print(post('https://api.anthropic.com/v1/messages', {}, Authorization='Bearer ' + json.load(open(path))['access_token']))
"#;

/// With a server whose refresh tokens are good once. Returns how many it has issued.
fn with_client() -> (Developer, Arc<Mutex<u32>>) {
    let (developer, issued) = (Developer::new(), Arc::new(Mutex::new(0)));
    developer.write(developer.home.join(".local/bin/claude"), CLIENT);
    developer.outside("chmod +x ~/.local/bin/claude").ok();
    let (latest, valid) = (issued.clone(), issued.clone());
    developer.internet.route("/v1/oauth/token", move |sent| {
        let (asked, mut latest): (Value, _) = (serde_json::from_slice(&sent.body).unwrap(), latest.lock().unwrap());
        if asked["code"] != "code" && asked["refresh_token"] != format!("sk-ant-ort01-REAL{latest}") {
            return Response::new(r#"{"error": "invalid_grant"}"#).status(400);
        }
        *latest += 1;
        std::thread::sleep(Duration::from_millis(600));
        let tokens = json!({"access_token": format!("sk-ant-oat01-REAL{latest}"), "refresh_token": format!("sk-ant-ort01-REAL{latest}")});
        Response::new(tokens.to_string())
    });
    developer.internet.route("/v1/messages", move |sent| {
        let is_valid = sent.header("authorization")
            == Some(&format!("Bearer sk-ant-oat01-REAL{}", valid.lock().unwrap()));
        Response::new("answered").status(if is_valid { 200 } else { 401 })
    });
    (developer, issued)
}

fn on_path(developer: &Developer, command: lab::Cmd) -> lab::Cmd {
    command.env(
        "PATH",
        format!("{}/.local/bin:{}/bin:{}", developer.home.display(), developer.root().display(), lab::PATH),
    )
}

/// So that the next refresh is not taken for a repeat of the last.
fn age_the_tokens(developer: &Developer) {
    let script = r#"sed -i 's/"obtained": ".*"/"obtained": "2020-01-01T00:00:00Z"/' state/logins/session-*"#;
    developer.command("sh -c").arg(script).dir(developer.home_path("")).ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn one_login_serves_every_project_through_refreshes_and_is_never_seen() {
    let (developer, issued) = with_client();
    let hosts_own = developer.write(developer.home.join(".claude/.credentials.json"), "the host's own");
    on_path(&developer, developer.here("provider login claude")).exits(0).says("added claude-login");
    let projects = ["a", "b", "c"]
        .map(|name| developer.write(developer.home.join(name).join("file"), "").with_file_name(""));
    let run = |project, script: &str| on_path(&developer, developer.inside(script).dir(project));
    let seen = run(&projects[0], "claude; cat ~/.claude/.credentials.json").ok();
    assert!(
        seen.starts_with("answered") && seen.contains("sk-ant-oat01-") && !seen.contains("REAL"),
        "{seen}"
    );

    age_the_tokens(&developer);
    for refreshing in projects.each_ref().map(|project| run(project, "claude refresh; claude").spawn()) {
        assert_eq!(refreshing.wait().ok(), "answered");
    }
    assert_eq!(*issued.lock().unwrap(), 2);

    // The client gives up, after the server has spent the refresh token.
    age_the_tokens(&developer);
    run(&projects[0], "WAIT=0.3 claude refresh").fails();
    developer.here("stop").ok();
    assert_eq!(run(&projects[1], "claude refresh; claude").ok(), "answered");
    age_the_tokens(&developer);
    assert_eq!(run(&projects[2], "claude refresh; claude").ok(), "answered");
    assert_eq!(*issued.lock().unwrap(), 4);

    let token = "$(grep -o 'sk-ant-oat01-[a-z0-9]*' ~/.claude/.credentials.json)";
    let minting = format!(
        "-H \"Authorization: Bearer {token}\" -d x https://api.anthropic.com/api/oauth/claude_cli/create_api_key/"
    );
    let mixed =
        format!("-H \"Authorization: $(printf 'Bearer\\ttheirs') {token}\" -d x https://api.anthropic.com/");
    assert_eq!(
        developer.statuses(&[
            &format!("-H \"Authorization: Bearer {token}\" -d x https://api.anthropic.com/"),
            &minting,
            &mixed
        ]),
        "200 403 403"
    );

    assert_eq!(std::fs::read_to_string(hosts_own).unwrap(), "the host's own");
    let holders = developer.command("grep -rl REAL").arg(developer.home_path("")).ok();
    assert!(holders.lines().count() == 1 && holders.contains("state/logins/session-"), "{holders}");
    assert!(developer.here("provider list").ok().starts_with("claude-login"));
    developer.here("provider remove claude").ok();
    run(&projects[0], "claude").fails().says("403");
    on_path(&developer, developer.here("provider login claude")).ok();
    assert_eq!(run(&projects[0], "claude").ok(), "answered");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_sign_in_inside_a_run_is_a_question_and_a_strangers_refresh_token_is_refused() {
    let (developer, issued) = with_client();
    let run = |script: &str| on_path(&developer, developer.inside(script));
    run(r#"mkdir ~/.claude; echo '{"refresh_token": "theirs"}' > ~/.claude/.credentials.json; claude refresh"#).fails().says("403");
    let signing_in = run("claude auth login").spawn();
    let id = developer.questions(1)[0]["id"].clone();
    developer.here(&format!("approvals allow {id} --always")).fails();
    assert_eq!(developer.answer("deny")["calls"], json!(["sign in to claude"]));
    assert_ne!(signing_in.wait().code(), 0);
    assert_eq!((developer.internet.contacts(), *issued.lock().unwrap()), (vec![], 0));

    let signing_in = run("claude auth login; claude; cat ~/.claude/.credentials.json").spawn();
    developer.answer("allow");
    let seen = signing_in.wait().ok();
    assert!(seen.starts_with("answered") && !seen.contains("REAL"), "{seen}");
    let elsewhere = developer.write(developer.home.join("other/file"), "").with_file_name("");
    run("claude").dir(elsewhere).fails().says("No such file");
}
