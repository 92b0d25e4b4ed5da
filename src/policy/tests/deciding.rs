use super::*;
use crate::net::Host;
use Outcome::{Allow, Ask, Audit, Deny};

#[test]
fn the_most_specific_host_wins_and_deny_wins_a_tie() {
    let policy = policy(
        r#"network:
  allow: [app.ngrok.io, "*.slack.com", "*.a.example", tie.example, "api-*.b.example", 198.51.100.0/24]
  ask: ["*.q.a.example"]
  deny: ["*.ngrok.io", files.slack.com, tie.example, 198.51.100.128/25]"#,
    );
    for (target, expected) in [
        ("app.ngrok.io", Allow),
        ("app.ngrok.io:80", Deny),
        ("x.ngrok.io", Deny),
        ("A.B.Slack.com.", Allow),
        ("slack.com", Deny),
        ("notslack.com", Deny),
        ("files.slack.com", Deny),
        ("x.q.a.example", Ask),
        ("tie.example", Deny),
        ("api-1.b.example", Allow),
        ("api-1.x.b.example", Deny),
        ("198.51.100.1", Allow),
        ("[::ffff:198.51.100.200]", Deny),
    ] {
        assert_eq!(outcome(&policy, target), expected, "{target}");
    }
}

#[test]
fn the_index_agrees_with_trying_every_rule_in_any_order() {
    let mut rng = fastrand::Rng::with_seed(7);
    let name = |rng: &mut fastrand::Rng, labels: &[&str]| {
        let parts: Vec<_> = (0..rng.usize(1..4)).map(|_| labels[rng.usize(..labels.len())]).collect();
        format!("{}.example", parts.join("."))
    };
    for _ in 0..150 {
        let mut rules: Vec<_> = (0..rng.usize(1..12))
            .map(|_| {
                (
                    Action::ALL[rng.usize(..3)],
                    name(&mut rng, &["a", "ab", "*", "a*", "*b", "a*b*"]),
                    rng.u16(1..3),
                )
            })
            .collect();
        rng.shuffle(&mut rules);
        let list = |key: &str| {
            let items = rules
                .iter()
                .filter(|(action, ..)| action.0 == key)
                .map(|(_, host, port)| format!("\"{host}:{port}\""));
            format!("  {key}: [{}]\n", items.collect::<Vec<_>>().join(", "))
        };
        let policy = policy(&format!("network:\n{}{}{}", list("allow"), list("ask"), list("deny")));
        for _ in 0..30 {
            let (host, port) = (name(&mut rng, &["a", "b", "ab", "abb"]), rng.u16(1..3));
            // The reference reads a pattern as a path glob over the labels.
            let matches = |pattern: &str| {
                let glob = pattern.strip_prefix("*.").map_or(pattern.into(), |rest| format!("**.*.{rest}"));
                let glob = globset::GlobBuilder::new(&glob.replace('.', "/"))
                    .literal_separator(true)
                    .build()
                    .unwrap();
                glob.compile_matcher().is_match(host.replace('.', "/"))
            };
            let length = |pattern: &str| {
                if pattern.contains('*') { pattern.replace('*', "").len() as i32 } else { 999 }
            };
            let winner = rules
                .iter()
                .filter(|rule| rule.2 == port && matches(&rule.1))
                .min_by_key(|rule| (-length(&rule.1), rule.0.1));
            assert_eq!(
                outcome(&policy, &format!("{host}:{port}")),
                winner.map_or(Deny, |rule| rule.0.1.into()),
                "{host} {rules:?}"
            );
        }
    }
}

#[test]
fn a_name_leads_to_an_internal_address_only_when_the_policy_says_so() {
    let policy = policy(
        "network:
  default: allow
  allow: [{host: nas.example, private: true}, 10.1.0.0/16]
  deny: [203.0.113.0/24, 10.9.9.9]",
    );
    let refused = |name: &str, address: &str, own| {
        let host: Host = name.parse().unwrap();
        let query = Query { audit: true, ..Query::new(&host, 443, Program::Unknown) };
        policy
            .network
            .refuses(&query, &policy.network.decide(&query), address.parse().unwrap(), own)
            .map(|r| r.label())
    };
    let internal = Some(Builtin::INTERNAL.label.to_owned());
    assert_eq!(refused("a.example", "192.0.2.1", false), None);
    assert_eq!(refused("a.example", "192.0.2.1", true), internal);
    assert_eq!(refused("192.0.2.1", "192.0.2.1", true), internal);
    assert_eq!(refused("a.example", "10.0.0.1", false), internal);
    assert_eq!(refused("a.example", "10.1.0.1", false), None);
    assert_eq!(refused("nas.example", "10.0.0.1", false), None);
    assert_eq!(refused("nas.example", "10.9.9.9", false).unwrap(), "network.deny=10.9.9.9");
    assert_eq!(refused("a.example", "64:ff9b::cb00:7101", false).unwrap(), "network.deny=203.0.113.0/24");
    assert_eq!(outcome(&policy, "10.0.0.1"), Deny);
    assert_eq!(outcome(&policy, "localhost"), Deny);
}

#[test]
fn only_a_rule_that_names_loopback_opens_it() {
    let policy = policy(r#"network: {allow: ["localhost:11434", "127.0.0.1:5432", "0.0.0.0/0:22"]}"#);
    assert_eq!(policy.network.host_ports().to_string(), "5432,11434");
    assert_eq!(outcome(&policy, "[::1]:11434"), Allow);
    assert_eq!(outcome(&policy, "localhost:22"), Deny);
}

#[test]
fn a_name_resolves_if_some_port_passes() {
    let policy = policy(
        r#"network:
  allow: [{host: "*.a.example", ports: 20-22}, 192.0.2.0/24]
  deny: [{host: b.a.example, ports: 20-21}, c.a.example]"#,
    );
    let best = |name: &str, audit| policy.network.best_for(&name.parse().unwrap(), audit).outcome;
    assert_eq!([best("b.a.example", false), best("c.a.example", true)], [Allow, Deny]);
    assert_eq!([best("other.example", false), best("other.example", true)], [Deny, Audit]);
}

#[test]
fn an_unknown_program_gets_no_allow_and_every_deny() {
    let policy = policy(
        r#"network:
  allow: [{host: git.example, process: /opt/x/git}, open.example]
  deny: [{host: open.example, process: "/opt/*/curl"}]"#,
    );
    let decide = |host: &str, program| {
        policy.network.decide(&Query::new(&host.parse().unwrap(), 443, program)).outcome
    };
    let (helper, curl) = (["/opt/x/helper".into(), "/opt/x/git".into()], ["/opt/x/curl".into()]);
    for (program, git, open) in [
        (Program::Known(&helper), Allow, Allow),
        (Program::Known(&curl), Deny, Deny),
        (Program::Unknown, Deny, Deny),
    ] {
        assert_eq!((decide("git.example", program), decide("open.example", program)), (git, open));
    }
}

#[test]
fn path_rules_hold_however_a_server_reads_the_path() {
    let policy = policy(
        r#"network:
  allow: [{host: a.example, methods: GET}, {host: a.example, methods: [POST], paths: ["/repos/me/**"]}]
  deny: [{host: a.example, paths: ["/admin/**"]}]"#,
    );
    let whole = policy.network.probe(&probe("a.example"), false);
    assert!(whole.outcome == Allow && whole.inspect);
    let decide = |method: &str, path: &str| {
        policy
            .network
            .probe(
                &Probe { method: Some(method.into()), path: Some(path.into()), ..probe("a.example") },
                false,
            )
            .outcome
    };
    for path in
        ["/repos/me", "/repos/me/x?y=/../..", "/repos/me/a%2Fb", "/repos/%6de/x", "/repos/me/.github/x"]
    {
        assert_eq!(decide("POST", path), Allow, "{path}");
    }
    for path in [
        "/repos/me/../you",
        "/repos/me/%2e%2e/you",
        "/repos/me/..%2Fyou",
        "/repos/me/..;/you",
        "/repos/me//../you",
        "/repos/me2",
    ] {
        assert_eq!(decide("POST", path), Deny, "{path}");
    }
    for path in
        ["/admin", "//admin/x", "/x/../admin/", "/%61dmin/x", "/ADMIN/x", "/admin;x/y", "/x/..\\admin"]
    {
        assert_eq!(decide("GET", path), Deny, "{path}");
    }
    assert_eq!((decide("GET", "/x"), decide("PURGE", "/x")), (Allow, Deny));
}

#[test]
fn an_escape_in_a_path_pattern_is_no_wildcard() {
    let policy = policy("network: {allow: [{host: a.example, paths: [/%2A%2A, \"/a%20b/*\"]}]}");
    let decide = |path: &str| {
        policy.network.probe(&Probe { path: Some(path.into()), ..probe("a.example") }, false).outcome
    };
    assert_eq!(["/x/y", "/%2A%2A", "/a%20b/c"].map(decide), [Deny, Allow, Allow]);
}

#[test]
fn a_denied_variable_passes_only_by_its_exact_name() {
    let env = &policy(r#"env: {allow: ["GH_*", NPM_TOKEN], deny: ["*_TOKEN"]}"#).env;
    assert_eq!(
        ["GH_HOST", "GH_TOKEN", "NPM_TOKEN", "HOME"].map(|name| env.passes(name)),
        [true, false, true, false]
    );
    let implied = &policy("version: 1").env;
    assert_eq!(["HOME", "PATH", "LANG", "USER"].map(|name| implied.passes(name)), [true, true, true, false]);
}

fn layered(user: &str, project: &str) -> Policy {
    let project =
        ProjectLayer { file: ".openshell.yaml".into(), text: project.into(), only_restrictions: false };
    policy(user).with_project(&project, &folder(&[])).unwrap()
}

#[test]
fn the_user_overrides_the_preset() {
    let own = "extends: standard\nnetwork: {deny: ['*.github.com'], allow: [{host: github.com, process: /usr/bin/git}]}";
    let outcomes = ["api.github.com", "github.com", "claude.ai"].map(|host| outcome(&policy(own), host));
    assert_eq!(outcomes, [Outcome::Deny, Outcome::Deny, Outcome::Allow]);
    let variables = layered(
        "extends: standard\nenv: {allow: [A_TOKEN, 'B_*'], deny: [TZ]}",
        "env: {allow: [C_TOKEN, TZ, D]}",
    )
    .env;
    assert_eq!(
        ["A_TOKEN", "B_TOKEN", "C_TOKEN", "TZ", "D"].map(|name| variables.passes(name)),
        [true, false, false, false, true]
    );
}

#[test]
fn a_project_never_outranks_a_rule_of_the_user_and_its_own_denies_hold() {
    let mut random = fastrand::Rng::with_seed(15);
    let hosts = [
        "a.x.example",
        "b.x.example",
        "*.x.example",
        "a*.x.example",
        "y.example",
        "192.0.2.1",
        "192.0.2.0/24",
    ];
    for _ in 0..500 {
        let [user, project] = [(); 2].map(|()| {
            let mut list = || {
                (0..random.usize(..3))
                    .map(|_| format!("'{}'", random.choice(hosts).unwrap()))
                    .collect::<Vec<_>>()
                    .join(",")
            };
            format!("network: {{allow: [{}], ask: [{}], deny: [{}]}}", list(), list(), list())
        });
        let (both, alone) = (layered(&user, &project), [&user, &project].map(|text| policy(text)));
        for target in ["a.x.example", "ab.x.example", "c.x.example", "y.example", "192.0.2.1", "192.0.2.2"] {
            let decisions = alone.iter().map(|policy| policy.network.probe(&probe(target), false));
            let by_rule = decisions.filter(|decision| matches!(decision.reason, Reason::Rule(_)));
            let expected = by_rule.map(|decision| decision.outcome).min().unwrap_or(Outcome::Deny);
            assert_eq!(outcome(&both, target), expected, "{target}\n{user}\n{project}");
        }
    }
}
