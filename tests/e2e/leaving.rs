//! Clients that go before their servers have finished with them.

use std::time::Duration;

use lab::{Lab, address::DEAD};

use crate::{lab, text};

/// A server that accepts, and then neither reads nor closes.
fn deaf_server(lab: &Lab, port: u16) {
    let held = parking_lot::Mutex::new(Vec::new());
    lab.internet.tcp(port, move |stream| {
        held.lock().push(stream);
        Ok(())
    });
}

fn open_connections(lab: &Lab) -> u64 {
    lab.openshell("status --json").json()["runs"][0]["connections"].as_u64().unwrap()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_at_its_limit_recovers_once_its_clients_have_gone() {
    let lab = lab(&["app.example.com:7, 9000"]);
    lab.write_home("config.yaml", "max_connections: 40\n");
    deaf_server(&lab, 9000);
    let mut agent = lab.agent();
    for first in [r"b'\0'", r"b'GET / HTTP/1.1\r\nHost: app.example.com\r\n\r\n'"] {
        agent.ask("len(held := [connect('app.example.com', 9000) for _ in range(40)])");
        agent
            .ask(&format!("[(stream.sendall({first}), stream.shutdown(socket.SHUT_WR)) for stream in held]"));
        std::thread::sleep(Duration::from_millis(1500));
        assert_eq!(open_connections(&lab), 40, "a client that has only half-closed is still there");
        agent.ask("refused(lambda: echo(connect('app.example.com', 7)))");
        agent.ask("held.clear()");
        lab::eventually("the connections end", || open_connections(&lab) == 0);
        assert_eq!(agent.ask("echo(connect('app.example.com', 7))"), "ping");
    }
    assert!(lab.events("error").is_empty());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn bytes_that_no_server_takes_are_reported() {
    let lab = lab(&["app.example.com:9000", &format!("{DEAD}:9000")]);
    deaf_server(&lab, 9000);
    let script = "
        connect(DEAD, 9000).send(b'lost')
        stream = connect('app.example.com', 9000)
        stream.settimeout(1)
        attempt(lambda: stream.sendall(bytes(200_000_000)))";
    let output = lab.python(script).timeout(Duration::from_secs(60)).exits(0);
    output.says("still delivering what the run wrote");
    output.says(
        "not all that was written to app.example.com:9000 was delivered: the server took nothing for 10 s",
    );
    output.says(&format!("not all that was written to {DEAD}:9000 was delivered"));
    let errors = lab.events("error");
    assert!(
        errors.len() == 2 && errors.iter().all(|event| text(event, "message").contains("were dropped")),
        "{errors:?}"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_signal_ends_the_wait_for_delivery() {
    let lab = lab(&["app.example.com:9000"]);
    deaf_server(&lab, 9000);
    let script = "exec 2>&1; exec openshell run -- python3 -c \"from probe import *; stream = connect('app.example.com', 9000); \
        stream.settimeout(1); attempt(lambda: stream.sendall(bytes(200_000_000)))\"";
    let mut run = lab.command("sh -c").arg(script).spawn();
    run.expect("still delivering");
    lab::eventually("it ends", || {
        run.signal(lab::Signal::SIGTERM);
        !lab::is_alive(run.pid())
    });
    assert_eq!(run.wait().code(), 143);
}
