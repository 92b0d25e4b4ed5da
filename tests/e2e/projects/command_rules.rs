//! `commands.deny`, `ask` and `rate`. A push that was stopped is proved by the remote's having no branch.

use lab::{Signal, eventually, wait_for};
use serde_json::Value;

use super::Developer;
use crate::text;

fn with_remote(commands: &str) -> Developer {
    let developer = Developer::new();
    developer.outside("git init -q --bare remote.git; git remote add origin ./remote.git").ok();
    developer.policy(&format!("extends: standard\ncommands: {commands}"));
    developer
}

fn pushed(developer: &Developer) -> String {
    developer.outside("git -C remote.git for-each-ref --format='%(refname:short)'").ok()
}

fn question(developer: &Developer) -> Value {
    wait_for("a question", || developer.report("approvals list").get(0).cloned())
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_command_fails_by_any_path_or_spelling_and_says_why() {
    let developer = with_remote("{deny: [\"git push *\", \"rm -rf *\", \"python3 -m pip *\"]}");
    developer.outside("ln -s /usr/bin/git g; git config alias.p push").ok();
    for script in [
        "git push origin main",
        "/bin/git -C lib -c a.b=c --no-pager push ../remote.git main",
        "./g push origin main",
        "git p origin main",
        "/usr/lib/git-core/git-push origin main",
        "env -i PATH=/usr/bin:/bin git push origin main",
        "python3 -c 'import os; os.execve(os.open(\"/usr/bin/git\", 0), [\"x\", \"push\", \"origin\", \"main\"], {})'",
    ] {
        let output = developer.inside(script).output();
        output.says("in sandbox default: commands.deny=git push * (main.yaml:2)");
        assert!(output.code() != 0 && output.stderr.matches("denied the command").count() == 1, "{output}");
    }
    assert_eq!(pushed(&developer), "");
    developer
        .inside("$(readlink -f /usr/bin/python3) -m pip list")
        .output()
        .says("commands.deny=python3 -m pip *");
    developer.inside("rm -f lib $(seq 100000) -r").exits(126).says("commands.deny=rm -rf *");
    assert_eq!(developer.read("lib/code"), "first\n");
    developer.inside("echo more >> lib/code; git stash push -q; git status; rm -r lib").ok();

    developer.inside("git push origin main || true").flags("--fail-on-deny").exits(1).says("command git");
    developer.here("logs commands --denied").exits(0).says("/git push origin main — ").says("[DENY] ");
    let log = developer.here("logs policy --denied --last 1").ok();
    assert_eq!(log, "[DENY] command git — sandbox: default — trigger: sh — rule: commands.deny=git push *");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn rules_reload_live_and_reach_exec() {
    let developer = with_remote("{deny: []}");
    let mut shell = developer.shell();
    assert_eq!(shell.ask("git push -q origin main:one"), "0");
    developer.policy("extends: standard\ncommands: {deny: [git push]}");
    developer.reload();
    assert_eq!(shell.ask("git push -q origin main:two"), "126");
    developer.here("exec -- git push origin main:three").exits(126).says("commands.deny=git push");
    developer.policy("extends: standard");
    developer.reload();
    assert_eq!(shell.ask("git push -q origin main:four"), "0");
    assert_eq!(pushed(&developer), "four\none");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_ask_holds_a_command_until_it_is_answered() {
    let developer = with_remote("{ask: [\"git push *\"]}");
    let mut shell = developer.shell();
    let mut push = |branch: &str, answer: &str| {
        shell.send(&format!("git push -q origin main:{branch}"));
        if !answer.is_empty() {
            let asked = question(&developer);
            assert_eq!(asked["command"], format!("git push -q origin main:{branch}"));
            assert!(text(&asked, "folder").ends_with("src/app"));
            developer.here(&format!("approvals {answer} {}", asked["id"])).ok();
        }
        shell.line()
    };
    assert_eq!([push("no", "deny"), push("no", "deny --always"), push("no", "")], ["126"; 3]);
    assert_eq!([push("once", "allow"), push("once", "allow --run"), push("once", "")], ["0"; 3]);
    assert_eq!([push("always", "allow --always"), push("other", "deny")], ["0", "126"]);
    assert_eq!(pushed(&developer), "always\nonce");
    developer.inside("git push -q origin main:always").ok();

    // No key is written to the policy.
    shell.send("git push https://me:S3CRET@a.example/");
    developer
        .here(&format!("approvals allow --always {}", question(&developer)["id"]))
        .exits(2)
        .says("holds a key");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_question_times_out_is_withdrawn_and_outlasts_its_gateway() {
    let developer = with_remote("{ask: [\"git push *\"]}\nnetwork: {ask_timeout: 300ms}");
    developer
        .inside("git push origin main")
        .exits(126)
        .says("waits for its owner's answer")
        .says("ask.timeout");
    developer.policy("extends: standard\ncommands: {ask: [\"git push *\"]}");
    let mut shell = developer.shell();
    shell.send("timeout 1 git push origin main");
    question(&developer);
    assert_eq!(shell.line(), "124");
    eventually("it is withdrawn", || developer.report("approvals list") == serde_json::json!([]));
    assert_eq!(pushed(&developer), "");

    shell.send("git push -q origin main");
    question(&developer);
    lab::kill(developer.gateway_pid(), Signal::SIGKILL);
    let asked = wait_for("the question again", || {
        serde_json::from_str::<Value>(&developer.here("approvals list --json").output().stdout)
            .ok()?
            .get(0)
            .cloned()
    });
    assert_eq!(pushed(&developer), "");
    developer.here(&format!("approvals allow {}", asked["id"])).ok();
    assert_eq!((shell.line(), pushed(&developer)), ("0".into(), "main".into()));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_rate_stops_a_runaway_loop() {
    let developer = with_remote("{rate: 10/m}");
    let output = developer.inside("n=0; while touch lib/$n; do n=$((n + 1)); done; echo $n").exits(0);
    // The shell is the first of the ten.
    assert_eq!(output.says("commands.rate=10/m").stdout, "9\n");
    assert!(!developer.project.join("lib/9").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_program_that_hides_its_memory_cannot_get_past_a_rule() {
    let developer = with_remote("{deny: [git push]}");
    let code = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.execv('/usr/bin/git', ['git', 'push', 'origin', 'main'])";
    developer.run("python3 -c").arg(code).dir(&developer.project).fails().says("guard.unreadable-command");
    assert_eq!(pushed(&developer), "");
}

#[test]
fn rules_are_checked_and_tested_without_a_run() {
    let install = crate::install();
    let rules = "commands: {deny: [\"git push --force\"], ask: [\"git push *\"], rate: 30/m}\n";
    install.policy(&format!(
        "{rules}tests: {{deny: [command: git push -uf], ask: [command: git push], allow: [command: ls]}}"
    ));
    install.openshell("policy test").exits(0).says("3 tests passed");
    let check = |line| install.openshell("policy check --command").arg(line);
    check("git -C a push -f")
        .exits(1)
        .says("[DENY] git -C a push -f")
        .says("commands.deny=git push --force (main.yaml:1)");
    check("git push").exits(1).says("[ASK]");
    check("git status").exits(0);
    check("make && git push").exits(2).says("each command is checked on its own");
    install.openshell("policy show").exits(0).says("`git push *` (main.yaml:1)").says("30/m");

    install.policy(&format!("{rules}tests: {{deny: [command: git push]}}"));
    install
        .openshell("policy test")
        .exits(1)
        .says("expected deny for `git push`, but commands.ask=git push *");
    install.policy("commands: {deny: [\"curl * | sh\"], rate: fast}");
    install.openshell("policy validate").exits(2).says("`|` is the shell's").says("write it like 600/m");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn ctrl_c_ends_a_command_that_dash_is_waiting_for() {
    let developer = with_remote("{ask: [git push]}");
    let mut terminal = developer
        .run("dash -c")
        .arg("git push origin main; echo after")
        .dir(&developer.project)
        .spawn_on_terminal();
    question(&developer);
    terminal.write(b"\x03");
    assert!(!terminal.wait().stdout.contains("after\r\n"));
    assert_eq!(pushed(&developer), "");
}
