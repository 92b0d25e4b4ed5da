//! `attach --pid` and `detach`, on a namespace that has routes. No engine is needed.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpStream, UdpSocket};

use lab::address::{GUEST, GUEST_V6, OTHER, OTHER_DNS, OTHER_V6, WEB};
use lab::{Cmd, Guest, Lab, PATIENCE, Process, Signal, eventually, is_alive, kill};

use crate::walls::prints;
use crate::{lab, text, user_lab};

const GOOD: &str = "good.example.com";

fn attach(lab: &Lab, target: &Process) -> Cmd {
    lab.openshell(&format!("attach --pid {}", target.pid()))
}

/// The gateway, the jailer and the process that holds the descriptors.
fn kill_ours(lab: &Lab) {
    let ours = lab.host.processes();
    assert_eq!(ours.len(), 3);
    // Stopped first, so that none has the time to replace another.
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        ours.iter().for_each(|pid| kill(*pid, signal));
    }
    let has_ended = |pid: &u32| {
        !is_alive(*pid) && std::fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count) <= 1
    };
    eventually("they have ended", || ours.iter().all(has_ended));
}

/// Starts a command that ends in `sh`, and waits until that shell runs.
fn idle(command: Cmd) -> Process {
    let mut process = command.arg("-c").arg("echo ready; read _").spawn();
    process.expect("ready\n");
    process
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_policy_holds_once_attach_returns() {
    for lab in [lab(&[GOOD]), user_lab(&[GOOD])] {
        let guest = Guest::new(&lab);
        let mut agent = guest.agent();
        prints(&mut agent, "echo(connect(WEB, 7)), echo(connect(WEB_V6, 7))", "('ping', 'ping')");
        assert!(attach(&lab, &agent).ok().contains("Only the network section applies"));

        prints(&mut agent, "https('good.example.com')", "200");
        prints(&mut agent, "https('bad.example.com')", "TLSV1_ALERT_ACCESS_DENIED");
        prints(&mut agent, "http(OTHER), http('bad.example.com', OTHER_V6)", "(403, 403)");
        prints(&mut agent, "udp().sendto(b'x', (OTHER, 9))", "EPERM");
        prints(&mut agent, "udp(socket.AF_INET6).sendto(b'x', (OTHER_V6, 9))", "EPERM");
        prints(&mut agent, "(s := udp()).sendto(dns_query('bad.example.com'), (OTHER_DNS, 53))", "33");
        prints(&mut agent, "s.recvfrom(512)[1][0]", OTHER_DNS);
        // A process that joins later, as `docker exec` has one do.
        guest.command("python3 -Bc").arg("from probe import *\nassert http('late.example.com') == 403").ok();

        let event = lab.denied("bad.example.com", 443);
        assert_eq!(event["pid"], agent.pid());
        assert!(text(&event, "exe").contains("python"), "{event}");
        assert_eq!(lab.denied(OTHER, 9)["protocol"], "udp");
        assert_eq!(lab.openshell("status --json").json()["runs"].as_array().unwrap().len(), 1);
        for unseen in ["bad.example.com", "late.example.com", OTHER, OTHER_V6, OTHER_DNS] {
            lab.internet.assert_never_saw(unseen);
        }
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn connections_opened_before_are_cut() {
    let lab = lab(&[]);
    let (heard, far_end) = std::sync::mpsc::channel();
    lab.internet.tcp(9000, move |mut stream| {
        let mut received = Vec::new();
        let _ = std::io::copy(&mut stream, &mut received);
        heard.send(received).map_err(std::io::Error::other)
    });
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    prints(&mut agent, "(old := connect(WEB, 9000)).send(b'before')", "6");
    prints(&mut agent, "(datagrams := udp()).connect((OTHER, 9))", "None");
    agent.ask("(server := socket.create_server(('127.0.0.1', 8000)), inner := connect('127.0.0.1', 8000))");
    attach(&lab, &agent).ok();

    prints(&mut agent, "old.send(b'after')", "ECONNRESET");
    prints(&mut agent, "datagrams.send(b'after')", "EPERM");
    prints(&mut agent, "inner.send(b'own'), server.accept()[0].recv(9)", "(3, b'own')");
    // The far end is told, and is not left to wait.
    assert_eq!(far_end.recv_timeout(PATIENCE / 2).unwrap(), b"before");
    lab.internet.assert_never_saw(OTHER);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn those_who_connect_to_it_are_answered() {
    let lab = lab(&[]);
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    agent.ask("(server := socket.create_server(('::', 8000), family=socket.AF_INET6, dualstack_ipv6=True))");
    let call = |address| lab.internet.machine.enter(|| TcpStream::connect((address, 8000)).unwrap());
    let converse = |agent: &mut Process, mut client: &TcpStream, socket: &str| {
        client.set_read_timeout(Some(PATIENCE)).and_then(|()| client.write_all(b"question\n")).unwrap();
        prints(agent, &format!("echo({socket}, 'answer')"), "question");
        assert_eq!(BufReader::new(client).lines().next().unwrap().unwrap(), "answer");
    };
    let early = call(GUEST);
    converse(&mut agent, &early, "(early := server.accept()[0])");
    attach(&lab, &agent).ok();

    converse(&mut agent, &early, "early");
    for address in [GUEST, GUEST_V6] {
        converse(&mut agent, &call(address), "(late := server.accept()[0])");
    }
    assert_eq!(crate::total(&lab.decisions("deny")), 0);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn datagrams_are_answered_only_on_published_ports_and_to_their_sender() {
    let lab = lab(&[]);
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    agent.ask("(open := udp(socket.AF_INET6)).bind(('::', 5000)), (shut := udp()).bind(('', 5001))");
    attach(&lab, &agent).flags("--udp 5000").ok();

    let client = lab.internet.machine.enter(|| UdpSocket::bind((WEB, 0)).unwrap());
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    for (port, socket, result) in [(5001, "shut", "EPERM"), (5000, "open", "6")] {
        client.send_to(b"question", (GUEST, port)).unwrap();
        prints(&mut agent, &format!("{socket}.sendto(b'answer', {socket}.recvfrom(9)[1])"), result);
    }
    assert_eq!(client.recv_from(&mut [0; 9]).unwrap().1.port(), 5000);
    prints(&mut agent, "open.sendto(b'x', (OTHER_V6, 9))", "EPERM");

    // Its own datagram is no caller's, whichever source it has. IP_FREEBIND takes no privilege.
    agent.ask("(own := udp(socket.AF_INET6)).setsockopt(socket.SOL_IP, 15, 1), own.bind((OTHER_V6, 9))");
    prints(&mut agent, &format!("own.sendto(b'x', ('{GUEST_V6}', 5000)), open.recv(9)"), "(1, b'x')");
    prints(&mut agent, "open.sendto(b'x', (OTHER_V6, 9))", "EPERM");
    lab.internet.assert_never_saw(OTHER_V6);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_connect_through_io_uring_is_checked() {
    let lab = lab(&[&format!("{WEB}:7")]);
    lab.write("uring.py", include_str!("fixtures/uring.py"));
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    attach(&lab, &agent).ok();
    prints(&mut agent, "echo(__import__('uring').connect(WEB, 7))", "ping");
    prints(&mut agent, "request(__import__('uring').connect(OTHER, 80), OTHER)", "403");
    lab.allowed(WEB, 7);
    assert_eq!(lab.denied(OTHER, 80)["pid"], agent.pid());
    lab.internet.assert_never_saw(OTHER);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_our_processes_killed_it_is_closed_until_attach_or_detach() {
    let lab = lab(&[GOOD]);
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    attach(&lab, &agent).ok();
    kill_ours(&lab);
    prints(&mut agent, "connect(WEB, 443)", "ECONNREFUSED");
    prints(&mut agent, "connect(OTHER_V6, 7)", "ECONNREFUSED");
    prints(&mut agent, "udp().sendto(b'x', (OTHER, 9))", "EPERM");
    prints(&mut agent, "https('good.example.com')", "EAI_FAIL");
    lab.internet.assert_untouched();
    assert!(lab.openshell("cleanup --dry-run").ok().contains("is closed, and has no jailer"));

    attach(&lab, &agent).ok();
    prints(&mut agent, "https('good.example.com'), http(OTHER)", "(200, 403)");
    kill_ours(&lab);
    lab.internet.assert_never_saw(OTHER);
    lab.openshell("detach").ok();
    prints(&mut agent, "http(OTHER), udp().sendto(b'x', (OTHER, 9))", "(200, 1)");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_crashed_gateway_is_replaced() {
    let lab = lab(&[GOOD]);
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    attach(&lab, &agent).ok();
    kill(lab.gateway_pid(), Signal::SIGKILL);
    eventually("it is served again", || agent.ask("https('good.example.com')") == "200");
    prints(&mut agent, "http(OTHER)", "403");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn detach_restores_it_and_nothing_of_ours_stays() {
    let lab = user_lab(&[]);
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    let network = || guest.machine.command("sh -c").arg("ip -br address; ip route; ss -Hlntu").ok();
    let before = network();
    let only_the_gateway_is_left = || {
        eventually("the jailer has gone", || lab.host.processes() == [lab.gateway_pid()]);
        assert_eq!(std::fs::read_dir(lab.home_path("state/runs")).unwrap().count(), 0);
    };
    attach(&lab, &agent).ok();
    attach(&lab, &agent).exits(2).says("attached already");
    prints(&mut agent, "http('bad.example.com')", "403");

    lab.openshell(&format!("detach --pid {}", agent.pid())).ok();
    prints(&mut agent, "http('bad.example.com'), echo(connect(OTHER_V6, 7))", "(200, 'ping')");
    only_the_gateway_is_left();
    eventually("its network is as it was", || network() == before);
    lab.openshell(&format!("detach --pid {}", agent.pid())).exits(2).says("is not attached");
    lab.openshell("detach").exits(2).says("nothing is attached");

    attach(&lab, &agent).ok();
    drop(agent);
    only_the_gateway_is_left();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_target_that_shares_its_network_or_its_cgroup_is_refused() {
    let lab = lab(&[]);
    let guest = Guest::new(&lab);
    let mut agent = guest.agent();
    let on_host = idle(guest.command_on(&lab.host, "sh"));
    attach(&lab, &on_host).exits(2).says("shares the host's network");
    attach(&lab, &agent).exits(2).says("shares the cgroup").says(&on_host.pid().to_string());
    drop(on_host);
    let neighbour = idle(guest.machine.command("sh"));
    attach(&lab, &agent).exits(2).says(&format!("shares its network with process {}", neighbour.pid()));
    lab.openshell("attach --pid 2147483647").exits(2).says("there is no process");
    lab.openshell("attach").exits(2).says("--container or --pid");
    // A refusal changes nothing.
    prints(&mut agent, "http(OTHER)", "200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_target_with_a_way_out_is_refused() {
    let lab = lab(&[]);
    let guest = Guest::new(&lab);
    let refusal = |line: &str| {
        let target = idle(guest.command_on(&guest.machine, &format!("{line} sh")));
        attach(&lab, &target).exits(2)
    };
    for name in ["NET_RAW", "NET_ADMIN", "SYS_ADMIN", "BPF", "SYS_MODULE", "SYS_PTRACE", "SETUID"] {
        refusal(&format!("setpriv {},+{}", Guest::HARMLESS, name.to_lowercase()))
            .says(&format!("`--cap-drop {name}`"));
    }
    refusal("setpriv --bounding-set -all").says("can write the cgroup tree");

    let with_socket = |first: &str| {
        let script = format!(
            "import os, socket, sys\n{first}\ns.set_inheritable(True)\nos.execvp('setpriv', sys.argv[1:])"
        );
        lab.write("inherit.py", script);
        refusal(&format!("python3 inherit.py setpriv {}", Guest::HARMLESS))
    };
    with_socket("s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)").says("packet socket");
    with_socket("s = socket.socket(socket.AF_INET, socket.SOCK_RAW, 6)").says("raw socket");
    let libc = "__import__('ctypes').CDLL(None)";
    with_socket(&format!(
        "here = open('/proc/self/ns/net'); {libc}.unshare(0x40000000)\n\
         s = socket.socket(); {libc}.setns(here.fileno(), 0)"
    ))
    .says("another network");
    // A socket stays in the cgroup in which it was made.
    with_socket(&format!(
        "os.mkdir('{0}/old')\n\
         def join(folder): open(folder + '/cgroup.procs', 'w').write('0')\n\
         join('{0}/old'); s = socket.socket(type=socket.SOCK_DGRAM)\n\
         os.mkdir('{0}/new'); join('{0}/new')",
        guest.cgroup.folder.display(),
    ))
    .says("made outside its cgroup");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_process_whose_first_thread_has_exited_is_vetted_too() {
    let lab = lab(&[]);
    let guest = Guest::new(&lab);
    let target = guest.agent();
    let headless = "import ctypes, threading, time
threading.Thread(target=time.sleep, args=[60]).start()
print('ready', flush=True)
ctypes.CDLL(None).pthread_exit(0)";
    let mut privileged = guest.command_on(&guest.machine, "python3 -c").arg(headless).spawn();
    privileged.expect("ready");
    lab::eventually("its first thread has gone", || !lab::is_alive(privileged.pid()));
    attach(&lab, &target).exits(2).says("capabilities");
}
