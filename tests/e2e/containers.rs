//! Real Docker and real Podman: `attach --container`, the hook, the runtime wrapper and Compose.

use std::io::{BufRead, BufReader};
use std::net::{TcpStream, UdpSocket};

use lab::address::{HOST, OTHER};
use lab::{Engine, Lab, PATIENCE, Process, eventually};

use crate::walls::prints;
use crate::{lab, text, user_lab};

const GOOD: &str = "good.example.com";
const PORTS: &str = "-p 8000:8000 -p 5000:5000/udp";
/// A container's first act is a datagram, which needs no lookup and no handshake.
const FIRST_ACTS: &str = "print(attempt(lambda: udp().sendto(b'x', (OTHER, 9))), http(OTHER), \
                          https('good.example.com'))";
const CONFINED: &str = "EPERM 403 200";

/// A file of packaging/containers, with this lab's paths.
fn sample(lab: &Lab, text: &str) -> String {
    text.replace("/usr/bin/openshell", lab.root().join("bin/openshell").to_str().unwrap())
        .replace("/home/agent", lab.home.to_str().unwrap())
}

fn docker(lab: &Lab) -> Engine<'_> {
    Engine::docker(lab, &sample(lab, include_str!("../../packaging/containers/daemon.json")))
}

fn podman(lab: &Lab) -> Engine<'_> {
    let (engine, hook) = (Engine::podman(lab), include_str!("../../packaging/containers/podman-hook.json"));
    lab.host.write_etc("containers/oci/hooks.d/openshell.json", &sample(lab, hook));
    engine
}

fn runs(lab: &Lab) -> usize {
    lab.openshell("status --json").json()["runs"].as_array().unwrap().len()
}

fn serve(agent: &mut Process) {
    agent.ask("(server := socket.create_server(('', 8000))), (datagrams := udp()).bind(('', 5000))");
}

/// From the internet, and from the host's loopback, which takes another path through the engine.
fn published_ports_answer(lab: &Lab, agent: &mut Process) {
    for (machine, address) in [(&lab.internet.machine, HOST), (&lab.host, "127.0.0.1")] {
        let (stream, datagrams) = machine
            .enter(|| (TcpStream::connect((address, 8000)).unwrap(), UdpSocket::bind("0.0.0.0:0").unwrap()));
        stream.set_read_timeout(Some(PATIENCE)).and(datagrams.set_read_timeout(Some(PATIENCE))).unwrap();
        prints(agent, "server.accept()[0].send(b'answer\\n')", "7");
        assert_eq!(BufReader::new(stream).lines().next().unwrap().unwrap(), "answer");
        datagrams.send_to(b"question", (address, 5000)).unwrap();
        prints(agent, "datagrams.sendto(b'answer', datagrams.recvfrom(9)[1])", "6");
        assert_eq!(datagrams.recv(&mut [0; 9]).unwrap(), 6);
    }
    prints(agent, "datagrams.sendto(b'x', (OTHER, 9))", "EPERM");
}

/// Returns with the container, `agent`, still attached.
fn attach_to_a_running_container(lab: &Lab, engine: &Engine, options: &str) -> Process {
    let search = "--dns-search corp.example.net --dns-opt ndots:5";
    let mut agent = engine.agent("agent", &format!("--cap-drop NET_RAW {PORTS} {search} {options}"));
    serve(&mut agent);
    prints(&mut agent, "echo(old := connect(WEB, 7))", "ping");
    lab.openshell("attach --container agent").ok();

    prints(&mut agent, "echo(old)", "ECONNRESET");
    prints(&mut agent, "https('good.example.com')", "200");
    assert_eq!(crate::total(&lab.decisions("deny")), 0, "the search domain is no denial");
    prints(&mut agent, "https('bad.example.com')", "TLSV1_ALERT_ACCESS_DENIED");
    assert!(text(&lab.denied("bad.example.com", 443), "exe").starts_with("/usr/bin/python3"));
    assert_eq!(engine.exec("agent", FIRST_ACTS), CONFINED);
    published_ports_answer(lab, &mut agent);
    for unseen in ["bad.example.com", "corp.example.net", OTHER] {
        lab.internet.assert_never_saw(unseen);
    }
    agent
}

fn detach(lab: &Lab, mut agent: Process) {
    lab.openshell("detach --container agent").ok();
    prints(&mut agent, "http('free.example.com.'), http(OTHER)", "(200, 200)");
    assert_eq!(runs(lab), 0);
}

/// Each is refused by `attach` and, before its program starts, by the hook that `hooked` asks for.
fn refusals(lab: &Lab, engine: &Engine, hooked: &str) {
    lab.host.command("mkdir /run/engine").ok();
    lab.host.enter(|| std::os::unix::net::UnixListener::bind("/run/engine/docker.sock").unwrap());
    let home = format!("--cap-drop NET_RAW -v {}:/mnt:ro", lab.home.display());
    let _plain = engine.agent("plain", "");
    let cases = [
        ("--cap-add NET_RAW", "`--cap-drop NET_RAW`"),
        ("--cap-drop NET_RAW --network host", "shares the host's network"),
        ("--cap-drop NET_RAW --pid host", "without `--pid host`"),
        ("--cap-drop NET_RAW --pid container:plain", "shares its PID namespace"),
        ("--cap-drop NET_RAW -v /run/engine/docker.sock:/s", "docker.sock mounted"),
        ("--cap-drop NET_RAW -v /run/engine:/mnt", "docker.sock mounted"),
        (r"--cap-drop NET_RAW -v /run/engine:/mnt/a\b", "docker.sock mounted"),
        (&home, "the OpenShell home"),
        ("--cap-drop NET_RAW --cgroupns host -v /sys:/hostsys", "can write the cgroup tree"),
        ("--cap-drop NET_RAW --cgroupns host -v /sys/fs:/hostsys:ro", "can write the cgroup tree"),
    ];
    for (index, (options, reason)) in cases.into_iter().enumerate() {
        let _agent = engine.agent(&format!("c{index}"), options);
        lab.openshell(&format!("attach --container c{index}")).exits(2).says(reason);
        let output = engine.python(&format!("{hooked} {options}"), "print('started')").output();
        assert!(output.says(reason).code() != 0 && output.stdout.is_empty(), "{output}");
        engine.command(&format!("kill c{index}")).ok();
    }
    if engine.name == "docker" {
        // Docker grants it unasked.
        lab.openshell("attach --container plain").exits(2).says("`--cap-drop NET_RAW`");
    }
    engine.command("kill plain").ok();
    lab.openshell("attach --container c0").exits(2).says("is not running");
    lab.openshell("attach --container absent").exits(2).says("no container absent");
    lab.internet.assert_untouched();
}

fn from_the_first_packet(lab: &Lab, engine: &Engine, hooked: &str) {
    let options = format!("{hooked} --cap-drop NET_RAW");
    assert_eq!(engine.python(&format!("--name once {options}"), FIRST_ACTS).ok(), CONFINED);
    assert_eq!(engine.command("start --attach once").ok(), CONFINED);
    eventually("both runs have ended", || runs(lab) == 0);

    let mut agent = engine.agent("agent", &format!("{options} {PORTS}"));
    serve(&mut agent);
    published_ports_answer(lab, &mut agent);
    engine.command("restart -t 0 agent").ok();
    assert_eq!(engine.exec("agent", FIRST_ACTS), CONFINED);
    eventually("only the new run is left", || runs(lab) == 1);

    lab.policy("network: [");
    let output = engine.python(&options, FIRST_ACTS).output();
    assert!(output.says("main.yaml").code() != 0 && output.stdout.is_empty(), "{output}");
    lab.internet.assert_never_saw(OTHER);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn docker_is_attached_with_its_embedded_resolver() {
    let lab = lab(&[GOOD]);
    let engine = docker(&lab);
    engine.command("network create own").ok();
    let mut agent = attach_to_a_running_container(&lab, &engine, "--network own");
    prints(&mut agent, "'127.0.0.11' in open('/etc/resolv.conf').read()", "True");
    // The resolver's real ports, which anyone inside can read.
    let port = |table| {
        format!("next(int(l.split()[1][9:], 16) for l in open('/proc/net/{table}') if ': 0B00007F:' in l)")
    };
    let query = format!("udp().sendto(dns_query('bad.example.com'), ('127.0.0.11', {}))", port("udp"));
    prints(&mut agent, &query, "EPERM");
    prints(&mut agent, &format!("echo(connect('127.0.0.11', {}))", port("tcp")), "ECONNRESET");
    lab.internet.assert_never_saw("bad.example.com");

    // A neighbour is outside, like any other host.
    let mut neighbour = engine.agent("neighbour", "--network own");
    serve(&mut neighbour);
    let address = neighbour.ask("socket.gethostbyname('neighbour')");
    prints(&mut agent, &format!("echo(connect('{address}', 8000))"), "ECONNRESET");
    lab.allow(&[&format!("{address}:8000")]);
    lab.reload();
    prints(&mut agent, &format!("(near := connect('{address}', 8000)).send(b'allowed')"), "7");
    prints(&mut neighbour, "server.accept()[0].recv(9)", "b'allowed'");
    detach(&lab, agent);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn podman_is_attached() {
    let lab = lab(&[GOOD]);
    let engine = podman(&lab);
    detach(&lab, attach_to_a_running_container(&lab, &engine, ""));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn docker_containers_with_a_way_out_are_refused() {
    let lab = lab(&[]);
    refusals(&lab, &docker(&lab), "--runtime openshell");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn podman_containers_with_a_way_out_are_refused() {
    let lab = lab(&[]);
    refusals(&lab, &podman(&lab), "--annotation openshell=on");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_docker_runtime_holds_from_the_first_packet_and_after_a_restart() {
    let lab = user_lab(&[GOOD]);
    from_the_first_packet(&lab, &docker(&lab), "--runtime openshell");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_podman_hook_holds_from_the_first_packet_and_after_a_restart() {
    let lab = user_lab(&[GOOD]);
    from_the_first_packet(&lab, &podman(&lab), "--annotation openshell=on");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn compose_starts_and_restarts_a_service_under_the_policy() {
    let lab = lab(&[GOOD]);
    let engine = docker(&lab);
    lab.write("compose.yaml", include_str!("../../packaging/containers/compose.yaml"));
    let program = format!(
        "from probe import *\n{FIRST_ACTS}\nsocket.setdefaulttimeout(None)\n\
         socket.create_server(('', 8000)).accept()[0].send(b'answer\\n')"
    );
    let service = serde_json::json!({
        "container_name": "agent",
        "command": ["/usr/bin/python3", "-uBc", program],
        "volumes": ["/usr:/usr:ro", ".:/work:ro"],
        "working_dir": "/work",
    });
    lab.write("program.yaml", serde_json::json!({ "services": { "agent": service } }).to_string());
    lab.command("/usr/bin/docker-compose -f compose.yaml -f program.yaml up -d").timeout(3 * PATIENCE).ok();

    // It ends once it has answered, and Docker starts it again.
    eventually("its port answers", || {
        let stream = lab.host.enter(|| TcpStream::connect("127.0.0.1:8000")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        BufReader::new(stream).lines().next().is_some_and(|line| line.is_ok_and(|line| line == "answer"))
    });
    let logs = || engine.command("logs agent").ok();
    eventually("it has started twice", || logs().lines().count() == 2);
    assert_eq!(logs(), [CONFINED; 2].join("\n"));
    lab.internet.assert_never_saw(OTHER);
    engine.command("rm --force agent").ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_process_rule_follows_the_containers_own_symlinks() {
    let lab = crate::user_lab(&[]);
    lab.network("allow: ['*.example.com']\ndeny: [{host: bad.example.com, process: /work/interpreter}]");
    std::os::unix::fs::symlink("/usr/bin/python3", lab.work.join("interpreter")).unwrap();
    let engine = podman(&lab);
    let mut agent = engine.agent("agent", "");
    lab.openshell("attach --pid").arg(engine.command("inspect --format {{.State.Pid}} agent").ok()).ok();
    assert_eq!(
        agent.ask("https('good.example.com'), attempt(lambda: https('bad.example.com'))"),
        "(200, 'TLSV1_ALERT_ACCESS_DENIED')"
    );
    assert_eq!(lab.internet.authority.hellos(), ["good.example.com"]);
}
