//! kill -9 at random moments, under traffic.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use lab::{Lab, Signal, address::OTHER};

use crate::{counted, lab, log};

/// One allowed and one denied connection, over and over, for at most five minutes.
const TRAFFIC: &str = "
    import threading
    def traffic():
        end = time.time() + 300
        while time.time() < end:
            attempt(lambda: echo(connect('good.example.com', 7)))
            attempt(lambda: http('bad.example.com', OTHER))
            attempt(lambda: udp().sendto(b'x', (OTHER, 9)))
    (busy := threading.Thread(target=traffic, daemon=True)).start()
    import probe
    probe.busy = busy
    obey()";

/// There was traffic of both kinds, nothing denied got out, and only the gateway and a sound log remain.
fn assert_no_harm(lab: &Lab, gateway: u32) {
    lab::eventually("only the gateway is left", || lab.host.processes() == [gateway]);
    lab::eventually("no run is left", || {
        lab.openshell("status --json").json()["runs"] == serde_json::json!([])
    });
    lab::eventually("nothing needs cleaning up", || {
        lab.openshell("cleanup --dry-run --json").json()["remove"] == serde_json::json!([])
    });
    assert!(counted(lab, "allow") > 0 && counted(lab, "deny") > 0);
    lab.internet.assert_never_saw(OTHER);
    lab.internet.assert_never_saw("bad.example.com");
    // A line that can't be read would leave a gap.
    let ids: Vec<_> = log(lab).iter().map(|event| event["id"].as_u64().unwrap()).collect();
    assert_eq!(ids.windows(2).find(|pair| pair[1] != pair[0] + 1), None);
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn a_run_outlives_a_hundred_gateways() {
    let (lab, mut rng) = (lab(&["good.example.com:7"]), fastrand::Rng::with_seed(1));
    let mut agent = lab.python(TRAFFIC).spawn();
    agent.expect("ready\n");
    let mut waits = Vec::new();
    for _ in 0..100 {
        let gateway = lab.gateway_pid();
        sleep(Duration::from_millis(rng.u64(..80)));
        lab::kill(gateway, Signal::SIGKILL);
        let killed = Instant::now();
        lab::eventually("it has died", || !lab::is_alive(gateway));
        lab::eventually("the run works again", || {
            agent.ask("echo(connect('good.example.com', 7))") == "ping"
        });
        waits.push(killed.elapsed());
    }
    assert_eq!(agent.ask("busy.is_alive()"), "True");
    agent.wait().ok();
    assert_no_harm(&lab, lab.gateway_pid());
    assert_eq!(lab.openshell("logs policy --all").ok().matches("is served again").count(), 100);
    waits.sort();
    println!("working again after {:?} (median), {:?} at worst", waits[50], waits[99]);
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn a_hundred_killed_runs_leave_nothing() {
    let (lab, mut rng) = (lab(&["good.example.com:7"]), fastrand::Rng::with_seed(2));
    lab.run("true").ok();
    let (gateway, descriptors) = (lab.gateway_pid(), crate::descriptors(lab.gateway_pid()));
    for round in 0..100 {
        let run = lab.python(TRAFFIC).spawn();
        // Half are killed while they are still being set up.
        sleep(Duration::from_micros(rng.u64(..if round % 2 == 0 { 40_000 } else { 300_000 })));
        run.signal(Signal::SIGKILL);
    }
    assert_no_harm(&lab, gateway);
    lab::eventually("the descriptors are back", || crate::descriptors(gateway) <= descriptors + 2);
    let is_ours =
        |entry: &fs::DirEntry| fs::read_link(entry.path().join("cwd")).is_ok_and(|folder| folder == lab.work);
    assert!(!fs::read_dir("/proc").unwrap().flatten().any(|entry| is_ours(&entry)));
    println!("{} runs got as far as the gateway", lab.events("start").len() - 1);
}
