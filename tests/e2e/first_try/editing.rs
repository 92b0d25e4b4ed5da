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

#[test]
#[ignore = "needs root: cargo xtask test"]
fn remove_takes_back_the_deny_or_the_mode_and_leaves_the_rest() {
    let developer = crate::projects::Developer::new();
    developer.write(developer.home.join("data/a"), "one");
    for edit in
        ["allow a.example.com", "deny a.example.com", "allow --path ~/data", "allow --path ~/data --mode rw"]
    {
        developer.here(&format!("policy {edit}")).ok();
    }
    developer.here("policy remove a.example.com a.example.com").ok();
    developer.here("policy check a.example.com").ok();
    developer.here("policy remove --path ~/data --mode rw").ok();
    developer.inside("cat ~/data/a; ! touch ~/data/b").ok();
}
