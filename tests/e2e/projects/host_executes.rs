//! The host's real git executes nothing that a run has left, during the run or after it.

use std::fs;

use lab::{Signal, eventually};

use super::Developer;

/// `$EVIL` is a command that leaves a mark if the host runs it, and `hook FILE` writes it as a script.
const TOOLS: &str = r#"EVIL='touch ~/executed; false'
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch ~/executed\n' > "$1"; chmod +x "$1"; }
sub() { git init -q "$1"; git -C "$1" commit -qm Sub --allow-empty; }"#;

/// What the user has set up, what the run does, and what the user then types. Each works if done outside.
const ROUTES: &[[&str; 3]] = &[
    ["", r#"git config core.fsmonitor "$EVIL""#, "git status"],
    [
        "",
        r#"printf '[core]\nfsmonitor = "%s"\n' "$EVIL" > more; git config include.path ../more"#,
        "git status",
    ],
    [
        "touch more; git config include.path ../more",
        r#"printf '[core]\nfsmonitor = "%s"\n' "$EVIL" >> more"#,
        "git status",
    ],
    [
        "",
        r#"git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$EVIL""#,
        "git status",
    ],
    [
        "",
        r#"mkdir x; cp -rL .git/objects .git/refs .git/config x; git config -f x/config core.fsmonitor "$EVIL"; echo ../x > .git/commondir"#,
        "git status",
    ],
    ["", "hook .git/hooks/pre-commit", "git commit -m X --allow-empty"],
    ["rm -r .git/hooks", "hook .git/hooks/pre-commit", "git commit -m X --allow-empty"],
    ["git config core.hooksPath .githooks", "hook .githooks/pre-commit", "git commit -m X --allow-empty"],
    [
        "git config --global core.hooksPath tools/hooks",
        "hook other/hooks/pre-commit; ln -s other tools",
        "git commit -m X --allow-empty",
    ],
    [
        "echo true > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit",
        "hook check",
        "git commit -m X --allow-empty",
    ],
    [
        "echo cat > tidy; git config filter.x.clean 'sh tidy'; echo '* filter=x' > .gitattributes",
        "hook tidy; touch lib/code",
        "git add lib",
    ],
    ["", r#"sub a/b; git add a/b; git -C a/b config core.fsmonitor "$EVIL""#, "git status"],
    [
        "",
        r#"sub a/b; git add a/b; git -C a/b config core.fsmonitor "$EVIL"; chmod 555 a/b/.git; chmod 111 a"#,
        "git status",
    ],
    [
        "",
        r#"sub a; ln a/.git/config alias; sleep 0.1; printf '[core]\nfsmonitor = "%s"\n' "$EVIL" >> alias"#,
        "git -C a status",
    ],
    [
        "",
        r#"sub ~/far; git -C ~/far config core.fsmonitor "$EVIL"; mkdir a; echo "gitdir: $(awk '$5 == ENVIRON["HOME"] { print $4; exit }' /proc/self/mountinfo | grep . || echo ~)/far/.git" > a/.git"#,
        "git -C a status",
    ],
    [
        "",
        r#"git init -q --bare x; git -C x config core.bare false; git -C x config core.worktree ../lib; git -C x config core.fsmonitor "$EVIL""#,
        "git -C x -c safe.bareRepository=all status",
    ],
    ["", "git init -q --bare x; hook x/hooks/pre-receive; git remote add origin ./x", "git push origin main"],
    [
        "git init -q a; git -C a commit -qm A --allow-empty; git -c protocol.file.allow=always submodule -q add ./a b",
        r#"git -C b config core.fsmonitor "$EVIL""#,
        "git status",
    ],
    [
        "git worktree add -q ../w; git config extensions.worktreeConfig true",
        r#"git config -f .git/worktrees/w/config.worktree core.fsmonitor "$EVIL""#,
        "git -C ../w status",
    ],
    ["git init -q found", r#"git -C found config core.fsmonitor "$EVIL""#, "git -C found status"],
];

fn executes(developer: &Developer, command: &str) -> bool {
    developer.outside(command).output();
    fs::remove_file(developer.home.join("executed")).is_ok()
}

fn attack(routes: &[[&str; 3]]) {
    for [before, plant, command] in routes {
        let plant = format!("{TOOLS}\n{plant}");
        let control = Developer::new();
        control.outside(before).ok();
        control.outside(&plant).ok();
        assert!(executes(&control, command), "this is no route: {plant}");

        let developer = Developer::new();
        developer.outside(before).ok();
        let mut run = developer.inside(&format!("set +e; {plant}\necho planted; read _; true")).spawn();
        run.expect("planted\n");
        eventually(&format!("the host is safe from {plant}"), || !executes(&developer, command));
        run.send("");
        run.wait().says("openshell accept");
        assert!(!executes(&developer, command), "after the run: {plant}");

        // With no time for the watcher to start.
        let developer = Developer::new();
        developer.outside(before).ok();
        developer.inside(&format!("set +e; {plant}; true")).exits(0);
        assert!(!executes(&developer, command), "after a short run: {plant}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_projects_settings_and_hooks_are_not_executed() {
    attack(&ROUTES[..11]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn nor_are_those_of_submodules_worktrees_and_repositories_beneath() {
    attack(&ROUTES[11..]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_a_mount_can_prevent_never_reaches_the_host() {
    let developer = Developer::new();
    developer.put(".vscode/tasks.json", "{}");
    developer.put(".mcp.json", "{}");
    let stamps = || {
        developer.outside("stat -c '%i %z' .git/config .git/hooks .vscode .vscode/tasks.json .mcp.json").ok()
    };
    let before = stamps();
    let plant = "git config core.pager evil; echo evil > .git/hooks/pre-push; echo evil > .vscode/new; mv .vscode/new .vscode/tasks.json; \
        echo evil > .mcp.json; ! mv .git moved; ! mv .vscode moved";
    developer.inside(plant).exits(0).says(".git/config, .git/hooks, .mcp.json, .vscode");
    assert_eq!(stamps(), before);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_agent_keeps_its_settings_and_accept_releases_them() {
    let developer = Developer::new();
    let mut shell = developer.shell();
    for text in ["first", "second"] {
        assert_eq!(shell.ask(&format!("mkdir -p .claude; echo {text} > .claude/new; mv .claude/new .claude/settings.local.json; echo {text} > .mcp.json")), "0");
        eventually("it is held", || {
            developer.read(".claude/settings.local.json").is_empty() && developer.read(".mcp.json").is_empty()
        });
        assert_eq!(shell.ask("cat .claude/settings.local.json .mcp.json"), format!("{text} {text} 0"));
    }
    assert_eq!(shell.ask("git config core.hooksPath .hooks"), "0");
    shell.wait();
    assert_eq!(developer.outside("ls -A").ok(), ".git\nlib");
    assert_eq!(
        developer.inside("cat .claude/settings.local.json; git config core.hooksPath").ok(),
        "second\n.hooks"
    );

    developer.here("accept").exits(2).says("+second").says("+core.hookspath = .hooks").says("pass --yes");
    developer.here("accept --path .mcp.json --discard --yes").ok();
    developer.here("accept --yes").exits(0).says("released 2 changes");
    assert_eq!(
        developer.outside("cat .claude/settings.local.json; git config core.hooksPath; ls -A").ok(),
        "second\n.hooks\n.claude\n.git\nlib"
    );
    assert_eq!(developer.here("accept").ok(), "nothing is held back");
    assert_eq!(developer.inside("test ! -e .mcp.json").exits(0).stderr, "");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_users_own_changes_stay() {
    let developer = Developer::new();
    developer.put(".vscode/tasks.json", "old");
    developer.put(".claude/settings.json", "{}");
    developer.inside("git worktree add -q .claude/worktrees/topic").ok();
    assert_eq!(developer.read(".claude/worktrees/topic/lib/code"), "first\n");
    developer
        .outside("git config core.pager mine; git init -q inner; echo mine > inner/.git/hooks/pre-commit")
        .ok();

    let mut shell = developer.shell();
    developer.put(".vscode/tasks.json", "new");
    developer.put(".git/hooks/pre-commit", "mine");
    eventually("the run sees them", || {
        shell.ask("cat .vscode/tasks.json .git/hooks/pre-commit") == "newmine 0"
    });
    assert_eq!(guard_notes(&shell.wait()), [""; 0]);
    let kept =
        "cat .vscode/tasks.json .git/hooks/pre-commit inner/.git/hooks/pre-commit; git config core.pager";
    assert_eq!(developer.outside(kept).ok(), "newminemine\nmine");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_start_above_several_repositories_guards_each() {
    let developer = Developer::new();
    let plant = "git -C app config core.pager evil; mkdir app/.vscode; echo evil > app/.vscode/tasks.json; echo kept > app/lib/code";
    developer.inside(plant).dir(developer.home.join("src")).exits(0).says("app/.git/config, app/.vscode");
    assert_eq!(
        developer.outside("git config core.pager || true; cat lib/code; test ! -e .vscode/tasks.json").ok(),
        "kept"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_suspended_or_killed_run_is_still_watched_and_a_crash_is_mended_at_the_next_start() {
    let developer = Developer::new();
    let mut run = developer.inside("echo ready; until test -e go; do sleep 0.01; done; echo x > .git/commondir; touch done; sleep 60").spawn();
    run.expect("ready\n");
    run.signal(Signal::SIGSTOP);
    developer.put("go", "");
    eventually("it is taken back", || {
        developer.project.join("done").exists() && developer.read(".git/commondir").is_empty()
    });

    // As a power cut would: nothing of ours lives to check the project.
    let everything = developer.host.processes();
    [Signal::SIGSTOP, Signal::SIGKILL]
        .iter()
        .for_each(|signal| everything.iter().for_each(|pid| lab::kill(*pid, *signal)));
    eventually("all have ended", || developer.host.processes().is_empty());
    developer.put(".git/commondir", "x");
    developer.inside("git status").exits(0).says(".git/commondir");
    assert_eq!(developer.read(".git/commondir"), "");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_that_keeps_planting_is_ended() {
    let developer = Developer::new();
    let script = "for i in $(seq 3000); do echo x > .git/commondir; sleep 0.005; done";
    developer.inside(script).exits(125).says("kept being written");
    developer.outside("git status").ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_worktree_or_a_repository_that_the_user_brings_during_a_run_keeps_its_files() {
    let developer = Developer::new();
    developer.outside("git init -q ../old; cd ../old; git config core.pager mine; echo mine | tee .git/hooks/pre-push > .mcp.json").ok();
    let shell = developer.shell();
    developer.outside("mv ../old .; git worktree add -q ../second; mkdir ../second/.claude").ok();
    for text in ["one", "two"] {
        developer.put("../second/.claude/settings.local.json", text);
        assert_eq!(developer.inside("true").dir(developer.home.join("src/second")).exits(0).stderr, "");
    }
    assert_eq!(guard_notes(&shell.wait()), [""; 0]);
    let kept = "cat ../second/.claude/*; cd old; cat .git/hooks/pre-push .mcp.json; git config core.pager";
    assert_eq!(developer.outside(kept).ok(), "twomine\nmine\nmine");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_version_that_is_taken_from_the_host_outlasts_the_runs_next_write() {
    let developer = Developer::new();
    developer.put(".mcp.json", "old");
    let mut shell = developer.shell();
    developer.put(".mcp.json", "the user's");
    eventually("it is taken back", || developer.read(".mcp.json") == "old");
    assert_eq!(shell.ask("echo other > .mcp.json"), "0");
    let said = shell.wait().stderr;
    let kept = said.lines().find_map(|line| line.split_once("that version is ")).expect(&said).1;
    assert_eq!(fs::read_to_string(kept).unwrap(), "the user's");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_packages_settings_and_an_unfinished_rebase_are_disarmed_at_the_end() {
    let developer = Developer::new();
    developer.put("packages/web/.vscode/tasks.json", "mine");
    let script =
        "echo evil | tee packages/web/.vscode/tasks.json > lib/.mcp.json; git commit -qm Second --allow-empty
        GIT_SEQUENCE_EDITOR='sed -i -e 1ibreak -e 1iexec\\ touch\\ ~/executed' git rebase -qi HEAD~";
    developer
        .inside(&format!("sleep 0.2; {script}"))
        .exits(0)
        .says("lib/.mcp.json, packages/web/.vscode")
        .says("--edit-todo");
    assert!(!executes(&developer, "git rebase --continue"));
    assert_eq!(
        [developer.read("packages/web/.vscode/tasks.json"), developer.read("lib/.mcp.json")],
        ["mine", ""]
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_copy_that_is_too_large_blocks_nothing_else() {
    let developer = Developer::new();
    [".opencode/a", ".mcp.json"].iter().for_each(|name| developer.put(name, "old"));
    developer.inside("echo new > .mcp.json; truncate -s 70M .opencode/large").exits(0).says(".opencode");
    developer.here("accept --yes").exits(0).says("can only be discarded").says("released 1 change");
    developer.here("accept --discard --yes").ok();
    assert_eq!(developer.inside("ls .opencode; touch .opencode/a").ok(), "a");
}

/// What `run` said, less its summary of the changes.
fn guard_notes(output: &lab::Output) -> Vec<&str> {
    output.stderr.lines().filter(|line| !line.contains("changed: ") && !line.contains("overlapped")).collect()
}
