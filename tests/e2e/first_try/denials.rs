//! What a program learns of a denial.

use crate::projects::Developer;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn denied_https_gets_a_403_with_the_rule_and_the_fix_and_nothing_leaves() {
    let developer = Developer::new();
    for flags in ["--http1.1", "--http2", "--no-alpn", "--http1.1 -d secret"] {
        let said = developer
            .inside(&format!("curl -s -w '%{{http_code}}' {flags} https://bad.example.com/private"))
            .ok();
        assert!(said.contains("Rule: network.default=deny") && said.ends_with("403"), "{said}");
        assert!(said.contains("openshell request bad.example.com:443"), "{said}");
        assert!(said.contains("openshell policy allow bad.example.com:443"), "{said}");
    }
    developer.internet.assert_never_saw("bad.example.com");
    assert!(!developer.here("logs policy --json").ok().contains("private"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_client_that_would_not_understand_a_403_gets_the_alert() {
    let developer = Developer::new();
    developer
        .inside("openssl s_client -connect bad.example.com:993 </dev/null")
        .fails()
        .says("alert access denied");
    developer.policy("filesystem: {project: rw}");
    developer.inside("curl -sS https://bad.example.com/").exits(35).says("alert access denied");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn why_lists_the_denials_of_its_own_run_and_nothing_else_of_ours_works() {
    let developer = Developer::new();
    let mut other = developer.shell();
    other.ask("curl -s https://good.example.com/");
    let said = developer.inside("curl -so /dev/null https://bad.example.com/; bash -lc 'openshell why'").ok();
    assert!(said.contains("bad.example.com:443  network.default=deny") && !said.contains("good."), "{said}");
    for line in ["policy allow bad.example.com", "approvals list", "status", "run -- true", "provider list"] {
        developer
            .inside(&format!("! openshell {line}"))
            .exits(0)
            .says("only `openshell why` and `openshell request` work");
    }
    developer.here("why").exits(2).says("only inside a run");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_refused_connection_to_a_port_that_the_host_serves_is_logged_with_its_rule() {
    let developer = Developer::new();
    let server = developer.host.enter(|| std::net::TcpListener::bind("127.0.0.1:5432").unwrap());
    server.set_nonblocking(true).unwrap();
    let script = "! psql -h localhost; ! curl -s localhost:5433; ! curl -s localhost:8099";
    let output = developer.inside(script).flags("--publish 8099").exits(0);
    output.says("Connection refused").says("openshell policy allow localhost:5432");
    assert_eq!(developer.denied("localhost", 5432)["hint"], "openshell policy allow localhost:5432");
    assert!(developer.decisions("deny").iter().all(|denial| denial["port"] == 5432));
    assert_eq!(developer.inside("! curl -s localhost:5432; sleep 0.3; openshell why --json").ok(), "[]");
    assert!(server.accept().is_err());

    // The run's own server on that port is no denial.
    let own = "import socket; s = socket.create_server(('127.0.0.1', 5432)); socket.create_connection(s.getsockname())";
    developer.inside(&format!("python3 -c \"{own}\"")).flags("--fail-on-deny").ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_person_is_told_what_a_run_can_do_and_the_first_time_how_to_see_more() {
    let developer = Developer::new();
    let start = || developer.inside("true").spawn_on_terminal().wait();
    start().says("this run can write ~/src/app, and reach api.anthropic.com, ").says("openshell policy show");
    assert!(!start().says("this run can write").stdout.contains("policy show"));
    assert_eq!(developer.inside("true").exits(0).stderr, "");
}
