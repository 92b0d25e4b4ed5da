//! Policy files as people and their editors write them. None of this needs root.

use lab::Install;

use crate::install;

const HEAD: &str = "version: \"1\"\nsandbox: lab\nnetwork:\n";

fn with_main(text: &str) -> Install {
    let install = install();
    install.write_home("policies/main.yaml", text);
    install
}

#[test]
fn untidy_files_load_like_clean_ones() {
    let rule = |ports: &str| format!("{HEAD}  allow:\n    - host: good.example.com\n      {ports}\n");
    let clean = rule("ports: [8443]");
    let anchors =
        "    - {host: a.example.com, ports: &web [8443]}\n    - {host: good.example.com, ports: *web}\n";
    let variants = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("---\n{clean}"),
        format!("{HEAD}  allow:\n{anchors}"),
        clean.replace("\"1\"", "1"),
        rule("ports: 8443"),
        rule("port: 8443"),
        rule("ports: [\"8443\"]"),
        format!("{clean}  deny:\n    # - host: gone.example.com\n  include:\n"),
        clean,
    ];
    for text in variants {
        println!("trying {text:?}");
        let install = with_main(&text);
        install.openshell("policy validate").ok();
        install.openshell("policy check good.example.com:8443").exits(0);
        install.openshell("policy check good.example.com:443").exits(1);
    }
}

/// Demands an error with the place, and with each hint, in any case.
#[track_caller]
fn assert_explains(install: &Install, place: &str, hints: &[&str]) {
    let output = install.openshell("policy validate").exits(2);
    output.says(place);
    let said = format!("{}{}", output.stdout, output.stderr).to_lowercase();
    assert!(hints.iter().all(|hint| said.contains(hint)), "expected {hints:?}: {output}");
}

#[test]
fn an_unquoted_wildcard_is_told_to_use_quotes() {
    let install = with_main(&format!("{HEAD}  allow:\n    - host: *.example.com\n"));
    assert_explains(&install, "main.yaml:5", &["quot"]);
}

#[test]
fn a_url_as_host_is_told_the_host() {
    let install = with_main(&format!("{HEAD}  allow:\n    - host: https://api.example.com/v1\n"));
    assert_explains(&install, "main.yaml:5", &["url"]);
    let said = install.openshell("policy validate").output().stderr;
    assert!(said.replace("//api.example.com", "").contains("api.example.com"), "no fix in {said}");
}

#[test]
fn a_tab_is_told_to_be_spaces() {
    let install = with_main(&format!("{HEAD}  allow:\n\t- host: good.example.com\n"));
    assert_explains(&install, "main.yaml:5", &["tab", "space"]);
}

#[test]
fn a_duplicate_key_is_named() {
    let install = with_main(&format!("{HEAD}  allow: []\n  allow: []\n"));
    assert_explains(&install, "main.yaml:5", &["allow"]);
}

#[test]
fn an_unknown_key_gets_a_suggestion() {
    let install = with_main(&format!("{HEAD}  alow: []\n"));
    assert_explains(&install, "main.yaml:4", &["did you mean", "allow"]);
}

#[test]
fn a_missing_include_is_named() {
    let install = with_main(&format!("{HEAD}  include:\n    - includes/gone.yaml\n"));
    assert_explains(&install, "main.yaml:5", &["includes/gone.yaml"]);
}

#[test]
fn a_circular_include_is_named() {
    let install = with_main(&format!("{HEAD}  include: [includes/loop.yaml]\n"));
    install.write_home("policies/includes/loop.yaml", "allow: []\ninclude: [includes/loop.yaml]\n");
    assert_explains(&install, "loop.yaml:2", &["include"]);
}

#[test]
fn all_errors_are_shown_in_one_pass() {
    let rules = "  include: [includes/extra.yaml]\n  allow:\n    - host: \"*.com\"\n    - {host: a.example.com, port: 70000}\n";
    let install = with_main(&format!("{HEAD}{rules}"));
    install.write_home("policies/includes/extra.yaml", "- hots: b.example.com\n");
    install
        .openshell("policy validate")
        .exits(2)
        .says("main.yaml:6")
        .says("main.yaml:7")
        .says("extra.yaml:1");
}

#[test]
fn check_names_the_deciding_rule_and_only_listed_includes_count() {
    let install = with_main(&format!("{HEAD}  include: [includes/listed.yaml]\n"));
    install.write_home("policies/includes/listed.yaml", "allow:\n  - host: listed.example.com\n");
    install.write_home("policies/includes/unlisted.yaml", "allow:\n  - host: unlisted.example.com\n");
    install.openshell("policy check listed.example.com").exits(0).says("listed.yaml:2");
    install.openshell("policy check unlisted.example.com").exits(1).says("network.default=deny");
    assert!(install.openshell("policy check listed.example.com --json").json().is_object());
}
