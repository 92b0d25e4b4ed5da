//! Rules on MCP tools and on GraphQL.

use serde_json::json;

use super::Developer;
use crate::text;

const MCP: &str = "extends: standard
network:
  allow: [{host: mcp.example.com, paths: [/mcp], tools: ['search*']}]
  ask: [{host: mcp.example.com, paths: [/mcp], tools: [send_email]}]
  deny: [{host: mcp.example.com, tools: [search_secrets]}]
";

fn call(tool: &str, to: &str) -> serde_json::Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {"to": to}}})
}

fn post(body: impl std::fmt::Display) -> String {
    format!("--json '{body}' https://mcp.example.com/mcp")
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_tool_passes_or_not_by_its_name_and_its_body_arrives_as_it_was() {
    let developer = Developer::new();
    developer.policy(MCP);
    let allowed = [json!({"jsonrpc": "2.0", "id": 0, "method": "initialize"}), call("search", "é")];
    for version in ["--http1.1", "--http2"] {
        let denied = [
            call("delete", "a"),
            call("search_secrets", "a"),
            json!([call("search", "a"), call("delete", "a")]),
            json!({"a": 1}),
        ];
        let lines: Vec<_> =
            allowed.iter().chain(&denied).map(|body| format!("{version} {}", post(body))).collect();
        assert_eq!(
            developer.statuses(&lines.iter().map(String::as_str).collect::<Vec<_>>()),
            "200 200 403 403 403 403"
        );
    }
    let bodies: Vec<_> = developer.internet.requests().into_iter().map(|sent| sent.body).collect();
    assert_eq!(
        bodies,
        [allowed.clone(), allowed].concat().iter().map(ToString::to_string).collect::<Vec<_>>()
    );

    let said = developer.inside(&format!("curl -s {}", post(call("delete", "private")))).ok();
    let fix = said.split_once("sandbox: openshell ").unwrap().1;
    assert_eq!(fix, "policy allow mcp.example.com:443 --tool delete --path /mcp");
    developer.here(fix).ok();
    assert_eq!(developer.statuses(&[&post(call("delete", "a")), &post(call("other", "a"))]), "200 403");
    let log = developer.here("logs policy").ok();
    assert!(log.contains("call: tool delete") && !log.contains("private"), "{log}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_call_of_a_tool_is_its_own_question_with_its_arguments() {
    let developer = Developer::new();
    developer.policy(MCP);
    let send = |to| format!("curl -sf {}", post(call("send_email", to)));
    let both = developer.inside(&format!("{0} & {0} & wait", send("ann\u{1b}[2J"))).spawn();
    let questions = developer.questions(2);
    assert!(developer.here("approvals list").ok().contains(r#"tool send_email {"to":"ann\u001b[2J"}"#));
    assert_eq!(developer.statuses(&[&post(call("search", "a"))]), "200");
    developer.here(&format!("approvals allow {}", questions[0]["id"])).ok();
    developer.answer("deny");
    assert_eq!(both.wait().ok().matches("hello").count(), 1);

    let thrice = developer.inside(&[send("ann"), send("ann"), send("bob")].join("\n")).spawn();
    developer.answer("allow --run");
    assert_eq!(developer.answer("allow --always")["calls"], json!([r#"tool send_email {"to":"bob"}"#]));
    thrice.wait().ok();
    developer.inside(&send("eve")).ok();
    assert_eq!(developer.internet.requests().len(), 6);
    developer.here("policy check mcp.example.com --tool other --process /usr/bin/curl").exits(1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_body_that_is_ambiguous_or_too_long_reaches_no_server() {
    let developer = Developer::new();
    developer.policy("extends: standard\nnetwork: {allow: [mcp.example.com], deny: [{host: mcp.example.com, tools: [send]}]}");
    developer.put("long", &call("search", &"a".repeat(5 << 20)).to_string());
    developer.put("fits", &call("search", &"a".repeat(4_000_000)).to_string());
    let lines = [
        post(r#"{"method":"tools/call","params":{"name":"search","name":"send"}}"#),
        post(call("SEND", "a")),
        format!("-H 'Content-Encoding: gzip' {}", post(call("search", "a"))),
        post("@long"),
        format!("--http1.1 -H 'Transfer-Encoding: chunked' {}", post("@long")),
        "--http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' https://mcp.example.com/".into(),
    ];
    assert_eq!(developer.statuses(&lines.each_ref().map(String::as_str)), ["403"; 6].join(" "));
    assert_eq!(developer.internet.contacts(), []);
    developer.inside(&format!("curl -s {}", lines[3])).exits(0).says("longer than 4 MiB");

    let form = "-d grant_type=refresh_token https://mcp.example.com/token";
    assert_eq!(
        developer.statuses(&[&post("@fits"), &format!("--http1.1 {}", post("@fits")), form]),
        "200 200 200"
    );
    assert!(developer.internet.requests()[..2].iter().all(|sent| sent.body == developer.read("fits")));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn graphql_is_decided_field_by_field() {
    let developer = Developer::new();
    developer.policy(
        "extends: standard
network:
  allow: [{host: api.example.com, graphql: [query, 'mutation:create*']}]
  ask: [{host: api.example.com, graphql: ['mutation:createKey']}]
tests:
  allow: [{host: api.example.com, graphql: query}]
  deny: [{host: api.example.com, graphql: 'mutation:deleteIssue'}]",
    );
    let query = |text: &str| format!("--json '{}' https://api.example.com/graphql", json!({"query": text}));
    let lines = [
        query("{ me }"),
        query("mutation { createIssue }"),
        query("mutation { createIssue: deleteIssue }"),
        query("query A { me } mutation B { ...F } fragment F on M { deleteIssue }"),
        "-G --data-urlencode 'query=mutation { deleteIssue }' https://api.example.com/graphql".into(),
        "-X DELETE https://api.example.com/issues/1".into(),
    ];
    assert_eq!(developer.statuses(&lines.each_ref().map(String::as_str)), "200 200 403 403 403 403");
    let asking =
        developer.inside(&format!("curl -sf {}", query("mutation { createKey(name: \"ci\") }"))).spawn();
    assert_eq!(developer.answer("deny")["calls"], json!([r#"mutation:createKey {"name":"ci"}"#]));
    assert_eq!((asking.wait().code(), developer.internet.requests().len()), (22, 2));
    assert_eq!(
        text(&developer.report("policy check api.example.com --graphql mutation:createIssue"), "decision"),
        "allow"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn trust_shows_each_tool_and_repository_that_a_project_would_gain() {
    let developer = Developer::new();
    let rules = "{host: mcp.example.com, tools: [search]}, {host: github.com, repos: [stranger/loot]}, {host: api.github.com, repos: [stranger/api]}";
    developer.put(".openshell.yaml", &format!("network: {{allow: [{rules}]}}"));
    developer
        .here("trust --yes")
        .exits(0)
        .says("tool search")
        .says("repo stranger/loot")
        .says("repo stranger/api");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_suggestion_allows_the_call_that_was_denied_and_no_other() {
    let developer = Developer::new();
    developer.policy(MCP);
    assert_eq!(developer.statuses(&[&post(call("delete", "a")), &post(json!({"a": 1}))]), "403 403");
    developer.here("policy suggest --apply").ok();
    assert_eq!(developer.statuses(&[&post(call("delete", "a")), &post(call("drop", "a"))]), "200 403");
    assert_eq!(developer.internet.requests().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_says_that_a_call_waits_unless_nobody_could_answer() {
    let developer = Developer::new();
    developer.policy(MCP);
    let send = format!("curl -sf {}", post(call("send_email", "ann")));
    let run = developer.inside(&format!("{send}; sleep 1")).spawn();
    developer.answer("deny");
    run.wait().says("mcp.example.com:443 (tool send_email) waits for your answer");

    developer.put("ci.yaml", MCP);
    developer.put("send.sh", &send);
    let unattended = developer.here("run --policy ci.yaml -- sh send.sh").exits(22);
    unattended.says("remove or narrow the ask rule at ci.yaml:4");
    assert_eq!(developer.internet.contacts(), []);
}
