//! The gateway's life: started on demand, without privileges, stopped on request, restarted after a crash.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use lab::{Signal, USER_ID, eventually, is_alive};

use crate::{lab, user_lab};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn one_gateway_serves_all_runs_and_stays_until_stopped() {
    let lab = lab(&["good.example.com"]);
    let racing = [(); 4].map(|()| lab.run("curl -fsS https://good.example.com/").spawn());
    for run in racing {
        run.wait().ok();
    }
    let gateway = lab.gateway_pid();
    eventually("there is one gateway", || lab.host.processes() == [gateway]);
    assert_eq!(crate::total(&lab.decisions("allow")), 4);
    lab.openshell("stop").ok();
    eventually("it has gone", || !is_alive(gateway));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn stop_refuses_while_there_are_runs_unless_forced() {
    let lab = lab(&["good.example.com"]);
    let mut agent = lab.agent();
    let gateway = lab.gateway_pid();
    lab.openshell("stop").exits(2).says("--force");
    assert_eq!(agent.ask("https('good.example.com')"), "200");
    lab.openshell("stop --force").ok();
    eventually("it has gone", || !is_alive(gateway));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_gateway_holds_no_capability_even_when_root_starts_it() {
    let lab = lab(&[]);
    lab.run("true").ok();
    for thread in fs::read_dir(format!("/proc/{}/task", lab.gateway_pid())).unwrap() {
        let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) else { continue };
        for set in ["CapPrm", "CapEff", "CapAmb"] {
            assert!(status.contains(&format!("{set}:\t0000000000000000")), "{status}");
        }
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_carries_on_after_its_gateway_is_killed() {
    for lab in [lab, user_lab].map(|make| make(&["good.example.com:7, 443"])) {
        let mut agent = lab.agent();
        agent.ask("(cached := socket.gethostbyname('good.example.com'))");
        for _ in 0..3 {
            let gateway = lab.gateway_pid();
            lab::kill(gateway, Signal::SIGKILL);
            assert_ne!(agent.ask("https('bad.example.com', OTHER)"), "200");
            // Only a gateway that remembers which name it gave this address for can allow this.
            eventually("the run works again", || agent.ask("echo(connect(cached, 7))") == "ping");
            assert_ne!(lab.gateway_pid(), gateway);
        }
        assert_eq!(agent.ask("https('good.example.com')"), "200");
        agent.wait().ok();
        lab.internet.assert_never_saw(lab::address::OTHER);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_gateway_that_is_killed_does_not_turn_a_denial_into_a_pass() {
    let lab = lab(&[]);
    let mut job =
        lab.sh("curl -s https://bad.example.com/; echo tried; read line").flags("--fail-on-deny").spawn();
    job.expect("tried");
    lab::kill(lab.gateway_pid(), Signal::SIGKILL);
    job.send("");
    assert_eq!(job.wait().says("the gateway went down").code(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_gateway_that_serves_one_file_takes_no_run_of_the_homes_policy() {
    let lab = lab(&[]);
    lab.write("wide.yaml", lab::Install::policy_text("lab", "allow: [wide.example.com]"));
    let _gateway = lab.openshell("serve --policy wide.yaml").spawn();
    eventually("it is up", || lab.openshell("status").output().code() == 0);
    lab.run("curl -sS https://wide.example.com/").exits(125).says("wide.yaml");
    lab.internet.assert_never_saw("wide.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn nothing_leaves_while_the_gateway_is_down() {
    let lab = lab(&["good.example.com"]);
    let mut agent = lab.agent();
    let gateway = lab.gateway_pid();
    // A stopped `run` can't start another.
    agent.signal(Signal::SIGSTOP);
    lab::kill(gateway, Signal::SIGKILL);
    eventually("it has gone", || !is_alive(gateway));
    agent.ask("socket.setdefaulttimeout(0.3)");
    assert_ne!(agent.ask("https('good.example.com', WEB)"), "200");
    agent.ask("udp().sendto(dns_query('good.example.com'), (DNS, 53))");
    agent.ask("udp().sendto(b'secret', (OTHER, 5000))");
    lab.internet.assert_untouched();
    agent.signal(Signal::SIGCONT);
    eventually("the run works again", || agent.ask("https('good.example.com')") == "200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_busy_dashboard_port_never_stops_a_run() {
    let lab = lab(&["good.example.com"]);
    let _busy = lab.host.enter(|| TcpListener::bind("127.0.0.1:18700")).unwrap();
    assert_eq!(lab.run("curl -fsS https://good.example.com/").ok(), "hello from good.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn serve_runs_in_the_foreground_and_runs_use_it() {
    let lab = lab(&["good.example.com"]);
    let serve = lab.openshell("serve --listen 127.0.0.1:9700").spawn();
    lab.host.wait_for_port(9700);
    lab.run("curl -fsS https://good.example.com/").ok();
    let status = lab.openshell("status --json").json();
    assert_eq!(status["pid"], serve.pid());
    assert!(crate::text(&status, "dashboard").starts_with("http://127.0.0.1:9700/"), "{status}");
    lab.openshell("serve --listen 127.0.0.1:9701").exits(2);
    serve.signal(Signal::SIGTERM);
    serve.wait().ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn only_the_owner_can_use_the_control_socket() {
    let lab = lab(&[]);
    lab.run("true").ok();
    let (gateway, socket) = (lab.gateway_pid(), lab.home_path("state/gateway.sock"));
    assert_eq!(socket.metadata().unwrap().uid(), 0);
    let connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
    lab.command("python3 -c").arg(connect).arg(&socket).uid(USER_ID).fails().says("PermissionError");
    lab.openshell("stop --force").uid(USER_ID).output();
    assert_eq!(lab.gateway_pid(), gateway);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_server_that_one_http_connection_keeps_counts_against_the_limit() {
    let lab = lab(&["*.example.com:80"]);
    lab.write_home("config.yaml", "max_connections: 3\n");
    let script = "
        stream = connect('h0.example.com', 80)
        print([request(stream, f'h{n}.example.com') for n in [0, 1, 2, 3, 0]])";
    assert_eq!(lab.python(script).ok(), "[200, 200, 200, 502, 200]");
}
