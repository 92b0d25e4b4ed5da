//! Rules with `methods` and `paths`.

use std::io::{self, Read, Write};
use std::sync::mpsc;

use lab::{Lab, PATIENCE};

use crate::{lab, text};

const RULES: &str = "
    allow:
      - {host: api.example.com, ports: [80, 443], methods: [GET]}
      - {host: api.example.com, ports: [80, 443], methods: [POST], paths: [\"/repos/me/**\"]}
    deny:
      - {host: api.example.com, paths: [\"/admin/**\"]}";

/// `send(head)` writes a request line and headers on a new TLS connection, and gives the status.
const SEND: &str = r"
        H = 'api.example.com'
        def secure():
            import ssl
            return ssl.create_default_context().wrap_socket(connect(H, 443), server_hostname=H)
        def send(line, headers='', body='', host=H):
            stream = secure()
            stream.sendall(f'{line} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n{body}'.encode())
            return read_head(stream)[0]";

fn ruled() -> Lab {
    let lab = lab(&[]);
    lab.network(RULES);
    lab
}

fn status(lab: &Lab, arguments: &str) -> String {
    lab.run(&format!("curl -sS --path-as-is -g -o /dev/null -w %{{http_code}} {arguments}")).ok()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_request_is_checked_and_logged_without_its_query_or_body() {
    let lab = ruled();
    for start in ["--http1.1 https", "--http2 https", "http"] {
        assert_eq!(status(&lab, &format!("{start}://api.example.com/any?private")), "200");
        assert_eq!(status(&lab, &format!("-d private {start}://api.example.com/repos/me/x")), "200");
        assert_eq!(status(&lab, &format!("-d private {start}://api.example.com/repos/you/x?private")), "403");
    }
    assert_eq!(lab.internet.requests().len(), 6);
    lab::eventually("all are logged", || lab.events("decision").len() == 9);
    for event in lab.decisions("deny") {
        assert_eq!((text(&event, "method"), text(&event, "path")), ("POST", "/repos/you/x"));
    }
    assert_eq!(lab.decisions("allow").iter().filter(|event| event["path"] == "/any").count(), 3);
    assert!(!format!("{:?}", lab.events("decision")).contains("private"));
    lab.openshell("policy check api.example.com --method POST --path /repos/me/x").ok();
    lab.openshell("policy check api.example.com --method POST --path /repos/you/x").exits(1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_path_is_read_as_any_server_might() {
    let lab = ruled();
    let script = r"
        for path in ['../you', '%2e%2e/you', '.%2E/you', '..%2fyou', '%252e%252e/you', '..;/you', '..%5cyou', '/../you']:
            assert send(f'POST /repos/me/{path}') in (400, 403), path
        for path in ['/admin', '//admin/x', '/./admin/x', '/x/../admin/', '/%61dmin/x', '/ADMIN/x', '/admin;a/x',
                     '/admin%2fx', '/x/../admin/%2e%2e/y', 'https://api.example.com/admin/x']:
            assert send(f'GET {path}') == 403, path
        assert send('POST /repos/me/@scope%2fname//x?a=../..') == 200";
    lab.python(&format!("{SEND}{script}")).ok();
    let targets: Vec<_> = lab.internet.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(targets, ["/repos/me/@scope%2fname//x?a=../.."]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn ambiguous_framing_other_hosts_and_other_methods_are_refused() {
    let lab = ruled();
    let script = r"
        length, chunked = 'Content-Length: 5\r\n', 'Transfer-Encoding: chunked\r\n'
        for headers in [length + chunked, chunked + length, length + 'Content-Length: 6\r\n',
                        'Transfer-Encoding: gzip, chunked\r\n', 'Transfer-Encoding : chunked\r\n']:
            assert send('POST /repos/me/x', headers, '0\r\n\r\n') in (400, 403), headers
        stream = secure()
        for piece in [f'POST /repos/me/x HTTP/1.1\r\nHost: {H}\r\n', length, chunked, '\r\n0\r\n\r\n']:
            stream.sendall(piece.encode())
            time.sleep(0.05)
        assert read_head(stream)[0] == 403
        assert send('GET /', host='other.example.com') == 403
        assert send('GET https://other.example.com/') == 403
        assert send('PURGE /') == send(f'CONNECT {H}:443') == 403
        assert send('GET /', 'X-HTTP-Method-Override: DELETE\r\n') == 403
        stream = secure()
        stream.sendall(b'SSH-2.0-probe\r\n\r\n')
        assert read_head(stream)[0] == 400";
    lab.python(&format!("{SEND}{script}")).ok();
    assert_eq!(status(&lab, "--http2 -H Host:other.example.com https://api.example.com/"), "403");
    assert_eq!(status(&lab, "--http2-prior-knowledge -X DELETE http://api.example.com/"), "403");
    assert_eq!(lab.internet.contacts(), []);
    assert_eq!(status(&lab, "-d q -H X-HTTP-Method-Override:GET https://api.example.com/repos/me/x"), "200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_upgrade_but_a_websocket_is_offered_to_the_server() {
    let lab = ruled();
    assert_eq!(status(&lab, "--http2 http://api.example.com/"), "200");
    assert_eq!(
        status(&lab, "--http1.1 -H Connection:upgrade -H Upgrade:other https://api.example.com/"),
        "200"
    );
    assert!(lab.internet.requests().iter().all(|request| request.header("upgrade").is_none()));
    let websocket = "--http1.1 -H Connection:upgrade -H Upgrade:websocket -H Sec-WebSocket-Key:a";
    assert_eq!(status(&lab, &format!("{websocket} https://api.example.com/admin/socket")), "403");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_reload_applies_to_the_next_request_on_an_open_connection() {
    let lab = ruled();
    let mut agent = lab.agent();
    agent.ask("(s := __import__('ssl').create_default_context().wrap_socket(connect(h := 'api.example.com', 443), server_hostname=h))");
    assert_eq!(agent.ask("request(s, h, '/a'), request(s, h, '/admin')"), "(200, 403)");
    lab.network("allow: [{host: api.example.com, paths: [/admin]}]");
    lab.reload();
    assert_eq!(agent.ask("request(s, h, '/a'), request(s, h, '/admin')"), "(403, 200)");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_hint_for_a_denied_request_allows_it_and_no_other() {
    let lab = ruled();
    for path in ["/plain", "/@scope%2fname", "/a%20b", "/it's/{x}/*", "/%2A%2A", "/%252A%252A"] {
        let put = format!("-X PUT https://api.example.com{path}");
        let reply = lab.run(&format!("curl -gsS {put}")).ok();
        let hint = reply.split_once("outside the sandbox: ").unwrap().1;
        lab::eventually("the log has the same hint", || {
            lab.decisions("deny").iter().any(|event| event["hint"] == hint)
        });
        lab.command("sh -c").arg(hint).ok();
        assert_eq!(status(&lab, &put), "200", "{hint}");
    }
    assert_eq!(status(&lab, "-X PUT https://api.example.com/other"), "403");
    assert_eq!(status(&lab, "-X DELETE https://api.example.com/plain"), "403");
    lab.openshell("policy check api.example.com --method DELETE --path /x")
        .exits(1)
        .says("--method DELETE --path /x");
    lab.openshell("policy check api.example.com --path /admin/x").exits(1).says("narrow the deny rule");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn allowing_a_request_once_does_not_allow_the_next_on_its_connection() {
    let lab = lab(&[]);
    lab.network("ask: [{host: api.example.com, ports: [80], methods: [GET]}]");
    let mut agent = lab.agent();
    agent.ask("(s := connect(h := 'api.example.com', 80))");
    for (path, answer, status) in [("/one", "allow", "200"), ("/two", "deny", "403")] {
        agent.send(&format!("request(s, h, '{path}')"));
        let waiting = || lab.openshell("approvals list --json").json().get(0).cloned();
        let question = lab::wait_for("it is asked about", waiting);
        assert_eq!(question["request"][1], path);
        lab.openshell(&format!("approvals {answer} {}", question["id"])).ok();
        assert_eq!(agent.line(), status);
    }
    lab.openshell("policy check api.example.com:80 --path /two").exits(1).says("narrow the ask rule");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_providers_host_keeps_the_limits_of_the_policys_own_rule() {
    let lab = lab(&[]);
    lab.openshell("provider add github").input("ghp_real").ok();
    let network = "allow: [{host: api.github.com, methods: [GET]}]";
    lab.policy(&(lab::Install::policy_text("lab", network) + "providers: [github]\n"));
    assert_eq!(status(&lab, "https://api.github.com/"), "200");
    assert_eq!(status(&lab, "-u :ghp_real -X POST https://api.github.com/"), "403");
    assert_eq!(status(&lab, "-u :ghp_real -X POST https://github.com/"), "200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_upload_or_an_upgraded_stream_that_a_reload_cuts_is_reset_at_the_server() {
    let upload = "Content-Length: 999";
    for (headers, answer) in [
        (upload, ""),
        (upload, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"),
        (
            "Connection: upgrade\\r\\nUpgrade: websocket",
            "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        ),
    ] {
        let lab = lab(&["api.example.com:8000"]);
        let (tell, told) = mpsc::channel();
        lab.internet.tcp(8000, move |mut stream| {
            let _head = stream.read(&mut [0; 4096])?;
            stream.write_all(answer.as_bytes())?;
            stream.read_exact(&mut [0; 4])?;
            let _ = tell.send(Ok(0));
            let _ = tell.send(io::copy(&mut stream, &mut io::sink()).map_err(|error| error.kind()));
            Ok(())
        });
        let mut agent = lab.agent();
        agent.ask(&format!(
            "(s := connect('api.example.com', 8000)).sendall(b'POST / HTTP/1.1\\r\\nHost: api.example.com\\r\\n{headers}\\r\\n\\r\\n')"
        ));
        agent.ask(if answer.is_empty() { "time.sleep(0.5)" } else { "read_head(s)" });
        agent.ask("s.sendall(b'part')");
        assert_eq!(told.recv_timeout(PATIENCE).unwrap(), Ok(0));
        lab.allow(&[]);
        lab.reload();
        assert_eq!(told.recv_timeout(PATIENCE).unwrap(), Err(io::ErrorKind::ConnectionReset), "{answer}");
        assert_eq!(agent.ask("s.recv(1)"), "ECONNRESET");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_refused_upload_over_http_2_still_gets_its_explanation() {
    let lab = ruled();
    let slow =
        "(echo one; sleep 0.1; echo two) | curl -sS --http2 -X POST -T - https://api.example.com/repos/you/x";
    assert!(lab.sh(slow).ok().contains("OpenShell denied"));
    assert!(lab.internet.requests().is_empty());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_long_head_passes_and_a_huge_one_is_refused() {
    let lab = crate::lab(&["good.example.com:80"]);
    let send = |size: usize| {
        format!(r"request(connect('good.example.com', 80), 'good.example.com\r\nCookie: ' + 'a' * {size})")
    };
    let mut agent = lab.agent();
    assert_eq!(agent.ask(&send(120_000)), "200");
    assert_ne!(agent.ask(&send(400_000)), "200");
    assert_eq!(lab.denied("good.example.com", 80)["rule"], "guard.malformed");
    assert_eq!(lab.internet.requests().len(), 1);
}
