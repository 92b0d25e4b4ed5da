//! `runs`, `run --detach`, `kill`, `unpublish`, and `logs` on a terminal.

use lab::eventually;
use serde_json::json;

use super::Developer;
use crate::text;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn runs_are_listed_with_what_they_did() {
    let developer = Developer::new();
    developer.here("runs").exits(0).says("no runs");
    developer.inside("touch new; curl -sf https://other.example.com || exit 3 # --token S3CRET").exits(3);
    let run = developer.last_run();
    assert_eq!(
        [&run["state"], &run["denials"], &run["changes"]["added"]],
        [&json!("exit 3"), &json!(1), &json!(1)]
    );
    assert!(text(&run, "project").ends_with("src/app") && !run.to_string().contains("S3CRET"));
    developer.here("runs").exits(0).says("~/src/app").says("1 added").says("sh -ec 'touch new");

    let plain = developer.here("logs policy").ok();
    assert!(plain.starts_with("[DENY] other.example.com:443 — sandbox: "), "{plain}");
    let mut coloured = developer.here("logs policy").env("TZ", "UTC").spawn_on_terminal();
    assert!(coloured.expect("\x1b[31m[DENY]\x1b[0m other.example.com:443").contains(':'));
    let uncoloured = developer.here("logs policy").env("NO_COLOR", "1").spawn_on_terminal().line();
    assert_eq!(uncoloured.split_once(' ').unwrap().1, plain);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_detached_run_keeps_its_output_and_its_ports_until_it_is_killed() {
    let developer = Developer::new();
    developer.here("run --detach -- no-such-program").exits(127).says("no-such-program");
    let script = "echo out; echo err >&2; touch made; exec python3 -m http.server 8000 --bind 127.0.0.1";
    let id = developer.inside(script).flags("--detach --publish 8001:8000").ok();
    let fetch = || developer.command("curl -sf http://127.0.0.1:8001/lib/code").output().stdout;
    eventually("it serves", || fetch() == "first\n");
    assert!(developer.here("logs output").ok().starts_with("out\nerr\n"));
    assert_eq!(
        [&developer.last_run()["ports"], &developer.last_run()["state"]],
        [&json!(["8001:8000"]), &json!("running")]
    );

    developer.here("unpublish 8001").exits(0).says("127.0.0.1:8001 is closed");
    assert_eq!((fetch(), &developer.last_run()["ports"]), (String::new(), &json!([])));
    developer.here("unpublish 8001").exits(2).says("not published");
    developer.here("publish 8001:8000").ok();
    assert_eq!(fetch(), "first\n");

    let mut following = developer.here(&format!("logs output {id} --follow")).spawn();
    following.expect("out\n");
    developer.here(&format!("kill {}", &id[..6])).ok();
    assert_eq!((fetch(), &developer.last_run()["state"]), (String::new(), &json!("signal 15")));
    following.wait().ok();
    developer.here(&format!("kill {id}")).exits(2).says("has ended already");
    developer.here("logs output --last 1").exits(0).says("1 added");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_that_ignores_sigterm_is_killed_all_the_same() {
    let developer = Developer::new();
    let mut run = developer.inside("trap '' TERM; echo ready; sleep 60").spawn();
    run.expect("ready");
    developer.here("kill").arg(text(&developer.last_run(), "id")).timeout(lab::PATIENCE * 2).ok();
    run.wait().says("ended by `openshell kill`");
    assert_eq!(developer.last_run()["state"], "killed");
}
