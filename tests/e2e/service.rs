//! What a service manager needs of the gateway. tests/systemd has the units themselves.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use lab::{PATIENCE, Signal, eventually, is_alive};

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_gateway_answers_once_it_has_reported_readiness() {
    let lab = lab(&[]);
    let path = lab.work.join("notify");
    let addresses = [
        (path.to_str().unwrap(), SocketAddr::from_pathname(&path)),
        ("@manager", SocketAddr::from_abstract_name("manager")),
    ];
    for (name, address) in addresses {
        let manager = lab.host.enter(|| UnixDatagram::bind_addr(&address.unwrap())).unwrap();
        manager.set_read_timeout(Some(PATIENCE)).unwrap();
        let gateway = lab.openshell("serve").env("NOTIFY_SOCKET", name).spawn();
        let mut message = [0; 256];
        manager.recv(&mut message).unwrap();
        assert!(message.starts_with(b"READY=1\n"));
        assert_eq!(lab.gateway_pid(), gateway.pid());
        gateway.signal(Signal::SIGTERM);
        gateway.wait().ok();
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn serve_replace_takes_over_the_runs_of_another_gateway() {
    let lab = lab(&["good.example.com"]);
    let mut agent = lab.agent();
    let first = lab.gateway_pid();
    lab.openshell("serve").exits(2).says("--replace");
    let second = lab.openshell("serve --replace").spawn();
    eventually("the first has gone", || !is_alive(first));
    eventually("the run works again", || agent.ask("https('good.example.com')") == "200");
    assert_eq!(lab.gateway_pid(), second.pid());
}
