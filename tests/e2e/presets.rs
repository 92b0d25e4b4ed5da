//! The presets, and everyday work under them.

use std::fs;

use lab::internet::Response;
use lab::{Lab, PATIENCE};

use crate::walls::{both, files, try_to};

fn apply(lab: &Lab, preset: &str) {
    lab.openshell(&format!("policy preset apply {preset}")).ok();
}

fn make_repository(lab: &Lab) {
    lab.write(lab.home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
    lab.command("sh -c").arg("git init -q && git add probe.py && git commit -qm first").ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn applying_a_preset_keeps_a_backup_and_is_logged() {
    both(|lab| {
        let before = fs::read_to_string(lab.home_path("policies/main.yaml")).unwrap();
        let listed = lab.openshell("policy preset list").ok();
        let names: Vec<_> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(names, ["strict", "read-only", "standard", "openclaw", "full"]);
        apply(lab, "standard");
        assert_eq!(fs::read_to_string(lab.home_path("policies/main.yaml.1.bak")).unwrap(), before);
        assert!(lab.events("edit")[0].to_string().contains("standard"));
        lab.openshell("policy preset apply lax").exits(2).says("there are strict");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_preset_gives_what_it_says() {
    both(|lab| {
        lab.write(lab.home.join(".ssh/key"), "secret");
        lab.write(lab.home.join(".openclaw/state"), "text");
        let work = format!("echo >> {}/probe.py", lab.work.display());
        let [model, github, other] = ["api.anthropic.com", "github.com", "other.example.com"]
            .map(|host| format!("curl -fsS https://{host}/"));
        let (state, key) = ("cat ~/.openclaw/state", "cat ~/.ssh/key");
        let tries = [&model, &github, &other, &work, "id", state, key];
        for (preset, expected) in [
            ("strict", vec![&*work]),
            ("read-only", vec![&model, "id"]),
            ("standard", vec![&model, &github, &work, "id"]),
            ("openclaw", vec![&model, "id", state]),
            ("full", vec![&model, &github, &other, &work, "id"]),
        ] {
            apply(lab, preset);
            assert_eq!(try_to(lab, &tries), expected.join("\n"), "{preset}");
        }
        lab.allowed("other.example.com", 443);
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn under_a_copied_preset_git_commits_but_cannot_change_its_settings_or_hooks() {
    both(|lab| {
        make_repository(lab);
        fs::remove_dir_all(lab.work.join(".git/hooks")).unwrap();
        lab.policy(include_str!("../../policies/presets-0.1/standard.yaml"));
        lab.sh("git switch -qc topic && touch new && git add new && git commit -qm second && git gc -q").ok();
        assert_eq!(lab.command("git log --format=%s").ok(), "second\nfirst");
        let tries = [
            "git config core.fsmonitor planted",
            "echo >> .git/config",
            "mkdir -p .git/hooks && touch .git/hooks/pre-commit",
            "mv .git moved",
        ];
        assert_eq!(try_to(lab, &tries), "");
        lab.sh("echo elsewhere > .git/commondir").exits(0).says("held back");

        // In a linked worktree, `.git` is a file that says where the settings are.
        lab.command("git worktree add -q linked").ok();
        lab.sh("touch made && ! echo 'gitdir: planted' > .git && ! rm .git")
            .dir(lab.work.join("linked"))
            .ok();
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_project_is_cloned_built_and_committed() {
    both(|lab| {
        make_repository(lab);
        lab.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n");
        lab.command("sh -c").arg("git add hello.c && git commit -qm second && git update-server-info").ok();
        let served = lab.work.join(".git");
        lab.internet.route("/project/", move |request| {
            let name = request.target["/project/".len()..].split('?').next().unwrap();
            fs::read(served.join(name)).map_or_else(|_| Response::new("").status(404), Response::new)
        });
        apply(lab, "standard");
        let script = "git clone -q https://github.com/project copy && cd copy && make -s hello && ./hello \
            && git add hello && git commit -qm third && git log -1 --format=%an";
        assert_eq!(lab.sh(script).timeout(PATIENCE * 3).ok(), "built\nTest");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn chromium_keeps_its_own_sandbox() {
    let lab = crate::user_lab(&[]);
    apply(&lab, "standard");
    let page = "<script>document.title = 6 * 7</script>";
    lab.internet.route("/page", move |_| Response::new(page).header("content-type", "text/html"));
    let chromium = "chromium --headless --ignore-certificate-errors --disable-gpu --no-first-run \
        --disable-background-networking --disable-component-update --disable-sync --dump-dom https://github.com/page";
    lab.run(chromium).timeout(PATIENCE * 4).exits(0).says("<title>42</title>");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn codex_gets_our_settings_unless_the_policy_or_the_host_has_a_say() {
    both(|lab| {
        let read = || lab.run("cat /etc/codex/config.toml");
        read().exits(0).says("sandbox_mode");
        files(lab, "deny: [/etc/codex]");
        read().fails();
        lab.host.write_etc("codex/config.toml", "the host's");
        files(lab, "");
        assert_eq!(read().ok(), "the host's");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_project_in_the_home_works_with_linked_settings() {
    both(|lab| {
        lab.write(lab.home.join("dotfiles/git"), "[user]\nname = Linked\n");
        lab.write(lab.home.join("code/other/notes"), "secret");
        std::os::unix::fs::symlink("dotfiles/git", lab.home.join(".gitconfig")).unwrap();
        let project = lab.home.join("code/project");
        lab.make_folder(&project);
        apply(lab, "standard");
        for _ in 0..2 {
            let script = "touch made ~/own && git config user.name && ls ~/code";
            assert_eq!(lab.sh(script).dir(&project).ok(), "Linked\nproject");
        }
        assert!(project.join("made").exists() && !lab.home.join("own").exists());

        // Started among the settings themselves, the run still can't have the host's git execute anything.
        lab.sh("printf '[core]\\npager = evil\\n' >> git")
            .dir(lab.home.join("dotfiles"))
            .exits(0)
            .says("held back");
        lab.command("git config core.pager").fails();
    });
}
