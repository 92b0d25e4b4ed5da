//! Several targets at once, and `policy remove`.

use std::fs;

use crate::projects::Developer;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn remove_reverses_each_edit() {
    let developer = Developer::new();
    developer.policy("extends: standard\nnetwork:\n  allow:\n    - kept.example.com # mine\n");
    let rules = || developer.here("policy show").ok();
    let before = rules();
    for edit in [
        "allow a.example.com b.example.com:993 *.c.example.com",
        "deny a.example.com",
        "deny github.com --ref main",
        "allow a.example.com --method GET --path /a/**",
        "allow git.example.com --ssh",
        "allow --path ~/data --mode rw",
        "deny --path ~/diary",
        "add slack gmail",
        "allow a.example.com --project",
        "add slack --project",
    ] {
        developer.here(&format!("policy {edit}")).ok();
        assert_ne!(rules(), before, "{edit}");
        developer.here(&format!("policy remove {}", edit.split_once(' ').unwrap().1)).ok();
        let layered = !developer.read(".openshell.yaml").is_empty();
        assert_eq!(
            developer.report("policy show")["network"]["rules"].as_array().map(Vec::len),
            Some(21),
            "{edit}"
        );
        assert!(layered || rules() == before, "{edit}");
    }
    assert!(fs::read_to_string(developer.home_path("policies/main.yaml")).unwrap().contains("# mine"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn remove_takes_no_guess_and_changes_nothing_when_it_fails() {
    let developer = Developer::new();
    let rules = "allow: [{host: a.example.com, methods: [GET]}, b.example.com], deny: [{host: a.example.com, paths: [/x]}]";
    developer.policy(&format!(
        "extends: standard\nnetwork: {{{rules}}}\ncommands: {{deny: [git push], ask: [rm]}}"
    ));
    developer.here("policy remove b.example.com a.example.com").exits(2).says("several rules match");
    developer.here("policy remove github.com").exits(2).says("policy deny github.com");
    developer.here("policy remove c.example.com").exits(2).says("has no rule on c.example.com");
    developer.here("policy check b.example.com").ok();
    developer.here("policy remove --command").arg("git push").ok();
    developer.here("policy check --command").arg("git push").ok();
}
