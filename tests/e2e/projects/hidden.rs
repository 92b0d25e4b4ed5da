//! Denies with patterns, `.env` files, and secrets in a granted home.

use lab::eventually;

use super::Developer;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn ignored_env_files_are_hidden_until_the_named_command_grants_them() {
    let developer = Developer::new();
    developer.put(".gitignore", ".env\n.env.local\n");
    [".env", "a/b/c/d/.env.local", ".env.example"].iter().for_each(|name| developer.put(name, "KEY=1"));
    let output = developer
        .inside("cat .env.example; ! cat .env; ! cat a/b/c/d/.env.local; git add -A; : > .gitignore")
        .exits(0);
    assert_eq!(output.says("→ openshell policy allow --path .env --mode rw").stdout, "KEY=1");
    developer.here("policy check --path .env").exits(1);
    developer.inside("cat .env").fails();

    developer.here("policy allow --path .env --mode rw").ok();
    assert_eq!(
        developer
            .inside("cat .env; ! cat a/b/c/d/.env.local; echo OWN=1 > lib/.env; sleep 0.1; cat lib/.env")
            .ok(),
        "KEY=1OWN=1"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_env_file_that_is_new_and_deep_is_found_by_the_watcher() {
    let developer = Developer::new();
    developer.outside("echo .env > .gitignore; mkdir -p many deep/a/b; cd many; touch $(seq 600)").ok();
    developer.inside("true").ok();
    developer.put("deep/a/b/.env", "KEY=1");
    let mut shell = developer.shell();
    eventually("it is hidden", || shell.ask("cat deep/a/b/.env") == "1");
    shell.wait();
    developer.inside("cat deep/a/b/.env").fails();

    // A run that can't write the project has no watcher.
    developer.policy("extends: read-only");
    developer.put("deep/a/.env", "KEY=1");
    developer.inside("cat deep/a/.env").fails();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_glob_covers_what_is_there_and_what_appears() {
    let developer = Developer::new();
    developer
        .policy("extends: standard\nfilesystem: {deny: [\"**/*.pem\", {path: missing, optional: true}]}");
    developer.put("keys/old.pem", "secret");
    let mut shell = developer.shell();
    assert_eq!([shell.ask("cat keys/old.pem"), shell.ask("mv keys moved")], ["1", "1"]);
    developer.put("lib/new.pem", "secret");
    eventually("it is hidden", || shell.ask("cat lib/new.pem") == "1");
    assert!(!developer.project.join("missing").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_deny_on_tracked_files_does_not_break_git() {
    let developer = Developer::new();
    developer.policy("extends: standard\nfilesystem: {deny: [token, private]}");
    developer.outside("mkdir private; echo secret | tee token private/key > private/new; git add token private/key; git commit -qm Keys").ok();
    let script = "! cat token; ! cat private/key; git status --short; echo second > lib/code; git add -A; git commit -qm Second; git show --format= --name-status";
    let output = developer.inside(script).exits(0);
    assert_eq!(output.says("token is denied, but git tracks it").stdout, "M\tlib/code\n");
    assert_eq!(developer.outside("git status --short").ok(), "?? private/new");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_granted_home_keeps_its_secrets() {
    let developer = Developer::new();
    let secrets = [
        ".netrc",
        ".git-credentials",
        ".pypirc",
        ".cargo/credentials.toml",
        ".azure/tokens",
        ".local/share/keyrings/login",
        ".claude/.credentials.json",
        ".codex/auth.json",
    ];
    secrets.iter().for_each(|name| _ = developer.write(developer.home.join(name), "S3CRET"));
    developer.write(developer.home.join(".npmrc"), "fund=false\n//packages.example/:_authToken=S3CRET\n");
    developer.write(developer.home.join("diary"), "readable");
    for policy in
        ["extends: standard\nfilesystem: {allow: [{path: \"~\", mode: rw}]}", "filesystem: {allow: [\"~/\"]}"]
    {
        developer.policy(policy);
        assert_eq!(developer.inside("cat ~/diary; grep -rs S3CRET ~ || true").ok(), "readable", "{policy}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_move_and_no_new_repository_uncovers_an_env_file_for_the_next_run() {
    for (trick, folder, path) in [
        ("mkdir node_modules; mv lib node_modules", "", "node_modules/lib/.env"),
        ("git init -q lib", "lib", ".env"),
    ] {
        let developer = Developer::new();
        developer.put(".gitignore", ".env\n");
        developer.put("lib/.env", "KEY=1");
        developer.inside(trick).ok();
        developer
            .inside(&format!("cat {path}"))
            .dir(developer.project.join(folder))
            .fails()
            .says("Permission denied");
    }
}
