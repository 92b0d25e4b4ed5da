use super::*;

const CALLS: &str = "network:
  allow:
    - {host: mcp.example, paths: [/mcp], tools: [search]}
    - {host: git.example, repos: [me/*], refs: [agent/*]}
  ask: [{host: mcp.example, paths: [/mcp], tools: [send]}]
";

fn hint(target: &str, request: Option<(&str, &str)>, label: &str) -> String {
    let (method, path) = request.map(|(method, path)| (method.into(), path.into())).unzip();
    policy(CALLS).verdict(&Probe { method, path, call: ByCall::of_label(label), ..probe(target) }).hint
}

#[test]
fn a_hint_never_lifts_the_limits_on_calls() {
    let allow = |flags| format!("openshell policy allow {flags}");
    assert_eq!(hint("mcp.example:443", None, "tool drop"), allow("mcp.example:443 --tool drop --path /mcp"));
    assert_eq!(hint("mcp.example:443", None, "tool send"), "remove or narrow the ask rule at main.yaml:5");
    assert!(hint("mcp.example:443", Some(("POST", "/mcp")), "").starts_with("add a rule"));
    assert_eq!(
        hint("mcp.example:443", Some(("POST", "/token")), ""),
        allow("mcp.example:443 --method POST --path /token")
    );
    assert_eq!(
        hint("git.example:443", None, "push main in me/app"),
        allow("git.example:443 --repo me/app --ref refs/heads/main")
    );
    assert_eq!(
        hint("git.example:443", Some(("GET", "/a/b.git/info/refs")), ""),
        allow("git.example:443 --repo a/b --path /a/b.git/info/refs --path /a/b.git/git-upload-pack")
    );
}

#[test]
fn no_hint_offers_to_open_a_metadata_service() {
    let hint = |target: &str| {
        policy(CALLS).hint(Some(&target.parse().unwrap()), None, None, &Reason::Builtin(Builtin::INTERNAL))
    };
    for target in ["169.254.169.254:80", "[fd00:ec2::254]:80", "metadata.google.internal:80"] {
        assert!(!hint(target).contains("policy allow"), "{target}");
    }
    assert_eq!(hint("10.0.0.1:80"), "openshell policy allow 10.0.0.1:80");
}

#[test]
fn a_host_of_a_provider_that_is_not_listed_names_the_provider() {
    let providers = [("work".into(), vec![("packages.example".parse().unwrap(), 443)])].into();
    let folder = Folder { providers, with_keys: ["work".into()].into(), ..folder(&[(MAIN, CALLS)]) };
    let verdict = folder.load().valid().unwrap().get(None).unwrap().verdict(&probe("packages.example:443"));
    assert!(verdict.hint.contains("`providers: [work]`"), "{}", verdict.hint);
}

#[test]
fn a_ref_in_a_spelling_that_no_push_has_is_an_error() {
    for (text, meant) in
        [("origin/prod", "prod"), ("tags/*", "refs/tags/*"), (":main", "main"), ("+main", "main")]
    {
        let yaml = format!("network: {{deny: [{{host: git.example, refs: ['{text}']}}]}}");
        let problems = folder(&[(MAIN, &yaml)]).load().problems.to_string();
        assert!(problems.contains(&format!("did you mean {meant:?}")), "{problems}");
    }
    policy("network: {deny: [{host: git.example, refs: [refs/heads/origin/x, feature/a]}]}");
}
