//! Files that are granted while a run is under way.

use std::fs;

use crate::projects::Developer;

fn stale(developer: &Developer) -> serde_json::Value {
    developer.report("status")["runs"][0]["stale"].clone()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_path_that_is_allowed_reaches_a_live_run_in_its_mode() {
    let developer = Developer::new();
    let outside = developer.work.join("data");
    for file in ["data/a", "src/other/a", "note", "real/a"] {
        developer.write(developer.home.join(file), "one");
    }
    developer.write(outside.join("a"), "one");
    developer.outside("ln -s real ~/linked").ok();
    let mut shell = developer.shell();
    assert_eq!(shell.ask("cat ~/data/a"), "1");
    for (path, file) in [
        ("~/data", "~/data/a"),
        ("~/src/other", "~/src/other/a"),
        ("~/note", "~/note"),
        ("~/linked", "~/linked/a"),
    ] {
        developer.here(&format!("policy allow --path {path}")).exits(0).says(&format!("has {path} now"));
        assert_eq!(
            [shell.ask(&format!("cat {file}")), shell.ask(&format!("echo two > {file}"))],
            ["one 0", "2"]
        );
    }
    assert_eq!(shell.ask("mkdir ~/src/beside"), "1");
    for folder in [developer.home.join("data"), outside] {
        developer.here("policy allow --mode rw --path").arg(&folder).exits(0).says("now; `undo`");
        assert_eq!(shell.ask(&format!("echo two > {}/b", folder.display())), "0");
        assert_eq!(fs::read_to_string(folder.join("b")).unwrap(), "two\n");
    }
    assert_eq!(stale(&developer), serde_json::json!([]));

    developer.here("policy remove --path ~/note").ok();
    assert_eq!(stale(&developer), serde_json::json!(["filesystem"]));
    developer.here("status").exits(0).says("stale: changes to filesystem");
    developer.here("policy check --path ~/note").exits(1).says("is stale");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_folder_with_secrets_beneath_it_is_not_mounted_and_the_run_is_stale() {
    let developer = Developer::new();
    developer.write(developer.home.join(".config/gh/hosts.yml"), "a token");
    let mut shell = developer.shell();
    developer.here("policy allow --path ~/.config").exits(0).says("is stale, and does not have ~/.config");
    assert_eq!(shell.ask("cat ~/.config/gh/hosts.yml"), "1");
    assert_eq!(stale(&developer), serde_json::json!(["filesystem"]));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_for_a_path_shows_where_it_leads_and_never_reaches_keys() {
    let developer = Developer::new();
    developer.write(developer.home.join("papers/a"), "one");
    developer.write(developer.home.join(".ssh/key"), "a key");
    developer.outside("mkdir ~/dotfiles; touch ~/dotfiles/netrc; ln -s dotfiles/netrc ~/.netrc").ok();
    let mut shell = developer.shell();
    for path in [
        "~/.ssh",
        "~/.netrc",
        "~/.codex",
        "~/.claude.json",
        "\"$HOME/.ssh \"",
        &format!("{}$HOME/.ssh/key", "/proc/self/root".repeat(21)),
        "$(ln -s ~/.ssh keys; echo keys/key)",
        developer.home_path("").to_str().unwrap(),
    ] {
        assert_eq!(shell.ask(&format!("openshell request --path {path}")), "1");
    }
    shell.send("ln -s ~/papers innocent; openshell request --path innocent to cite them");
    let question = developer.answer("allow");
    assert_eq!(
        [&question["file"], &question["mode"], &question["reason"]],
        ["~/papers", "r", "to cite them"]
    );
    assert!(shell.line().ends_with(" 0"));
    assert_eq!(shell.ask("cat innocent/a"), "one 0");
    developer.inside("cat ~/papers/a").fails();

    shell.send("openshell request --path ~/papers --mode rw");
    developer.answer("allow --always");
    assert!(shell.line().ends_with(" 0"));
    assert_eq!(shell.ask("touch ~/papers/b"), "0");
    developer.inside("rm ~/papers/b").ok();
    assert_eq!(stale(&developer), serde_json::json!([]));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_link_that_a_run_makes_leads_no_grant_elsewhere() {
    let developer = Developer::new();
    developer.write(developer.home.join("papers/a"), "one");
    developer.write(developer.home.join("diary"), "private");
    let mut shell = developer.shell();
    assert!(shell.ask("openshell request --path notes").ends_with("is granted already 0"));
    shell.send("openshell request --path ~/papers --mode rw");
    developer.answer("allow");
    assert!(shell.line().ends_with(" 0"));

    // The link is made while the question waits, and the rule that is written outlasts the run.
    shell.send("openshell request --path ~/papers/x");
    lab::eventually("it asks", || developer.report("approvals list")[0].is_object());
    developer.here("exec -- ln -s ../diary").arg(developer.home.join("papers/x")).ok();
    developer.answer("allow --always");
    assert_eq!([shell.line(), shell.ask("cat ~/diary")], ["1", "1"]);
    developer.inside("cat ~/diary").fails().says("a link that a sandbox could have made");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_grant_that_cant_become_writable_says_so() {
    let developer = Developer::new();
    // No folder above it is writable inside.
    let folder = "/mnt";
    developer.host.command("mount -t tmpfs -o mode=777 data /mnt").ok();
    let _shell = developer.shell();
    developer.here("policy allow --path").arg(folder).exits(0).says("now");
    developer.here("policy allow --mode rw --path").arg(folder).exits(0).says("to the run read-only");
    assert_eq!(stale(&developer), serde_json::json!(["filesystem"]));
}
