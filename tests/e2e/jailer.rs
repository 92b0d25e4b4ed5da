//! What the one privileged process keeps once a run is set up, and the traces of `OPENSHELL_LOG`.

use std::{collections::BTreeSet, fs};

use lab::{Lab, eventually};

use crate::{lab, user_lab};

const DAC_OVERRIDE: u64 = 1 << 1;
const KILL: u64 = 1 << 5;
const SETGID: u64 = 1 << 6;
const SETUID: u64 = 1 << 7;
const SYS_PTRACE: u64 = 1 << 19;
const SYS_ADMIN: u64 = 1 << 21;

/// The `/proc/PID/status` of each process on the lab's host, or in a run of it, that holds a capability.
fn privileged(lab: &Lab) -> Vec<String> {
    let run = lab.openshell("status --json").json()["runs"][0]["id"].as_str().unwrap().to_owned();
    let read = |pid: &u32, file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let everyone =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let members: Vec<u32> = everyone.filter(|pid| read(pid, "cgroup").contains(&run)).collect();
    // The jailer has left the host's network namespace, and is the parent of the run's process 1.
    let parents: Vec<u32> =
        members.iter().map(|pid| field(&read(pid, "status"), "PPid").parse().unwrap()).collect();
    let pids: BTreeSet<u32> = [lab.host.processes(), members, parents].concat().into_iter().collect();
    let statuses = pids.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok());
    statuses.filter(|status| capabilities(status, "CapPrm") != 0).collect()
}

fn field<'s>(status: &'s str, name: &str) -> &'s str {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t")).unwrap()
}

fn capabilities(status: &str, set: &str) -> u64 {
    u64::from_str_radix(field(status, set), 16).unwrap()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_ebpf_the_jailer_alone_keeps_capabilities_and_only_those_that_it_needs() {
    let lab = user_lab(&[]);
    let mut agent = lab.agent();
    assert_eq!(agent.ask("1 + 1"), "2");
    let [jailer] = &privileged(&lab)[..] else { panic!("{:#?}", privileged(&lab)) };
    let needed = SYS_PTRACE | KILL | DAC_OVERRIDE | SYS_ADMIN | SETUID | SETGID;
    assert_eq!(capabilities(jailer, "CapPrm") & !needed, 0, "{jailer}");
    assert_eq!(capabilities(jailer, "CapBnd"), 0);
    assert_eq!([field(jailer, "Seccomp"), field(jailer, "NoNewPrivs")], ["2", "1"]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn traces_are_shown_only_when_they_are_asked_for() {
    let lab = lab(&["api.example.com"]);
    let traces = || fs::read_to_string(lab.home_path("logs/gateway.log")).unwrap();
    let work = || lab.run("curl -s https://denied.example.com/");
    assert!(!work().output().stderr.contains("DEBUG") && !traces().contains("DEBUG"));
    lab.openshell("stop").ok();
    work().env("OPENSHELL_LOG", "debug").fails();
    eventually("the gateway traces", || traces().contains("connects to 28."));
    work()
        .env("OPENSHELL_LOG", "loud")
        .exits(125)
        .says("OPENSHELL_LOG must be error, warn, info, debug or trace");
}
