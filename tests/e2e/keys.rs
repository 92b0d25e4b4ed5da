//! Keys that the sandbox uses and never sees.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::internet::{Authority, Request, Response};
use lab::{Install, Lab};

use crate::{install, lab, text, user_lab};

const KEY: &str = "sk-ant-api03-the-real-key";
const CALL: &str = "curl -sS -H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/";

fn provide(lab: &Lab, providers: &str, network: &str) {
    lab.policy(&format!("{}providers: [{providers}]\n", Install::policy_text("lab", network)));
}

fn with_key() -> Lab {
    let lab = lab(&[]);
    lab.openshell("provider add anthropic").input(format!("{KEY}\n")).ok();
    provide(&lab, "anthropic", "allow: [other.example.com]");
    lab
}

fn last(lab: &Lab) -> Request {
    lab.internet.requests().pop().expect("a request")
}

fn basic(pair: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_placeholder_becomes_the_key_only_at_the_providers_host() {
    let lab = with_key();
    let script = "for version in --http1.1 --http2; do for host in api.anthropic.com other.example.com; do \
        curl -fsS $version -H \"x-api-key: $ANTHROPIC_API_KEY\" https://$host/ >/dev/null; done; done; echo $ANTHROPIC_API_KEY";
    let placeholder = lab.sh(script).ok();
    assert!(placeholder.starts_with("sk-ant-") && placeholder != KEY);
    let requests = lab.internet.requests();
    let sent: Vec<_> = requests.iter().map(|request| request.header("x-api-key").unwrap()).collect();
    assert_eq!(sent, [KEY, &placeholder, KEY, &placeholder]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn other_places_values_ports_and_plain_http_get_no_key() {
    let lab = with_key();
    lab.internet.https(8443, &lab.internet.authority);
    let network = "allow:\n- {host: api.anthropic.com, ports: [80, 443, 8443], inspect: true, credentials: any}\n\
        - {host: other.example.com, inspect: true}";
    provide(&lab, "anthropic", network);
    let placeholder = lab.run("printenv ANTHROPIC_API_KEY").ok();
    let script = r#"set -e; P=$ANTHROPIC_API_KEY; A=api.anthropic.com
        for url in http://$A/ https://$A:8443/ https://other.example.com/; do
            curl -s -H "x-api-key: $P" $url || true
        done
        curl -fsS -X TRACE -H "x-api-key: $P" https://$A/
        curl -fsS -H 'X-HTTP-Method-Override: TRACE' -H "x-api-key: $P" https://$A/
        curl -fsS -H "x-api-key: ${P}Z" -H "x-other: $P" -H 'Authorization: Bearer mine' -d "$P" "https://$A/$P?key=$P""#;
    lab.sh(script).ok();
    let requests = lab.internet.requests();
    assert_eq!(requests.len(), 6);
    assert!(!format!("{requests:?}").contains(KEY));
    let request = last(&lab);
    assert_eq!(request.header("authorization"), Some("Bearer mine"));
    assert_eq!(request.body, placeholder);
    assert_eq!(request.target, format!("/{placeholder}?key={placeholder}"));

    lab.internet.http(8000);
    lab.openshell("provider add anthropic --host api.anthropic.com:8000").input(KEY).ok();
    lab.sh("curl -fsS -H \"x-api-key: $ANTHROPIC_API_KEY\" http://api.anthropic.com:8000/").ok();
    assert_eq!(last(&lab).header("x-api-key"), Some(&*placeholder));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_placeholder_lasts_and_is_worthless_in_another_sandbox() {
    let lab = with_key();
    let placeholder = lab.run("printenv ANTHROPIC_API_KEY").ok();
    lab.openshell("stop").ok();
    assert_eq!(lab.run("printenv ANTHROPIC_API_KEY").ok(), placeholder);
    lab.write_home(
        "policies/two.yaml",
        Install::policy_text("two", "allow: []") + "providers: [anthropic]\n",
    );
    lab.sh(CALL).flags(&format!("--sandbox two --env ANTHROPIC_API_KEY={placeholder}")).ok();
    assert_eq!(last(&lab).header("x-api-key"), Some(&*placeholder));
    let authority = |sandbox| lab.run("cat /run/openshell/ca.crt").flags(sandbox).ok();
    assert_ne!(authority("--sandbox two"), authority("--sandbox lab"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_profile_puts_its_key_where_the_vendor_wants_it() {
    let lab = lab(&[]);
    let names = "anthropic, brave, gemini, github, openai, perplexity, slack, slack-app, telegram";
    for name in names.split(", ") {
        lab.openshell(&format!("provider add {name}")).input(format!("1:real-{name}")).ok();
    }
    lab.openshell("provider add acme --env ACME --host acme.example.com --header X-Acme")
        .input("1:real-acme")
        .ok();
    provide(&lab, &format!("{names}, acme"), "allow: []");
    let bearer = "authorization: Bearer";
    let headers = [
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com", "x-api-key:"),
        ("brave", "BRAVE_API_KEY", "api.search.brave.com", "x-subscription-token:"),
        ("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com", "x-goog-api-key:"),
        ("github", "GH_TOKEN", "api.github.com", "authorization: token"),
        ("openai", "OPENAI_API_KEY", "api.openai.com", bearer),
        ("perplexity", "PERPLEXITY_API_KEY", "api.perplexity.ai", bearer),
        ("slack", "SLACK_BOT_TOKEN", "slack.com", bearer),
        ("slack-app", "SLACK_APP_TOKEN", "slack.com", bearer),
        ("acme", "ACME", "acme.example.com", "x-acme:"),
    ];
    for (name, variable, host, start) in headers {
        lab.sh(&format!("curl -fsS -H \"{start} ${variable}\" https://{host}/")).ok();
        let (header, scheme) = start.split_once(':').unwrap();
        assert_eq!(last(&lab).header(header), Some(format!("{scheme} 1:real-{name}").trim()));
    }
    for (url, target) in [
        ("generativelanguage.googleapis.com/m?alt=sse&key=$GEMINI_API_KEY", "/m?alt=sse&key=1:real-gemini"),
        ("api.telegram.org/bot$TELEGRAM_BOT_TOKEN/getMe", "/bot1:real-telegram/getMe"),
        ("api.telegram.org/file/bot$TELEGRAM_BOT_TOKEN/a.jpg", "/file/bot1:real-telegram/a.jpg"),
    ] {
        lab.sh(&format!("curl -fsS \"https://{url}\"")).ok();
        assert_eq!(last(&lab).target, target);
    }
    lab.allowed("api.telegram.org", 443);
    assert!(!lab.openshell("logs policy --json").ok().contains("real-"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn git_clones_a_private_repository() {
    let lab = lab(&[]);
    lab.openshell("provider add github").input("ghp_the-real-token").ok();
    lab.policy(&format!(
        "{}providers: [github]\nenv: {{allow: [PATH, \"GIT_*\"]}}\n",
        Install::policy_text("lab", "allow: []")
    ));
    let serve = crate::repository(&lab, "/me/repo.git/");
    lab.internet.route("/me/repo.git/", move |request| {
        if request.header("authorization") != Some(&basic("x-access-token:ghp_the-real-token")) {
            return Response::new("").status(401).header("www-authenticate", "Basic realm=\"GitHub\"");
        }
        serve(request)
    });
    let clone =
        lab.sh("git clone -q https://github.com/me/repo.git copy && cat copy/README && git config my.own");
    let clone = clone.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", "my.own");
    assert_eq!(clone.env("GIT_CONFIG_VALUE_0", ", and kept").ok(), "cloned, and kept");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn headers_and_trailers_that_repeat_the_key_get_the_placeholder_back() {
    let lab = lab(&[]);
    lab.openshell("provider add github").input("ghp_the-real-token").ok();
    provide(&lab, "github", "allow: []");
    lab.internet.route("/", |request| {
        let seen = format!("/next?from={}", request.header("authorization").unwrap());
        Response::stream(|body| body.trailer("grpc-message", "bad ghp_the-real-token"))
            .header("location", &seen)
    });
    let placeholder = lab.run("printenv GH_TOKEN").ok();
    for sent in [format!("Bearer {placeholder}"), basic(&format!("me:{placeholder}"))] {
        let reply = lab
            .run("curl -fsS --http2 -D - https://api.github.com/ -H")
            .arg(format!("Authorization: {sent}"))
            .ok();
        assert_ne!(last(&lab).header("authorization"), Some(&*sent));
        assert!(reply.contains(&format!("from={}", sent.trim_end_matches('='))), "{reply}");
        assert!(reply.contains(&format!("grpc-message: bad {placeholder}")), "{reply}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_server_that_fails_verification_is_sent_nothing() {
    let lab = lab(&[]);
    lab.internet.https(8443, &Authority::new());
    lab.openshell("provider add acme --env ACME --host acme.example.com:8443").input(KEY).ok();
    provide(&lab, "acme", "allow: []");
    let call =
        "curl -ksS -w '%{http_code}' -H \"Authorization: Bearer $ACME\" https://acme.example.com:8443/";
    lab.sh(call).exits(0).says("certificate").says("502");
    assert!(text(&lab.allowed("acme.example.com", 8443), "error").contains("certificate"));
    assert!(lab.internet.requests().is_empty());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_key_is_replaced_and_removed_on_an_open_connection() {
    let lab = with_key();
    let mut agent = lab.agent();
    agent.ask("(c := __import__('http.client').client.HTTPSConnection('api.anthropic.com'))");
    let call = "c.request('GET', '/', headers={'x-api-key': os.environ['ANTHROPIC_API_KEY']}) or \
        ((r := c.getresponse()).read() and r.status)";
    assert_eq!(agent.ask(call), "200");
    lab.openshell("provider add anthropic").input("sk-ant-the-next-key").ok();
    assert_eq!(agent.ask(call), "200");
    lab.openshell("provider remove anthropic").ok();
    assert_eq!(agent.ask(call), "502");
    let requests = lab.internet.requests();
    let sent: Vec<_> = requests.iter().map(|request| request.header("x-api-key").unwrap()).collect();
    assert_eq!(sent, [KEY, "sk-ant-the-next-key"]);
    assert_eq!(lab.internet.contacts().len(), 1);
    lab.run("true").exits(125).says("openshell provider add anthropic");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_key_from_the_environment_is_not_stored_and_stays_outside() {
    for lab in [lab(&[]), user_lab(&[])] {
        lab.openshell("provider add anthropic --from-env CI_VALUE").ok();
        let rest = "providers: [anthropic]\nenv: {allow: [PATH, \"CI_*\"], deny: [\"*_KEY\"]}\n";
        lab.policy(&(Install::policy_text("lab", "allow: []") + rest));
        let script = format!("{CALL}; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; true");
        let seen = lab.sh(&script).env("CI_VALUE", KEY).env("CI_URL", format!("https://a/?k={KEY}")).ok();
        assert_eq!(last(&lab).header("x-api-key"), Some(KEY));
        assert!(seen.contains("CI_VALUE=sk-ant-") && !seen.contains(KEY), "{seen}");
        lab.command(&format!("grep -rqD skip {KEY}")).arg(lab.home_path("")).exits(1);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_command_is_asked_once_and_its_failure_tells_nothing() {
    let lab = with_key();
    let (vault, count) =
        (lab.write(lab.home.join("vault"), format!("{KEY}\nuser: me\n")), lab.home.join("count"));
    let add = |command: String| lab.openshell("provider add anthropic --from-command").arg(command).ok();
    add(format!("echo >> {}; cat {}", count.display(), vault.display()));
    // `add` runs it too, for the key's shape.
    fs::remove_file(&count).unwrap();
    lab.sh(&format!("{CALL} & {CALL} & {CALL}; wait")).ok();
    assert_eq!(
        lab.internet.requests().iter().filter(|sent| sent.header("x-api-key") == Some(KEY)).count(),
        3
    );
    assert_eq!(fs::read_to_string(count).unwrap(), "\n");

    add(format!("cat {0}; cat {0} >&2; exit 3", vault.display()));
    let reply = lab.sh(CALL).ok();
    assert!(reply.contains("its command failed") && !reply.contains(KEY), "{reply}");
    assert_eq!(lab.internet.requests().len(), 3);
    lab.command(&format!("grep -rqD skip {KEY}")).arg(lab.home_path("")).exits(1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_stored_key_is_in_one_private_file_and_no_report() {
    let lab = with_key();
    lab.sh(CALL).ok();
    lab.allowed("api.anthropic.com", 443);
    let file = lab.home_path("state/providers.json");
    assert_eq!(
        lab.command(&format!("grep -rlD skip {KEY}")).arg(lab.home_path("")).ok(),
        file.to_str().unwrap()
    );
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    for report in
        ["provider list", "provider list --json", "status --json", "policy show --active", "logs policy"]
    {
        assert!(!lab.openshell(report).ok().contains(KEY), "{report}");
    }
    let search = "grep -rlD skip --exclude=openshell -e the-real-key -e 'PRIVATE KEY' /run /tmp /etc/ssl/certs/ca-certificates.crt";
    let found = lab.run("sh -c").arg(format!("{search} {}; echo searched", lab.home.display())).ok();
    assert_eq!(found, "searched");
}

#[test]
fn a_key_given_in_the_wrong_way_is_refused_and_not_repeated() {
    let install = install();
    for (line, input, why) in [
        (format!("anthropic {KEY}"), String::new(), "standard input"),
        (format!("anthropic --from-env {KEY}"), String::new(), "variable's name"),
        ("anthropic".into(), format!("Bearer {KEY}"), "one word"),
        ("anthropic".into(), format!("ANTHROPIC_API_KEY={KEY}"), "give only what follows"),
        ("anthropic".into(), String::new(), "empty"),
        ("acme".into(), KEY.into(), "--env and --host"),
        ("acme --env A --host *.github.io".into(), KEY.into(), "anyone can get a name"),
        ("acme --env A --host a.example.com:80".into(), KEY.into(), "only over TLS"),
    ] {
        let output = install.openshell(&format!("provider add {line}")).input(input).exits(2);
        assert!(!output.says(why).stderr.contains(KEY));
    }
    assert_eq!(install.openshell("provider list --json").json(), serde_json::json!([]));
}
