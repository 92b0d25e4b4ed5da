//! An unattended agent's life: start, reload, upgrade, crash and stop.

use std::fs;

use lab::{eventually, wait_for};
use serde_json::Value;

use crate::guest::Guest;

const GATEWAY: &str = "openshell-gateway@agent";
const AGENT: &str = "openshell-agent@agent";
const WORK: &str = "/home/agent/work";
const POLICY: &str = "/home/agent/.openShell/policies/main.yaml";

/// Fetches the URL in `ask`, and takes its time over SIGTERM.
const SCRIPT: &str = r#"
    cd /home/agent/work
    trap 'sleep 2; echo in good order > ended; exit 0' TERM
    id -un > started
    while sleep 0.3; do
        [ -e ask ] || continue
        curl -s -m 20 -o /dev/null -w '%{http_code}' "$(cat ask)" > draft
        rm ask; mv draft answer
    done"#;

fn fetch(url: &str) -> String {
    fs::write(format!("{WORK}/next"), url).unwrap();
    fs::rename(format!("{WORK}/next"), format!("{WORK}/ask")).unwrap();
    let answer = wait_for("the agent answers", || fs::read_to_string(format!("{WORK}/answer")).ok());
    fs::remove_file(format!("{WORK}/answer")).unwrap();
    answer
}

/// Waits until the unit's own gateway, and no other, serves the run. Returns its pid.
fn served(guest: &Guest) -> String {
    wait_for("the unit's gateway has the run", || {
        let status: Value = serde_json::from_str(&guest.sh("openshell status --json || true")).ok()?;
        let pid = status["pid"].to_string();
        (status["runs"].as_array()?.len() == 1 && pid == guest.property(GATEWAY, "MainPID")).then_some(pid)
    })
}

#[test]
fn an_agent_outlives_its_gateways_and_is_given_time_to_stop() {
    let guest = Guest::enter();
    let port = guest.serve();
    let allowed = format!("http://localhost:{port}/");
    guest.sh(&format!("mkdir -p /etc/openshell {WORK}; chown -R agent: /home/agent"));
    fs::write(format!("{WORK}/agent.sh"), SCRIPT).unwrap();
    let settings = format!("OPTIONS=--sandbox unattended\nCOMMAND=sh {WORK}/agent.sh\n");
    fs::write("/etc/openshell/agent.env", settings).unwrap();

    // Once it has started it answers, from a home that it had to make.
    guest.sh(&format!("systemctl start {GATEWAY}; openshell status"));
    assert!(guest.property(GATEWAY, "StatusText").contains("127.0.0.1:18700"));
    fs::write(POLICY, "nonsense: [").unwrap();
    assert!(!guest.succeeds(&format!("systemctl reload {GATEWAY}")));
    let policy = format!(
        "version: \"1\"\nsandbox: unattended\nfilesystem: {{allow: [{{path: ~/work, mode: rw}}]}}\n\
         limits: {{memory: 256M, processes: 50, cpu: 2}}\n\
         network: {{allow: [{{host: localhost, ports: [{port}]}}]}}\n"
    );
    fs::write(POLICY, policy).unwrap();
    guest.sh(&format!("systemctl reload {GATEWAY}; systemctl start {AGENT}"));

    assert_eq!(fetch(&allowed), "200");
    assert_eq!(fetch("http://denied.example.com/"), "403");
    assert_eq!(guest.sh(&format!("cat {WORK}/started")), "agent");
    let denial: Value = wait_for("the denial is logged", || {
        serde_json::from_str(&guest.sh("openshell logs policy --denied --json --last 1")).ok()
    });
    assert_eq!([&denial["host"], &denial["exe"]], ["denied.example.com", "/usr/bin/curl"]);
    let (run, mut gateway) = (guest.property(AGENT, "MainPID"), served(&guest));
    assert_eq!(guest.sh(&format!("stat -c %U /proc/{run}")), "agent");
    assert_eq!(guest.sh("find /home/agent/.openShell ! -user agent"), "");
    assert!(!guest.succeeds(&format!("touch /proc/{gateway}/root{WORK}/planted")));

    for upset in ["restart", "kill --signal=KILL"] {
        guest.sh(&format!("systemctl {upset} {GATEWAY}"));
        gateway = wait_for("there is a new gateway", || Some(served(&guest)).filter(|new| *new != gateway));
        assert_eq!(fetch(&allowed), "200");
        assert_eq!(guest.property(AGENT, "MainPID"), run);
    }

    guest.sh(&format!("systemctl stop {AGENT}"));
    assert_eq!(guest.sh(&format!("cat {WORK}/ended")), "in good order");
    assert_eq!(guest.property(AGENT, "Result"), "success");
    eventually("its cgroup has gone", || {
        guest.sh("find /sys/fs/cgroup -name 'openshell-????????????'").is_empty()
    });
    guest.sh(&format!("systemctl stop {GATEWAY}"));
    assert_eq!(guest.property(GATEWAY, "Result"), "success");
}
