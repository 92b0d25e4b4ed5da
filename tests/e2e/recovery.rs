//! Damaged or deleted state, a frozen gateway and a wrong clock break nothing for good.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use lab::{Install, Signal, eventually, is_alive, kill};

use crate::{lab, text};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_rule_is_removed_although_the_providers_are_damaged() {
    let lab = lab(&[]);
    lab.openshell("provider add acme --env ACME --host api.acme.example").input("key").ok();
    let policy = |rules| lab.policy(&(Install::policy_text("lab", rules) + "providers: [acme]\n"));
    policy("allow: [one.example.com, two.example.com]");
    let mut agent = lab.agent();
    lab.write_home("state/providers.json", "{\"version\": 1,");
    policy("allow: [two.example.com]");
    eventually("the save applies", || agent.ask("https('one.example.com')") != "200");
    lab.openshell("policy deny two.example.com").ok();
    assert_ne!(agent.ask("https('two.example.com')"), "200");
    assert!(
        text(&lab.openshell("status --json").json()["health"], "keys").contains("providers.json is damaged")
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_gateway_whose_state_was_deleted_can_be_stopped_or_replaced() {
    let lab = lab(&["good.example.com"]);
    let agent = lab.agent();
    let first = lab.gateway_pid();
    fs::remove_dir_all(lab.home_path("state")).unwrap();
    lab.openshell("stop --force").exits(0).says("has stopped");
    assert!(!is_alive(first));
    agent.wait().says("stop --force");

    let mut agent = lab.agent();
    let second = lab.gateway_pid();
    fs::remove_dir_all(lab.home_path("state")).unwrap();
    lab.run("curl -fsS https://good.example.com/").ok();
    eventually("the old gateway has gone", || !is_alive(second));
    assert_eq!(agent.ask("https('good.example.com')"), "200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_command_hangs_on_a_frozen_gateway_and_stop_ends_it() {
    let lab = lab(&[]);
    let freezer = lab::Cgroup::new(&lab, "freezer");
    let by_signal = |pid| kill(pid, Signal::SIGSTOP);
    let by_cgroup = |pid: u32| {
        fs::write(freezer.folder.join("cgroup.procs"), pid.to_string()).unwrap();
        fs::write(freezer.folder.join("cgroup.freeze"), "1").unwrap();
    };
    for freeze in [&by_signal as &dyn Fn(u32), &by_cgroup] {
        let mut agent = lab.agent();
        let gateway = lab.gateway_pid();
        freeze(gateway);
        let commands =
            ["status", "policy reload", "approvals list", "stop", "run -- true", "exec -- true", "doctor"];
        for command in commands.map(|line| lab.openshell(line).spawn()) {
            command.wait().says("does not answer");
        }
        lab.openshell("stop --force").ok();
        assert!(!is_alive(gateway));
        agent.rest();
        agent.wait().says("stop --force");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_crashed_gateway_is_replaced_although_the_logs_were_deleted() {
    let lab = lab(&["good.example.com"]);
    let mut agent = lab.agent();
    let gateway = lab.gateway_pid();
    fs::remove_dir_all(lab.home_path("logs")).unwrap();
    kill(gateway, Signal::SIGKILL);
    assert_eq!(agent.ask("https('good.example.com')"), "200");
    lab.allowed("good.example.com", 443);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_authority_that_was_made_in_the_future_is_made_again() {
    let lab = lab(&[]);
    lab.network("allow: [{host: good.example.com, inspect: true}]");
    lab.run("true").ok();
    lab.openshell("stop").ok();
    // The gateway's clock can't be set here, so a certificate that it can't have signed stands for the early one.
    let path = lab.write_home("state/authorities/lab.crt", lab::internet::Authority::new().pem());
    File::open(path).unwrap().set_modified(SystemTime::now() + Duration::from_secs(400 * 86_400)).unwrap();
    lab.run("curl -fsS https://good.example.com/").ok();
}

#[test]
fn suggest_and_diff_read_a_log_of_distinct_requests_in_little_memory() {
    let install = crate::install();
    let line = |n: usize| {
        format!(
            "{{\"id\":{n},\"time\":\"2020-01-01T00:00:00Z\",\"count\":1,\"kind\":\"decision\",\"decision\":\"allow\",\
             \"sandbox\":\"lab\",\"host\":\"a.example.com\",\"port\":443,\"protocol\":\"https\",\"method\":\"GET\",\
             \"path\":\"/{n:0400}\",\"rule\":\"network.allow=a.example.com\"}}\n"
        )
    };
    install.write_home("logs/policy.jsonl", (0..100_000).map(line).collect::<String>());
    let old = install.write("old.yaml", Install::policy_text("lab", "allow: [a.example.com]"));
    let limited =
        |words: &str| install.command(&format!("prlimit --data={} openshell policy {words}", 48 << 20));
    assert!(limited("suggest").ok().contains("allow: []"));
    assert!(limited("diff --against").arg(old).ok().contains("100000 times"));
}
