//! Whatever runs out, the policy holds, health says why, and the gateway recovers by itself.

use lab::{Lab, Process, Signal, address::OTHER};

use crate::{counted, descriptors, fault, heavy, lab, log};

fn assert_enforced(agent: &mut Process) {
    assert_eq!(agent.ask("(http('good.example.com'), http('bad.example.com', OTHER))"), "(200, 403)");
}

fn assert_degraded_by(lab: &Lab, part: &str, words: &str) {
    let why = lab::wait_for(&format!("{part} is degraded"), || fault(lab, part));
    assert!(why.contains(words), "{why}");
}

fn assert_recovers(lab: &Lab, part: &str, agent: &mut Process) {
    lab::eventually("it works again", || agent.ask("http('good.example.com')") == "200");
    lab::eventually(&format!("{part} is well"), || fault(lab, part).is_none());
    assert_enforced(agent);
    lab.internet.assert_never_saw(OTHER);
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn a_full_disk() {
    let lab = lab(&[]);
    lab.host.command("mount -t tmpfs -o size=1m,mode=700 small").arg(lab.home_path("")).ok();
    let outside = |script: &str| lab.command("sh -c").arg(format!("cd $OPENSHELL_HOME; {script}"));
    outside("mkdir policies; echo 'filesystem: {allow: [.]}\nnetwork: {allow: [\"good.example.com:80\"]}' > policies/main.yaml").ok();
    let mut agent = lab.agent();
    outside("head -c 2M /dev/zero > filler").fails();
    assert_eq!(agent.ask("{http(f'n{n}.example.com') for n in range(100)}"), "{403}");
    assert_enforced(&mut agent);
    assert_degraded_by(&lab, "log", "No space left");
    outside("rm filler").ok();
    assert_recovers(&lab, "log", &mut agent);
    agent.wait().ok();
    // A short event may still fit in the file's last page, so there can be several gaps.
    let gaps =
        log(&lab).into_iter().filter(|event| event["message"].to_string().contains("could not be written"));
    let missed: u64 = gaps.map(|gap| gap["count"].as_u64().unwrap()).sum();
    assert_eq!(missed + counted(&lab, "allow") + counted(&lab, "deny"), 105, "{missed} were missed");
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn a_dead_resolver() {
    let lab = lab(&["*.example.com:80"]);
    lab.network("allow: [\"*.example.com:80\"]\ndeny: [bad.example.com]");
    let mut agent = lab.agent();
    lab.internet.machine.ip(&format!("route add blackhole {}/32 table local", lab::address::DNS));
    assert_eq!(agent.ask("http('good.example.com')"), "EAI_FAIL");
    assert_eq!(agent.ask("http('bad.example.com')"), "403");
    assert_degraded_by(&lab, "resolver", "good.example.com");
    lab.internet.machine.ip(&format!("route del blackhole {}/32 table local", lab::address::DNS));
    assert_recovers(&lab, "resolver", &mut agent);
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn exhausted_descriptors() {
    let lab = lab(&["good.example.com:80"]);
    let mut agent = lab.agent();
    assert_enforced(&mut agent);
    let gateway = lab.gateway_pid();
    lab.command(&format!("prlimit --pid {gateway} --nofile={}:", descriptors(gateway) + 20)).ok();
    assert_eq!(agent.ask("len(held := [connect('good.example.com', 80) for _ in range(100)])"), "100");
    agent.ask("(denied := connect(OTHER, 80)).sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')");
    assert_degraded_by(&lab, "connections", "Too many open files");
    agent.ask("[stream.close() for stream in held] and None");
    assert_eq!(agent.ask("read_head(denied)[0]"), "403");
    assert_recovers(&lab, "connections", &mut agent);
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn full_kernel_maps() {
    let lab = lab(&["good.example.com:80"]);
    let mut agent = heavy(&lab, "\nobey()").spawn();
    agent.expect("ready\n");
    let gateway = lab.gateway_pid();
    // With the gateway stopped, drop reports overflow their ring, and queries push the connection's entry out.
    lab::kill(gateway, Signal::SIGSTOP);
    agent.ask("(waiting := connect(OTHER, 80)).sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')");
    assert_eq!(
        agent.ask("{attempt(lambda: udp().sendto(b'x', (OTHER, 9))) for _ in range(20000)}"),
        "{'EPERM'}"
    );
    agent.ask("len([udp().sendto(b'', (DNS, 53)) for _ in range(40000)])");
    lab::kill(gateway, Signal::SIGCONT);
    assert_eq!(agent.ask("read_head(waiting)"), "ECONNRESET");
    let why = lab::wait_for("ebpf is degraded", || fault(&lab, "ebpf"));
    assert!(why.contains("the kernel's map") || why.contains("drops packets"), "{why}");
    assert_recovers(&lab, "ebpf", &mut agent);
    agent.wait().ok();
    assert_eq!(counted(&lab, "deny"), 20_002);
}
