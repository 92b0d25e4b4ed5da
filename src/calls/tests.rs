use serde_json::json;

use super::*;

const ALL: Readers = Readers { mcp: true, graphql: true, repositories: true };
const REPOSITORIES: Readers = Readers { mcp: false, graphql: false, repositories: true };

/// `line` is such as `POST host /path?query`.
fn calls(
    readers: Readers,
    line: &str,
    headers: &[(&'static str, &'static str)],
    body: &[u8],
) -> Result<Vec<Call>, Unreadable> {
    let [method, host, target] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let usual = [("content-type", media_type_for(path).unwrap_or("application/json"))];
    let (host, headers) =
        (host.parse().unwrap(), if headers.is_empty() { &usual } else { headers }.iter().copied().collect());
    let head = Head {
        host: &host,
        methods: vec![method],
        paths: &[path.into()],
        query,
        headers: &headers,
        has_body: !body.is_empty(),
    };
    readers.read(&head, body)
}

fn named(line: &str, body: &str) -> Result<String, Unreadable> {
    Ok(calls(ALL, line, &[], body.as_bytes())?.iter().map(Call::to_string).collect::<Vec<_>>().join(", "))
}

fn pkt(line: &str) -> String {
    format!("{:04x}{line}", line.len() + 4)
}

#[test]
fn a_tool_is_found_however_its_json_is_written() {
    for body in [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"send"}}"#,
        r#" [ {"params":{"n\u0061me":"s\u0065nd"},"method":"tools\/call"} ] "#,
    ] {
        assert_eq!(named("POST a.example /mcp", body).as_deref(), Ok("tool send"));
    }
}

#[test]
fn what_a_server_could_read_in_another_way_is_refused() {
    for body in [
        r#"{"method":"tools/call","params":{"name":"search","name":"send"}}"#,
        r#"{"method":"tools/call","params":{"name":"search","Name":"send"}}"#,
        r#"{"method":"tools/call","params":{"name":"search"},"paramſ":{"name":"send"}}"#,
        r#"{"METHOD":"tools/call","params":{"name":"send"}}"#,
        r#"{"method":"Tools/Call","params":{"name":"send"}}"#,
        r#"{"method":["tools/call"],"params":{"name":"send"}}"#,
        r#"{"method":"tools/call","params":["send"]}"#,
        r#"{"method":"tools/call","params":{"name":"send\u0000"}}"#,
        r#"{"method":"ping"}{"method":"tools/call","params":{"name":"send"}}"#,
        r#"[[{"method":"tools/call","params":{"name":"send"}}]]"#,
        "\u{feff}{}",
        r#"{"query":"{a}","Query":"mutation{b}"}"#,
        r#"{"query":"{a} # \r mutation{b}"}"#,
        r#"{"query":"{a}","extensions":{"persistedQuery":{}}}"#,
        r#"{"query":"{...F} fragment F on Q{a} fragment F on Q{b}"}"#,
        r#"{"query":"mutation{a(x:1,x:2)}"}"#,
        r#"{"query":"{a}","variables":"{}"}"#,
        &format!(r#"{{"query":"{}"}}"#, "{a".repeat(20_000)),
        &format!(r#"{{"query":"{{a(x:{})}}"}}"#, "[".repeat(20_000)),
        &format!("[{}0]", "0,".repeat(200_000)),
    ] {
        assert!(named("POST a.example /api", body).is_err(), "{body:.80}");
    }
    let call = br#"{"method":"tools/call","params":{"name":"search"},"x":"&method=a"}"#;
    for header in [
        ("content-encoding", "gzip"),
        ("content-type", "application/json; charset=utf-7"),
        ("content-type", "application/x-www-form-urlencoded"),
        ("mcp-name", "send"),
        ("upgrade", "websocket"),
    ] {
        let headers = [("content-type", "application/json"), header];
        assert!(calls(ALL, "POST a.example /mcp", &headers, call).is_err(), "{header:?}");
    }
    assert!(calls(ALL, "POST a.example /mcp", &[("accept", "*/*")], call).is_err());
    let expanding = json!({"query": format!("mutation{{a(x:[{}])}}", "$v ".repeat(1000)), "variables": {"v": "a".repeat(4000)}});
    assert!(named("POST a.example /graphql", &json!([expanding, expanding, expanding]).to_string()).is_err());
    assert!(named("POST a.example /graphql?query=mutation{b}", r#"{"query":"{a}"}"#).is_err());
    assert!(named("GET a.example /graphql?query={a}&query=mutation{b}", "").is_err());
}

#[test]
fn every_top_field_of_every_operation_is_a_call() {
    let query = "query A { a } mutation B { safe: b ...F ... on M { c } } fragment F on M { d ...F }";
    let body = json!({ "query": query, "operationName": "A" }).to_string();
    assert_eq!(
        named("POST a.example /graphql", &body).unwrap(),
        "query:a, mutation:b, mutation:c, mutation:d"
    );
    assert_eq!(named("GET a.example /graphql?query=mutation%7Bb%7D", "").unwrap(), "mutation:b");
}

#[test]
fn a_mutation_on_github_names_its_objects_by_literal_variable_or_default() {
    let query = r#"mutation($a: ID, $b: ID = "B") { addComment(input: {subjectId: $a, labelIds: [$b, "\u0043"], clientMutationId: "x"}) { x } }"#;
    let body = json!({ "query": query, "variables": { "a": "A" } }).to_string();
    let [call] = &calls(REPOSITORIES, "POST api.github.com /graphql", &[], body.as_bytes()).unwrap()[..]
    else {
        panic!()
    };
    assert_eq!((call.effect, call.nodes.join(" ")), (Effect::Write, "B C A".into()));

    let (mine, theirs) =
        (json!({"nameWithOwner": "Me/App"}), json!({"repository": {"nameWithOwner": "x/y"}}));
    assert_eq!(github::repository_of([&mine, &json!({"__typename": "User"})].into_iter()).unwrap(), "me/app");
    assert_eq!(github::repository_of([&mine, &theirs].into_iter()), None);
    assert_eq!(github::repository_of([&mine, &Value::Null].into_iter()), None);
}

#[test]
fn a_path_on_github_tells_its_repository_and_effect() {
    for (line, repository, effect) in [
        ("GET github.com /Me/App.git/info/refs", "me/app", Effect::Read),
        ("POST github.com /me/app/git-upload-pack", "me/app", Effect::Read),
        ("POST github.com /me/app/upload/main/git-upload-pack", "me/app", Effect::Other),
        ("POST api.github.com /repos/me/app/issues", "me/app", Effect::Write),
        ("POST api.github.com /repos/x/y/contents/git-upload-pack", "x/y", Effect::Other),
        ("POST api.github.com /repos/me/app/keys", "me/app", Effect::Other),
        ("PATCH api.github.com /repos/me/app", "me/app", Effect::Other),
        ("DELETE api.github.com /repos/me/app/releases/1", "me/app", Effect::Delete),
        ("POST api.github.com /gists", "", Effect::Other),
    ] {
        let call = calls(REPOSITORIES, line, &[], b"").unwrap().remove(0);
        assert_eq!((call.repository.as_deref().unwrap_or(""), call.effect), (repository, effect), "{line}");
    }
}

#[test]
fn a_push_gives_the_same_updates_in_whatever_pieces_it_comes() {
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..300 {
        let (mut body, mut expected) = (pkt(&format!("shallow {}\n", "a".repeat(40))), Vec::new());
        for number in 0..random.usize(1..6) {
            let (digit, verb) = if random.bool() { ("0", "delete") } else { ("b", "push") };
            let end = if number == 0 { "\0 report-status" } else { ["", "\n"][random.usize(..2)] };
            body += &pkt(&format!("{} {} refs/heads/{number}{end}", "a".repeat(40), digit.repeat(40)));
            expected.push(format!("{verb} refs/heads/{number} in me/app"));
        }
        body += "0000PACK";
        let (mut have, mut reached) = (0, 0);
        while !has_push_commands(&body.as_bytes()[..have], &mut reached) {
            have = (have + random.usize(1..70)).min(body.len());
        }
        let read =
            calls(REPOSITORIES, "POST a.example /me/app.git/git-receive-pack", &[], &body.as_bytes()[..have]);
        assert_eq!(read.unwrap().iter().map(Call::to_string).collect::<Vec<_>>(), expected);
    }
    for body in [pkt("push-cert\0") + "0000", pkt("a b refs/heads/x") + "0000", "0001".into(), "00".into()] {
        assert!(calls(REPOSITORIES, "POST a.example /x/git-receive-pack", &[], body.as_bytes()).is_err());
    }
}

#[test]
fn a_write_does_not_become_a_read_by_looking_like_one() {
    let json = [("content-type", "application/json")];
    for (line, body) in [
        ("POST api.github.com /gists", r#"{"query":"{a}"}"#),
        ("POST api.github.com /gists/graphql", r#"{"query":"{a}"}"#),
        ("DELETE api.github.com /repos/me/app?query={a}", ""),
        ("PUT a.example /graphql", r#"{"query":"{a}"}"#),
        ("POST a.example /api/v1/repos/x/y/contents/git-upload-pack", "{}"),
        ("POST a.example /api/v1/repos/x/y/contents/info/lfs/objects/batch", r#"{"operation":"download"}"#),
    ] {
        let found = calls(ALL, line, &json, body.as_bytes()).unwrap();
        assert!(found.iter().any(|call| call.effect != Effect::Read), "{line}");
    }
}
