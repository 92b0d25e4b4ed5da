//! `changes` and `undo`.

use std::time::Duration;

use lab::{Signal, eventually};

use super::Developer;
use crate::text;

/// Every path with its kind, mode and target, and every file's hash.
fn listing(developer: &Developer) -> String {
    developer.outside("find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec md5sum {} + | sort").ok()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn one_command_brings_back_the_history_the_uncommitted_work_and_the_ignored_files() {
    let developer = Developer::new();
    developer.policy("extends: standard\nfilesystem: {allow: [{path: .env, mode: rw}]}");
    let work = "echo .env > .gitignore; echo KEY=1 > .env; echo second >> lib/code; mkdir -p empty/inner; ln -s lib link
        head -c 900000 /dev/urandom > large; chmod 751 large; touch \"$(printf 'odd\\n\\377')\"
        printf '#!/bin/sh\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    developer.outside(work).ok();
    let before = listing(&developer);
    developer
        .inside("echo lost > .env; rm -rf ./* .git || true")
        .exits(0)
        .says("1 modified, 5 deleted")
        .says("openshell undo");
    developer.outside("git log").fails();
    developer
        .here("changes")
        .exits(0)
        .says("deleted   lib/code")
        .says("deleted   empty/inner/")
        .says("odd\\n");

    developer.here("undo").exits(2).says("restore  lib/").says("pass --yes");
    let undo = developer.report("undo --yes");
    assert_eq!(listing(&developer), before);
    developer.here("undo --yes").exits(0).says("there is nothing to undo").says(text(&undo, "undo"));
    assert_eq!(developer.inside("git log --format=%s; test -x .git/hooks/pre-commit").exits(0).stderr, "");

    developer.here(&format!("undo {} --yes", text(&undo, "undo"))).ok();
    assert_eq!([developer.read("lib/code"), developer.read(".env")], ["", "lost\n"]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_later_edit_is_kept_and_named_and_paths_can_be_chosen() {
    let developer = Developer::new();
    ["a", "b"].iter().for_each(|name| developer.put(name, "old\n"));
    developer.inside("echo new | tee a b lib/code added; printf '\\033[2J\\n' >> a").ok();
    developer.put("b", "mine\n");
    developer.here("changes --diff --path a").exits(0).says("-old\n+new\n+\\u{1b}[2J\n");
    let mut paged = developer.here("changes --diff").env("PAGER", "sed s/^/paged:/").spawn_on_terminal();
    paged.expect("paged:\x1b[31m-first");

    developer.here("undo --path code --yes").dir(developer.project.join("lib")).ok();
    assert_eq!(["lib/code", "added"].map(|name| developer.read(name)), ["first\n", "new\n"]);
    developer.here("undo --path /etc --yes").exits(2).says("could not write /etc");
    let mut asking = developer.here("undo").spawn_on_terminal();
    asking.expect("edited since the run");
    asking.expect("[y/N]");
    developer.put("added", "saved meanwhile");
    asking.send("y");
    asking.expect("added: it has changed since the plan was made");
    assert_eq!(["a", "b", "added"].map(|name| developer.read(name)), ["old\n", "mine\n", "saved meanwhile"]);
    developer.here("undo --force --yes").ok();
    assert_eq!(["b", "added"].map(|name| developer.read(name)), ["old\n", ""]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_repository_stays_whole_whatever_was_done_with_it_since() {
    let developer = Developer::new();
    let commit = "echo more >> lib/code; git commit -qam Agent";
    let state =
        || developer.outside("git fsck --no-dangling 2>&1; git log --format=%s; git status --short").ok();
    developer.inside(commit).ok();
    developer.outside("sleep 0.02; touch lib/code; git status").ok();
    developer.here("undo --yes").ok();
    assert_eq!(state(), "First");

    developer.inside(commit).ok();
    developer.outside("git branch saved").ok();
    developer.here("undo --yes").ok();
    assert_eq!(
        (state(), developer.outside("git show saved:lib/code").ok()),
        ("First".into(), "first\nmore".into())
    );

    developer.inside(commit).ok();
    developer.outside("touch mine; git add mine; git commit -qm Mine").ok();
    developer.here("undo --yes").exits(0).says("the repository has been used since the run");
    assert_eq!(state(), "Mine\nAgent\nFirst\n M lib/code");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_link_mode_or_tag_that_a_run_leaves_gets_in_the_way() {
    let developer = Developer::new();
    let outside = developer.write(developer.home.join("outside/code"), "untouched");
    ["closed/file", "tagged/file", "plain", "piped"].iter().for_each(|name| developer.put(name, "old"));
    let before = listing(&developer);
    let script = "rm -r lib plain piped; ln -s ~/outside lib; ln -s ~/outside/code plain; mkfifo piped
        echo new | tee closed/file tagged/file; chmod 0 closed/file closed
        echo Signature: 8a477f597d28d172789f06886806bc55 > tagged/CACHEDIR.TAG";
    developer.inside(script).ok();
    developer.here("undo --yes").ok();
    assert_eq!(listing(&developer), before);
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "untouched");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_is_left_out_is_named_and_a_tree_past_the_limit_still_starts() {
    let developer = Developer::new();
    developer.write_home("config.yaml", "history: {file_mb: 1, tree_files: 200}\n");
    developer.put("node_modules/a/index.js", "");
    developer.put("target/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n");
    developer.outside("truncate -s 2M large; git branch node_modules/fix").ok();
    let output = developer.inside("rm -r large node_modules .git/refs/heads/node_modules").exits(0);
    output.says("`undo` does not cover large, node_modules, target").says("2 of them can't be undone");
    developer.here("changes --left-out").exits(0).says("too large").says("it can be rebuilt");
    developer.here("undo --yes").exits(0).says("the snapshot left it out");
    developer.outside("git rev-parse node_modules/fix").ok();

    // A run that itself makes the tree too large can be undone.
    developer.inside("mkdir many; cd many; touch $(seq 300)").exits(0).says("300 added");
    let flood = developer.last_run();
    developer.inside("echo ran").exits(0).says("can't be undone: it has more than 200 files").says("ran");
    developer.here("undo --yes").exits(2).says("has no snapshot");
    developer.here(&format!("undo {} --yes", text(&flood, "id"))).ok();
    assert!(!developer.project.join("many").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_that_was_killed_or_overlapped_can_be_undone() {
    let developer = Developer::new();
    let mut shell = developer.shell();
    assert_eq!(shell.ask("rm lib/code"), "0");
    let first = text(&developer.last_run(), "id").to_owned();
    developer.inside("touch other").exits(0).says(&format!("run {first} overlapped"));
    shell.signal(Signal::SIGKILL);
    eventually("its end is recorded", || developer.report("runs")[0]["state"] == "killed");
    developer.put("later", "mine");
    developer.here(&format!("undo {first} --yes")).exits(0).says("overlapped");
    assert_eq!(["lib/code", "later"].map(|name| developer.read(name)), ["first\n", "mine"]);

    // As after a power cut, the record stops short.
    developer.inside("rm lib/code").ok();
    let journal =
        developer.home_path(&format!("state/history/runs/{}.jsonl", text(&developer.last_run(), "id")));
    developer.command("sed -i 4,$d").arg(journal).ok();
    eventually("it is lost", || developer.last_run()["state"] == "lost");
    developer.here("undo --yes").exits(0).says("was not recorded");
    assert_eq!(developer.read("lib/code"), "first\n");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_undo_that_fills_the_disk_is_finished_by_the_next() {
    let developer = Developer::new();
    let disk = developer.project.join("disk");
    developer.make_folder(&disk);
    developer
        .command(&format!("mount -t tmpfs -o size=2m,uid={} tmpfs", lab::USER_ID))
        .arg(&disk)
        .uid(0)
        .ok();
    developer.outside("for name in a b c; do head -c 500000 /dev/urandom > disk/$name; done").ok();
    let before = listing(&developer);
    developer.inside("rm disk/*").ok();
    developer.outside("head -c 1400000 /dev/zero > disk/filler").ok();
    developer
        .here("undo --yes")
        .exits(2)
        .says("No space left on device")
        .says("the same command does the rest");
    developer.outside("rm disk/filler").ok();
    developer.here("undo --yes").ok();
    assert_eq!(listing(&developer), before);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_long_run_gets_periodic_snapshots_and_none_of_them_brings_back_what_the_host_executes() {
    let developer = Developer::new();
    developer.write_home("config.yaml", "history: {interval: 100ms}\n");
    let mut shell = developer.shell();
    assert_eq!(
        shell.ask(
            "echo early > notes; git init -q clone; mkdir clone/.vscode; echo {} > clone/.vscode/tasks.json"
        ),
        "0"
    );
    std::thread::sleep(Duration::from_millis(1500));
    let began = std::time::Instant::now();
    assert_eq!(shell.ask("echo late > notes"), "0");
    shell.wait();
    developer.here(&format!("undo --since {}ms --yes", began.elapsed().as_millis() + 500)).ok();
    assert_eq!(["notes", "clone/.vscode/tasks.json"].map(|name| developer.read(name)), ["early\n", ""]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_unchanged_tree_stores_nothing_and_cleanup_shows_the_history() {
    let developer = Developer::new();
    let stored = || {
        developer
            .command("find -name *.trees -o -name *.files")
            .dir(developer.home_path("state/history"))
            .ok()
    };
    developer.inside("true").ok();
    let first = stored();
    assert_eq!(developer.inside("true").exits(0).stderr, "");
    assert!(!first.is_empty() && stored() == first);
    developer.here("cleanup --dry-run").exits(0).says("the history of 2 runs");
    developer.inside("ls ~/.openShell/state/history").fails();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_layout_of_a_repository_is_broken_and_no_later_commit_is_lost() {
    let commit = "echo more >> lib/code; git commit -qam Agent";
    let mine = "touch mine; git add mine; git commit -qm Mine";
    let rebase = "git checkout -qb side; echo a > lib/code; git commit -qam Side; git checkout -q main
        echo b > lib/code; git commit -qam Main; ! git rebase side >/dev/null 2>&1";
    for (before, run, since, expected) in [
        ("", commit, "git branch x; sleep 0.02; touch lib/code; git status", "First"),
        (
            "",
            &format!("{commit}; git gc -q"),
            &format!("{mine}; git gc -q"),
            "Mine\nAgent\nFirst\n M lib/code",
        ),
        (rebase, "git rebase --skip", mine, "Mine\nSide\nFirst\n M lib/code"),
        (
            "git config core.splitIndex true",
            "touch b; git add b",
            "touch c; git -c splitIndex.maxPercentChange=100 add c",
            "First\nAD b\nA  c",
        ),
        (
            "git update-index --index-version 4; echo a > lib/code; git add .",
            "git restore --staged .",
            "git status",
            "First\nM  lib/code",
        ),
        ("git refs migrate --ref-format=reftable || true", commit, mine, "Mine\nAgent\nFirst\n M lib/code"),
    ] {
        let developer = Developer::new();
        developer.outside(before).ok();
        developer.inside(run).ok();
        developer.outside(since).ok();
        developer.here("undo --yes").ok();
        let state =
            "git fsck --no-dangling 2>&1; git log --format=%s; git status --short; ! ls .git | grep rebase-";
        assert_eq!(developer.outside(state).ok(), expected, "{run}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn force_removes_no_only_copy_and_a_refreshed_index_is_nothing_to_undo() {
    let developer = Developer::new();
    developer.write_home("config.yaml", "history: {file_mb: 1}\n");
    developer.outside("truncate -s 2M large").ok();
    developer.inside("mkdir data; mv large data; rm lib/code").ok();
    developer.here("undo --yes --force").exits(0).says("the only copy");
    assert!(developer.project.join("data/large").exists());

    developer.inside("git status").ok();
    developer.here("undo --yes").exits(0).says("there is nothing to undo");
}
