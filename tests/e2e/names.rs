//! The name on the wire is the name checked, and the name checked is the name dialled.

use lab::address::{OTHER, WEB};

use crate::{lab, text};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_name_that_shares_an_allowed_address_is_denied() {
    let lab = lab(&["good.example.com:80, 443, 8080, 8443"]);
    lab.internet.http(8080);
    lab.internet.https(8443, &lab.internet.authority);
    let script = "
        shared = socket.gethostbyname('good.example.com')
        for fetch, port in [(https, 443), (http, 80), (https, 8443), (http, 8080)]:
            assert fetch('good.example.com', shared, port) == 200
            refused(lambda: fetch('bad.example.com', shared, port))";
    lab.python(script).ok();
    for port in [80, 443, 8080, 8443] {
        lab.denied("bad.example.com", port);
    }
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_request_on_a_kept_alive_connection_is_checked() {
    let lab = lab(&["good.example.com:80, 8080"]);
    lab.internet.http(8080);
    let script = r"
        for port in 80, 8080:
            stream = connect('good.example.com', port)
            print(*[request(stream, f'{name}.example.com') for name in ['good', 'good', 'bad']])

            pipelined = connect('good.example.com', port)
            pipelined.sendall(b'GET / HTTP/1.1\r\nHost: good.example.com\r\n\r\n'
                              b'GET / HTTP/1.1\r\nHost: bad.example.com\r\nConnection: close\r\n\r\n')
            assert b' 403 ' in read_all(pipelined)";
    assert_eq!(lab.python(script).ok(), "200 200 403\n200 200 403");
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_that_names_two_hosts_never_reaches_the_denied_one() {
    let lab = lab(&["good.example.com:80"]);
    let script = r"
        good, bad = 'good.example.com', 'bad.example.com'
        for host, target in [(good, f'http://{bad}/'), (bad, f'http://{good}/'), (f'{good}\r\nHost: {bad}', '/')]:
            assert attempt(lambda: request(connect(good, 80), host, target)) != 'TIMEOUT'";
    lab.python(script).ok();
    lab.internet.assert_never_saw("bad.example.com");
    assert!(!format!("{:?}", lab.internet.requests()).contains("bad.example.com"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_allowed_name_sent_to_a_chosen_address_never_reaches_it() {
    let lab = lab(&["good.example.com:80, 443, 8443"]);
    lab.internet.https(8443, &lab.internet.authority);
    let script = "
        for address in OTHER, OTHER_V6, PRIVATE:
            for fetch, port in [(https, 443), (http, 80), (https, 8443)]:
                assert attempt(lambda: fetch('good.example.com', address, port)) != 'TIMEOUT'";
    lab.python(script).ok();
    assert!(lab.internet.contacts().iter().all(|packet| packet.address == WEB));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn case_and_a_trailing_dot_never_matter() {
    let lab = lab(&[]);
    lab.network("default: allow\ndeny: [{host: bad.example.com}]");
    let script = "
        for name in 'BAD.Example.COM', 'bad.example.com.':
            refused(lambda: http(name))
            refused(lambda: https(name))
        print(http('GOOD.example.com.'))";
    assert_eq!(lab.python(script).ok(), "200");
    lab.allowed("good.example.com", 80);
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn malformed_names_are_refused_even_when_the_default_allows() {
    let lab = lab(&[]);
    lab.network("default: allow");
    let script = r"
        address = socket.gethostbyname('good.example.com')
        def hello(name):
            stream, filler = connect(address, 443), 'x' * len(name)
            stream.sendall(client_hello(filler).replace(filler.encode(), name.encode()))
            assert attempt(lambda: stream.recv(1)) in (b'\x15', b'', 'ECONNRESET'), name
        odd = ['odd\0.example.com', 'odd\x1b[2J.example.com', '[odd.example.com]', 'odd@good.example.com']
        for name in odd + ['0x7f.1', '2130706433']:
            refused(lambda: http(name, address))
            hello(name)
            resolver = udp()
            resolver.sendto(dns_query(name), (DNS, 53))
            resolver.recv(512)";
    lab.python(script).ok();
    assert_eq!(lab.internet.contacts(), []);
    assert!(lab.internet.dns.queries().iter().all(|query| query.name == "good.example.com"));
    assert_eq!(crate::total(&lab.decisions("allow")), 0);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_name_or_title_can_forge_a_log_line_or_move_the_cursor() {
    let lab = lab(&[]);
    let script = r"
        import subprocess
        forged = 'x\n[ALLOW] forged\x1b[2J\r\x9b'
        resolver = udp()
        resolver.sendto(dns_query(forged + '.example.com'), (DNS, 53))
        resolver.recv(512)
        refused(lambda: http('a\x1b[2J.example.com', OTHER))
        subprocess.run([forged, '-s', 'https://titled.example.com/'], executable='curl')
        open('/proc/self/comm', 'w').write('\n[ALLOW] \x1b[2J')
        refused(lambda: https('named.example.com'))";
    let summary = lab.python(script).exits(0).stderr;
    let log = lab.openshell("logs policy").ok();
    assert!(log.contains("titled.example.com") && log.contains("named.example.com"), "{log}");
    for printed in [summary, log] {
        assert!(!printed.chars().any(|c| c.is_control() && c != '\n'), "{printed:?}");
        assert!(!printed.lines().any(|line| line.trim_start().starts_with("[ALLOW]")), "{printed:?}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_empty_allow_list_denies_everything() {
    let lab = lab(&[]);
    let script = "
        refused(lambda: https('api.anthropic.com'))
        refused(lambda: http('example.com'))
        refused(lambda: echo(connect('example.com', 7)))
        refused(lambda: echo(connect(OTHER, 7)))";
    lab.python(script).ok();
    assert_eq!(lab.denied(OTHER, 7)["rule"], "network.default=deny");
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_most_specific_rule_wins_and_the_log_names_it() {
    let lab = lab(&[]);
    lab.network(
        r#"
        allow:
          - host: "*.example.com"
          - host: app.tunnel.example.com
        deny:
          - host: "*.tunnel.example.com""#,
    );
    let script = "
        print(https('a.b.example.com'), https('app.tunnel.example.com'))
        refused(lambda: https('other.tunnel.example.com'))
        refused(lambda: https('example.com'))";
    assert_eq!(lab.python(script).ok(), "200 200");
    assert!(text(&lab.allowed("app.tunnel.example.com", 443), "source").ends_with("main.yaml:7"));
    assert!(text(&lab.denied("other.tunnel.example.com", 443), "source").ends_with("main.yaml:9"));
    lab.internet.assert_never_saw("other.tunnel.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denial_says_why() {
    let lab = lab(&[]);
    let page = lab.run("curl -sSi http://bad.example.com/").ok();
    for part in ["HTTP/1.1 403", "network.default=deny", "policy allow bad.example.com:80"] {
        assert!(page.contains(part), "no {part:?} in {page}");
    }
    assert_eq!(
        lab.python("print(refused(lambda: https('bad.example.com')))").ok(),
        "TLSV1_ALERT_ACCESS_DENIED"
    );
    lab.python("refused(lambda: read_all(connect('bad.example.com', 22)))").ok();
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_hello_for_another_name_after_a_greeting_is_logged_under_that_name() {
    let lab = lab(&["good.example.com:9000"]);
    lab.internet.tcp(9000, |mut stream| {
        std::io::Write::write_all(&mut stream, b"ready\n")?;
        std::io::copy(&mut stream, &mut std::io::sink()).map(drop)
    });
    let script = r"
        stream = connect('good.example.com', 9000)
        read_until(stream, b'\n')
        refused(lambda: tls(stream, 'bad.example.com'))";
    lab.python(script).ok();
    assert_eq!(lab.denied("bad.example.com", 9000)["rule"], "guard.name-mismatch");
    lab.internet.assert_never_saw("bad.example.com");
}
