//! `extends`, a project's `.openshell.yaml`, and `trust`.

use std::fs;

use lab::eventually;

use super::Developer;
use crate::text;

const FETCH: &str = "curl -fs -o /dev/null https://docs.example.com/";

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_projects_file_counts_only_while_it_is_the_trusted_text() {
    let developer = Developer::new();
    let trusted = "network: {allow: [docs.example.com], deny: [github.com]}\n";
    developer.put(".openshell.yaml", trusted);
    developer.inside(FETCH).fails().says("openshell trust");
    developer.internet.assert_never_saw("docs.example.com");

    let mut shell = developer.shell();
    developer.here("trust").exits(2).says("+ docs.example.com:443").says("- github.com:443");
    assert_ne!(shell.ask(FETCH), "0");
    developer.here("trust --yes").ok();
    assert_eq!(shell.ask(FETCH), "0");
    assert_eq!(shell.ask("echo >> .openshell.yaml || rm -f .openshell.yaml"), "1");
    assert!(text(&developer.allowed("docs.example.com", 443), "source").ends_with("app/.openshell.yaml:1"));
    developer.inside(FETCH).dir(&developer.work).fails();

    developer.put(".openshell.yaml", "network: {allow: [docs.example.com, other.example.com]}\n");
    eventually("its grants lapse", || shell.ask(FETCH) != "0");
    assert_ne!(shell.ask("curl -fs https://github.com/ || curl -fs https://other.example.com/"), "0");
    developer.internet.assert_never_saw("other.example.com");
    developer.put(".openshell.yaml", trusted);
    eventually("they are back", || shell.ask(FETCH) == "0");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_project_opens_nothing_that_the_user_has_closed() {
    let developer = Developer::new();
    developer
        .policy("extends: standard\nnetwork: {deny: [\"*.example.com\"]}\nfilesystem: {deny: [~/private, \"~/clients/*\"]}");
    ["private/key", "clients/a/key", ".ssh/key", "data/set"]
        .iter()
        .for_each(|name| _ = developer.write(developer.home.join(name), *name));
    let greedy = "network: {allow: [docs.example.com]}\nfilesystem: {allow: [~/private/key, ~/clients/a/key, ~/.ssh/key, ~/data]}\nenv: {allow: [MY_TOKEN]}\n";
    developer.put(".openshell.yaml", greedy);
    developer.here("trust --yes").ok();
    let script =
        format!("! {FETCH}; cat ~/data/set ~/clients/a/key ~/private/key ~/.ssh/key || echo $MY_TOKEN");
    assert_eq!(developer.inside(&script).env("MY_TOKEN", "secret").ok(), "data/set");
    developer.internet.assert_never_saw("docs.example.com");

    developer.put(".openshell.yaml", "network: {default: allow}\n");
    developer.here("trust --yes").exits(2).says("can't say `network.default: allow`");
    developer.put(".openshell.yaml", "filesystem: {project: r}\n");
    developer.here("trust --yes").ok();
    developer.inside("touch new").fails();
}

#[test]
fn edits_go_to_either_layer_and_each_rule_names_its_own() {
    let install = crate::install();
    fs::remove_file(install.home_path("policies/main.yaml")).unwrap();
    for line in [
        "allow mine.example.com",
        "allow ours.example.com --project",
        "add gmail --project",
        "deny --path secrets --project",
    ] {
        install.openshell(&format!("policy {line}")).ok();
    }
    assert!(fs::read_to_string(install.home_path("policies/main.yaml")).unwrap().lines().count() < 12);
    assert!(fs::read_to_string(install.work.join(".openshell.yaml")).unwrap().contains("\"./secrets\""));
    let shown = install.openshell("policy show").ok();
    for (host, layer) in
        [("github.com", "preset"), ("mine.example.com", "user"), ("ours.example.com", "project")]
    {
        assert_eq!(install.openshell(&format!("policy check {host} --json")).json()["layer"], layer);
        assert!(
            shown
                .lines()
                .any(|line| line.contains(&format!(" {host} ")) && line.contains(&format!(" {layer} "))),
            "{shown}"
        );
    }

    install.write(".openshell.yaml", "network: {allow: [planted.example.com]}\n");
    install.openshell("policy allow more.example.com --project").exits(2).says("openshell trust");
    let diff = install.openshell("policy diff --json --against").arg(install.home_path("policies")).json();
    assert_eq!(
        [&diff["gained"][0]["what"], &diff["gained"][0]["layer"]],
        ["planted.example.com:443", "project"]
    );
}

#[test]
fn a_copied_preset_is_converted_and_keeps_its_owners_changes() {
    let install = crate::install();
    let copy = include_str!("../../../policies/presets-0.1/standard.yaml")
        .replace("    - host: \"chatgpt.com\"\n", "    - host: \"db.example.com\" # mine\n")
        .replace(
            "  default: deny\n  allow:\n    # Models",
            "  default: deny\n  deny: [\"*.github.com\"]\n  allow:\n    # Models",
        );
    install.write_home("policies/main.yaml", &copy);
    let report = install.openshell("doctor").output();
    report.says("is a copy of the preset `standard`").says("your set-up: git").says("policy preset convert");

    install.openshell("policy preset convert").ok();
    let converted = fs::read_to_string(install.home_path("policies/main.yaml")).unwrap();
    assert!(
        converted.contains("extends: standard")
            && converted.contains("# mine")
            && !converted.contains(".nvm"),
        "{converted}"
    );
    assert_eq!(fs::read_to_string(install.home_path("policies/main.yaml.1.bak")).unwrap(), copy);
    for (host, status) in [
        ("db.example.com", 0),
        ("api.github.com", 0),
        ("claude.ai", 0),
        ("gist.github.com", 1),
        ("chatgpt.com", 1),
    ] {
        install.openshell(&format!("policy check {host}")).exits(status);
    }
    install.openshell("policy preset convert").exits(2).says("already");
}
