//! `policy allow`, `deny`, `add`, `remove`, `diff` and `test`, and a policy kept in a repository.

use std::fs;

use crate::{install, lab, text};

const COMMENTED: &str = "# mine\nnetwork:\n  allow:\n    # first\n    - host: a.example.com # one\n\n  # then\n  deny: [b.example.com]\n";

#[test]
fn an_edit_adds_its_lines_and_keeps_all_others() {
    let install = install();
    install.policy(COMMENTED);
    install.openshell("policy allow C.Example.com:993").ok();
    assert_eq!(install.openshell("policy allow c.example.com:993").ok(), "nothing to change");
    let expected = COMMENTED.replace("# one\n", "# one\n    - host: \"c.example.com\"\n      ports: [993]\n");
    assert_eq!(fs::read_to_string(install.home_path("policies/main.yaml")).unwrap(), expected);
    install.openshell("policy deny a.example.com").ok();
    install.openshell("policy check a.example.com").exits(1);
    assert_eq!(install.events("edit").len(), 2);
}

#[test]
fn an_allow_with_conditions_is_logged_with_them_and_names_a_rule_that_undoes_them() {
    let install = install();
    install.policy(COMMENTED);
    install
        .openshell("policy allow a.example.com --method GET")
        .exits(0)
        .says("limits nothing while network.allow=a.example.com at main.yaml:5");
    assert_eq!(install.openshell("policy allow c.example.com --process /usr/bin/git").exits(0).stderr, "");
    assert!(install.events("edit")[1].to_string().contains("allow c.example.com:443 --process /usr/bin/git"));
}

#[test]
fn an_edit_that_could_not_work_changes_nothing() {
    let install = install();
    let main = format!("{COMMENTED}tests:\n  deny: [t.example.com]\n");
    install.policy(&main);
    for (target, why) in [
        ("b.example.com", "would still win"),
        ("*.com", "public suffix"),
        ("t.example.com", "test failed"),
        ("https://c.example.com", "URL"),
    ] {
        install.openshell(&format!("policy allow {target}")).exits(2).says(why);
    }
    assert_eq!(fs::read_to_string(install.home_path("policies/main.yaml")).unwrap(), main);
}

#[test]
fn edits_made_at_once_are_all_kept() {
    let install = install();
    let editors: Vec<_> =
        (0..12).map(|n| install.openshell(&format!("policy allow h{n}.example.com")).spawn()).collect();
    editors.into_iter().for_each(|editor| drop(editor.wait().ok()));
    assert_eq!(
        install.openshell("policy show --json").json()["network"]["rules"].as_array().unwrap().len(),
        12
    );
}

#[test]
fn a_service_is_added_and_removed_and_a_changed_file_is_kept() {
    let install = install();
    install.policy(COMMENTED);
    install.openshell("policy add gmial").exits(2).says("did you mean `gmail`");
    install.openshell("policy add gmail slack").ok();
    install.openshell("policy check imap.gmail.com:993").ok();
    let changed = install.write_home("policies/includes/slack.yaml", "allow: [mine.example.com]\n");
    install.openshell("policy remove gmail").ok();
    install.openshell("policy remove slack").ok();
    install.openshell("policy check imap.gmail.com:993").exits(1);
    assert!(changed.exists() && !install.home_path("policies/includes/gmail.yaml").exists());
}

#[test]
fn test_exits_by_the_policys_own_expectations() {
    let install = install();
    install.policy(&format!("{COMMENTED}tests:\n  allow: [a.example.com]\n  deny: [\"a.example.com:22\"]\n"));
    assert_eq!(install.openshell("policy test").ok(), "2 tests passed, 0 failed");
    install.write("ci.yaml", "tests:\n  allow: [a.example.com]\n");
    assert!(install.openshell("policy test --policy ci.yaml").exits(1).stdout.contains("ci.yaml:2"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_command_that_a_denial_names_allows_it() {
    let lab = lab(&[]);
    lab.internet.dns.set("nas.example.com", &[lab::address::PRIVATE]);
    for (url, steps) in [("https://new.example.com/", 1), ("http://nas.example.com/", 2)] {
        for _ in 0..steps {
            let summary = lab.run(&format!("curl -fsS {url}")).fails().stderr;
            lab.command(summary.rsplit_once("→ ").unwrap().1).ok();
        }
        assert!(lab.run(&format!("curl -fsS {url}")).ok().starts_with("hello"));
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn diff_shows_access_and_replays_the_log() {
    let lab = lab(&["old.example.com:443, 8443", "kept.example.com"]);
    lab.sh("curl -s https://old.example.com/; curl -s https://x.new.example.com/; true").ok();
    lab.write("next/main.yaml", "sandbox: lab\nnetwork:\n  allow: [\"*.new.example.com\", \"old.example.com:8443\", kept.example.com]\n");
    let diff = lab.openshell("policy diff --against next --json").json();
    let listed = |key: &str| {
        diff[key].as_array().unwrap().iter().map(|item| text(item, "what").to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(listed("gained"), ["old.example.com:443", "read .", "write ."]);
    assert_eq!(listed("lost"), ["*.new.example.com:443"]);
    let mut replayed: Vec<_> = diff["replayed"]
        .as_array()
        .unwrap()
        .iter()
        .map(|past| (text(past, "target"), text(past, "after")))
        .collect();
    replayed.sort();
    assert_eq!(replayed, [("old.example.com:443", "allow"), ("x.new.example.com:443", "deny")]);
    assert_eq!(lab.openshell("policy diff").ok(), "no change in access");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_policy_in_the_repository_runs_with_a_gateway_of_its_own_that_leaves_nothing() {
    let lab = lab(&["home.example.com"]);
    lab.write("ci.yaml", lab::Install::policy_text("ci", "allow: [ci.example.com]"));
    let scratch = lab.root().join("scratch");
    lab.make_folder(&scratch);
    let job = |script: &str| lab.sh(script).flags("--policy ci.yaml --fail-on-deny").env("TMPDIR", &scratch);
    let is_clean = || lab.host.processes().is_empty() && fs::read_dir(&scratch).unwrap().count() == 0;
    assert_eq!(
        job("! echo >> ci.yaml && curl -sS https://ci.example.com/").ok(),
        "hello from ci.example.com"
    );
    job("curl -s https://home.example.com/; true")
        .exits(1)
        .says("policy allow home.example.com:443 --policy");
    lab.internet.assert_never_saw("home.example.com");
    assert!(is_clean());
    let mut killed = job("echo up; sleep 30").spawn();
    killed.expect("up");
    drop(killed);
    lab::eventually("nothing is left", is_clean);
}

#[test]
fn removing_a_service_never_leaves_it_listed() {
    let install = install();
    install.policy(COMMENTED);
    install.openshell("policy add gmail gmail").ok();
    install.openshell("policy remove gmail").ok();
    install.openshell("policy check imap.gmail.com:993").exits(1);

    install.openshell("policy add gmail").ok();
    install.write_home("policies/includes/mail.yaml", "include: [includes/gmail.yaml]\n");
    for listed in ["includes/gmail.yaml, includes/mail.yaml", "includes/mail.yaml"] {
        install.policy(&format!("network:\n  include: [{listed}]\n"));
        install.openshell("policy remove gmail").exits(2).says("another include lists");
        install.openshell("policy validate").ok();
    }
}

#[test]
fn an_edit_of_one_sandbox_gives_another_nothing() {
    let install = install();
    install.write_home("policies/includes/careful.yaml", "ask: [q.example.com]\n");
    install.policy("network: {include: [includes/careful.yaml]}\n");
    let other = "sandbox: other\nnetwork: {default: allow, include: [includes/careful.yaml]}\n";
    install.write_home("policies/other.yaml", other);
    install.openshell("policy allow q.example.com").exits(2).says("the sandbox `other` lists");
    install.openshell("policy check q.example.com --sandbox other").exits(1);
}

#[test]
fn a_rule_for_a_request_that_a_stronger_rule_covers_is_refused() {
    let install = install();
    install.policy("network:\n  ask: [{host: q.example.com, methods: [POST, PUT], paths: [/a/**]}]\n");
    install
        .openshell("policy allow q.example.com --method POST --path /a/b")
        .exits(2)
        .says("would still win");
    install.openshell("policy allow q.example.com --method POST --path /b").ok();
    install.openshell("policy check q.example.com --method POST --path /b").ok();
}

#[test]
fn an_edit_shows_the_rules_of_a_file_that_it_made() {
    let shown = install().openshell("policy add gmail").ok();
    assert!(shown.lines().any(|line| line.starts_with('+') && line.contains("imap.gmail.com")), "{shown}");
}
