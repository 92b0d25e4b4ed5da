//! `logs commands`, and the files that an audited run misses.

use std::os::unix::fs::PermissionsExt;

use lab::{Signal, eventually};
use serde_json::{Value, json};

use super::Developer;
use crate::text;

/// Runs a command under a seccomp listener of its own, as some container runtimes and WSL do.
const WITH_LISTENER: &str = "
import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
program = struct.pack('HP', 1, ctypes.addressof(allow))
assert libc.syscall({'x86_64': 317, 'aarch64': 277}[platform.machine()], 1, 8, program) > 0
if os.fork() == 0:
    os.setgid(int(sys.argv[1])); os.setuid(int(sys.argv[1])); os.execvp(sys.argv[2], sys.argv[2:])
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))";

fn commands(developer: &Developer) -> Vec<Value> {
    developer
        .here("logs commands --json")
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_command_is_recorded_once_with_its_folder_and_parent_and_without_keys() {
    let developer = Developer::new();
    developer.here("provider add anthropic").input("stored-S3CRET").ok();
    let script = "cd lib; env ls -d . > /dev/null; /bin/echo $MY_TOKEN stored-S3CRET 'two words' \"$(printf 'a\\nb')\"";
    let output = developer.inside(script).flags("--env MY_TOKEN=passed-S3CRET").ok();
    assert!(output.starts_with("passed-S3CRET stored-S3CRET"));
    let all = commands(&developer);
    let names: Vec<_> = all.iter().map(|line| text(line, "exe").rsplit('/').next().unwrap()).collect();
    assert_eq!(names, ["dash", "env", "ls", "echo"]);
    assert_eq!(all[3]["command"], json!(["/bin/echo", "[hidden]", "[hidden]", "two words", "a\nb"]));
    assert!(text(&all[2], "folder").ends_with("src/app/lib") && all[2]["parent"] == all[0]["pid"]);
    assert_eq!(
        developer.here("logs commands").exits(0).says("'two words' 'a\\nb' — in: ").stdout.lines().count(),
        4
    );
    developer.command("grep -r S3CRET state/history/runs logs").dir(developer.home_path("")).exits(1);
    let file =
        developer.home_path(&format!("state/history/runs/{}.commands", text(&developer.last_run(), "id")));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn without_rules_a_frozen_gateway_holds_up_no_command_and_loses_none() {
    let developer = Developer::new();
    let mut shell = developer.shell();
    let gateway = developer.gateway_pid();
    lab::kill(gateway, Signal::SIGSTOP);
    assert_eq!(shell.ask("for n in $(seq 1000); do /bin/true $n; done"), "0");
    lab::kill(gateway, Signal::SIGCONT);
    eventually("all are recorded", || commands(&developer).len() == 1002);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn where_the_kernel_cannot_supervise_rules_refuse_to_start_and_the_record_says_so() {
    let developer = Developer::new();
    let run = || {
        let command = developer.command("python3 -c").arg(WITH_LISTENER).arg(lab::USER_ID.to_string());
        "openshell run -- touch ran".split(' ').fold(command, lab::Cmd::arg).dir(&developer.project).uid(0)
    };
    developer.policy("extends: standard\ncommands: {deny: [\"git push *\"]}");
    run().exits(125).says("the rules under `commands` can't be enforced here");
    assert!(!developer.project.join("ran").exists());
    developer.policy("extends: standard");
    run().ok();
    developer.here("logs commands").exits(0).says("[MISSING] commands can't be recorded here");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_audited_run_notes_the_files_that_it_missed_and_no_secret_is_offered() {
    let developer = Developer::new();
    let files = [
        ("data/table.csv", "1,2"),
        ("notes/plan.txt", "plan"),
        (".ssh/config", "Host a"),
        ("deploy.pem", "x"),
        ("tool.ini", "api_key = abc"),
        ("mixed/inner/.netrc", "x"),
        ("closed", "x"),
    ];
    files.iter().for_each(|(path, text)| _ = developer.write(developer.home.join(path), text));
    developer.outside("chmod 600 ~/closed; ln -s ~/closed ~/innocent").ok();
    let script = "cd; for path in data/table.csv .ssh/config deploy.pem tool.ini closed innocent nowhere; do cat $path || :; done
        ls notes mixed || :; cat src/app/made || touch src/app/made";
    developer.inside(script).ok();
    assert_eq!(developer.report("policy suggest")["files"], json!([]));
    developer.inside(script).flags("--audit").ok();
    let suggested = developer.report("policy suggest");
    let paths: Vec<_> =
        suggested["files"].as_array().unwrap().iter().map(|file| text(file, "path")).collect();
    assert_eq!((paths, &suggested["withheld_files"]), (vec!["~/data/table.csv", "~/notes"], &json!(6)));
    developer
        .here("policy suggest")
        .exits(0)
        .says("# cat looked for a file: openshell policy allow --path '~/data/table.csv'");
    developer.here("policy suggest --apply").ok();
    assert_eq!(developer.inside("cat ~/data/table.csv ~/notes/plan.txt").ok(), "1,2plan");
    assert_eq!(developer.report("policy suggest")["files"], json!([]));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_end_of_a_background_job_interrupts_no_exec() {
    let script = "for try in $(seq 500); do dash -c '/bin/true & /bin/true & exec /bin/true'; done";
    assert_eq!(Developer::new().inside(script).exits(0).stderr, "");
}
