//! Ports in and out of a run: its own loopback, `--publish` and `host: localhost`.

use std::net::TcpListener;

use lab::address::HOST;
use lab::{Lab, Process};

use crate::lab;

/// Answers every connection with the address that it came from.
const SERVER: &str = "
import socket
server = socket.create_server(('127.0.0.1', 8080))
print('listening')
while True:
    client, source = server.accept()
    client.recv(4096)
    client.sendall(f'HTTP/1.0 200 OK\\r\\n\\r\\nfrom {source[0]}'.encode())
    client.close()";

fn serve_inside(lab: &Lab, flags: &str) -> Process {
    let mut server = lab.python(SERVER).flags(flags).spawn();
    server.expect("listening");
    server
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_server_inside_is_reachable_from_inside() {
    let lab = lab(&[]);
    let script = "
        for address, family in [('127.0.0.1', socket.AF_INET), ('::1', socket.AF_INET6)]:
            server = socket.create_server((address, 8080), family=family)
            connect(address, 8080).sendall(b'tcp')
            receiver = udp(family)
            receiver.bind((address, 8080))
            udp(family).sendto(b'udp', (address, 8080))
            print(server.accept()[0].recv(3), receiver.recv(3))
        connect('localhost', 8080)";
    assert_eq!(lab.python(script).ok(), "b'tcp' b'udp'\nb'tcp' b'udp'");
    assert_eq!(crate::total(&lab.decisions("deny")), 0);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_server_inside_is_out_of_reach_of_the_host_and_of_other_runs() {
    let lab = lab(&[]);
    let _server = serve_inside(&lab, "");
    lab.command("curl -sS http://127.0.0.1:8080/").exits(7);
    lab.run("curl -fsS http://127.0.0.1:8080/").fails();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn publish_opens_a_port_on_the_hosts_loopback_while_the_run_lasts() {
    let lab = lab(&[]);
    let server = serve_inside(&lab, "--publish 8080");
    assert_eq!(lab.command("curl -sS http://127.0.0.1:8080/").ok(), "from 127.0.0.1");
    lab.internet.machine.command(&format!("curl -sS http://{HOST}:8080/")).exits(7);
    drop(server);
    lab::eventually("the port closes", || {
        lab.command("curl -sS http://127.0.0.1:8080/").output().code() == 7
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn publish_takes_an_address_and_a_different_port_inside() {
    let lab = lab(&[]);
    let _server = serve_inside(&lab, &format!("--publish {HOST}:9090:8080"));
    assert_eq!(lab.internet.machine.command(&format!("curl -sS http://{HOST}:9090/")).ok(), "from 127.0.0.1");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn publishing_a_busy_port_stops_the_run_from_starting() {
    let lab = lab(&[]);
    let _busy = lab.host.enter(|| TcpListener::bind("127.0.0.1:8080")).unwrap();
    lab.run("touch started").flags("--publish 8080").exits(125).says("8080");
    assert!(!lab.work.join("started").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn host_localhost_opens_only_the_listed_ports_of_the_host() {
    let lab = lab(&["localhost:8080"]);
    let mut on_host = lab.command("python3 -uc").arg(SERVER).spawn();
    on_host.expect("listening");
    let unlisted = lab.host.enter(|| TcpListener::bind("127.0.0.1:8081")).unwrap();
    unlisted.set_nonblocking(true).unwrap();
    for host in ["localhost", "127.0.0.1"] {
        assert_eq!(lab.run(&format!("curl -sS http://{host}:8080/")).ok(), "from 127.0.0.1");
        lab.run(&format!("curl -fsS http://{host}:8081/")).fails();
    }
    assert_eq!(lab.decisions("allow")[0]["port"], 8080);
    assert!(unlisted.accept().is_err(), "an unlisted port was reached");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_rule_opens_the_gateways_own_port() {
    let lab = lab(&["localhost:18700", "127.0.0.1:18700"]);
    let fetch = "curl -fsS http://127.0.0.1:18700/openShell/dashboard";
    lab.run(fetch).fails();
    lab.command(fetch).ok();
}
