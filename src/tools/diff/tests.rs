use super::{network, others, relevant_rules::RelevantRules};
use crate::policy::{
    Probe,
    tests::{policy, probe},
};

fn gained(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|rules| policy(&format!("network: {{{rules}}}")));
    network(&old, &new).into_keys().collect()
}

#[test]
fn a_narrower_rule_hides_no_gain_of_a_wider_one() {
    assert_eq!(gained("allow: [10.0.0.0/24]", "allow: [10.0.0.0/8]"), ["10.0.0.0/8:443"]);
    assert_eq!(gained("allow: [x.a.example]", "allow: ['*.a.example']"), ["*.a.example:443"]);
    assert_eq!(gained("allow: [10.0.0.0/8]", "allow: [10.0.0.0/8, 10.0.0.0/24]"), [""; 0]);
}

#[test]
fn a_block_that_starts_with_internal_addresses_is_tried_on_a_public_one() {
    assert_eq!(gained("default: allow, deny: ['0.0.0.0/0']", "default: allow"), ["0.0.0.0/0:1-65535"]);
}

#[test]
fn a_deny_that_goes_frees_the_conditional_rules_under_it() {
    for (condition, words) in [("process: /opt/git", "from /opt/git"), ("paths: /a/**", "/a/**")] {
        let allow = format!("allow: [{{host: '*.a.example', {condition}}}]");
        let found = gained(&format!("{allow}, deny: [b.a.example]"), &allow);
        assert_eq!(found, [format!("b.a.example:443, {words}")]);
    }
}

#[test]
fn an_allow_that_outranks_a_conditional_deny_is_a_gain() {
    let rules =
        |more| format!("allow: ['*.a.example'{more}], deny: [{{host: '*.a.example', methods: DELETE}}]");
    assert_eq!(gained(&rules(""), &rules(", b.a.example")), ["b.a.example:443, DELETE"]);
}

#[test]
fn each_alternative_of_a_pattern_is_tried() {
    let rule = |paths: &str| format!("allow: [{{host: a.example, paths: ['{paths}']}}]");
    for (old, new) in [("/{a,b}", "/{a,b,c}"), ("/v[12]", "/v[123]"), ("/x", "/*"), ("/a/*", "/a/**")] {
        assert_eq!(gained(&rule(old), &rule(new)), [format!("a.example:443, {new}")]);
        assert_eq!(gained(&rule(new), &rule(old)), [""; 0]);
    }
}

#[test]
fn thousands_of_rules_on_one_host_are_each_reported() {
    let list = |rule: fn(u16) -> String| (1..=2000).map(rule).collect::<Vec<_>>().join(", ");
    let by_port = format!("allow: [{}]", list(|n| format!("'a.example:{n}'")));
    assert_eq!(gained("", &by_port).len(), 2000);
    let by_path = list(|n| format!("{{host: a.example, paths: [/{n}/x]}}"));
    let allowed = format!("allow: [{by_path}]");
    assert_eq!(gained(&format!("{allowed}, deny: [a.example]"), &allowed).len(), 2000);
    assert_eq!(gained(&allowed, &format!("deny: [{by_path}]")), [""; 0]);
}

#[test]
fn a_sieve_decides_as_the_policy_does_and_passes_over_other_paths() {
    let policy = policy(
        "network:
          allow: [{host: a.example, paths: ['/a/**', '/b%20c', '/d/*/e', '/f\\*', '/{g,h}']}, {host: a.example, paths: /other}]
          deny: [{host: a.example, paths: [/A/no, '/a/x/**']}]
          ask: [{host: a.example, methods: PUT}]",
    );
    let rules = RelevantRules::new(&policy.network, policy.network.rules.iter());
    for path in
        ["/a", "/a/no/", "/a/NO", "/a/%78", "/a/y/../x/1", "//a/no", "/b c", "/d/1/e", "/f*", "/h", "/z"]
    {
        for method in ["GET", "PUT"] {
            let probe = Probe { method: Some(method.into()), path: Some(path.into()), ..probe("a.example") };
            assert_eq!(
                rules.probe(&probe).reason.label(),
                policy.network.probe(&probe, false).reason.label(),
                "{probe}"
            );
        }
        assert!(rules.candidates(path).iter().all(|rule| rule.path_patterns() != ["/other"]));
    }
}

fn gained_elsewhere(old: &str, new: &str) -> Vec<String> {
    others(&policy(old), &policy(new)).into_iter().map(|(_, what)| what).collect()
}

#[test]
fn a_denied_path_that_goes_is_a_gain_however_it_is_spelled() {
    let home = std::env::home_dir().unwrap().display().to_string();
    for (granted, denied) in [(".", ".env"), ("src", "./src/key"), ("..", "./key"), (&home, "~/.ssh")] {
        let grant = format!("filesystem:\n  allow: ['{granted}']\n");
        let found = gained_elsewhere(&format!("{grant}  deny: ['{denied}']"), &grant);
        assert_eq!(found, [format!("read {denied}")]);
    }
    assert_eq!(gained_elsewhere("filesystem: {allow: ['~']}", "filesystem: {allow: ['~', .]}"), ["read ."]);
}

#[test]
fn each_variable_that_a_pattern_adds_is_a_gain() {
    for (old, new) in [("AWS_X", "AWS_*"), ("A_KEY", "[AB]_KEY")] {
        let [old_env, new_env] = [old, new].map(|name| format!("env: {{allow: ['{name}']}}"));
        assert_eq!(gained_elsewhere(&old_env, &new_env), [new]);
    }
}
