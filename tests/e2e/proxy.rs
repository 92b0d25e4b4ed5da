//! The explicit proxy port, which takes no root and checks as a run does.

use lab::address::{HOST, PRIVATE};
use lab::{Cmd, Lab, Process};

use crate::{lab, user_lab};

fn serve(lab: &Lab, address: &str) -> Process {
    let gateway = lab.openshell(&format!("serve --proxy {address}:3128")).spawn();
    lab.host.wait_for_port(3128);
    gateway
}

fn curl(lab: &Lab, url: &str) -> Cmd {
    lab.command(&format!("curl -fsS -x http://127.0.0.1:3128 {url}"))
}

/// Python on the host, where `tunnel(target)` gives a connection and the status of its CONNECT.
fn python(lab: &Lab, code: &str) -> Cmd {
    let tunnel = r"
from probe import *
def tunnel(target):
    stream = connect('127.0.0.1', 3128)
    stream.sendall(f'CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n'.encode())
    return stream, read_head(stream)[0]
if True:";
    lab.command("python3 -Bc").arg(format!("{tunnel}{code}"))
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_user_without_sudo_can_proxy_connect_and_plain_http() {
    let lab = user_lab(&["good.example.com:80, 443"]);
    lab.sudo_rights("ALL=(ALL:ALL) !ALL");
    let _gateway = serve(&lab, "127.0.0.1");
    for (scheme, port) in [("https", 443), ("http", 80)] {
        let url = format!("{scheme}://good.example.com/@scope%2fname");
        assert_eq!(curl(&lab, &url).ok(), "hello from good.example.com");
        assert_eq!(lab.internet.requests().pop().unwrap().target, "/@scope%2fname");
        curl(&lab, &format!("{scheme}://bad.example.com/")).fails().says("403");
        lab.allowed("good.example.com", port);
        lab.denied("bad.example.com", port);
    }
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_name_inside_a_tunnel_must_equal_its_target() {
    let lab = lab(&["good.example.com:80, 443", "also-good.example.com"]);
    let _gateway = serve(&lab, "127.0.0.1");
    let script = "
        for name in 'bad.example.com', 'also-good.example.com':
            stream, status = tunnel('good.example.com:443')
            assert status == 200
            refused(lambda: tls(stream, name))
        refused(lambda: request(tunnel('good.example.com:80')[0], 'bad.example.com'))";
    python(&lab, script).ok();
    assert_eq!(lab.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_tunnel_lets_the_server_speak_first() {
    let lab = lab(&["smtp.example.com:587"]);
    let _gateway = serve(&lab, "127.0.0.1");
    let script = r"
        print(read_until(tunnel('smtp.example.com:587')[0], b'\n').decode())";
    assert_eq!(python(&lab, script).ok(), "220 lab ESMTP");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn malformed_and_internal_targets_are_refused_even_when_the_default_allows() {
    let lab = lab(&[]);
    lab.network("default: allow");
    lab.internet.dns.set("inner.example.com", &[PRIVATE]);
    let _gateway = serve(&lab, "127.0.0.1");
    let script = r"
        odd = ['me@good.example.com:7', '[good.example.com]:7', 'a\0.example.com:7', 'good.example.com:70000']
        internal = ['0x7f.1:3128', '2130706433:3128', '127.0.0.1:3128', f'{PRIVATE}:7', 'inner.example.com:7']
        for target in odd + internal:
            def use():
                stream, status = tunnel(target)
                return echo(stream) if status == 200 else status
            refused(use)";
    python(&lab, script).ok();
    assert_eq!(lab.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn off_loopback_the_port_demands_its_token_and_never_passes_it_on() {
    let lab = lab(&["good.example.com:80, 443"]);
    let _gateway = serve(&lab, HOST);
    let token = std::fs::read_to_string(lab.home_path("state/proxy-token")).unwrap();
    let curl = |credentials: &str, scheme: &str| {
        lab.command(&format!("curl -fsS -x http://{HOST}:3128 {credentials} {scheme}://good.example.com/"))
    };
    for scheme in ["http", "https"] {
        curl("", scheme).fails().says("407");
        curl("-v -U any:wrong", scheme).fails().says(" 407 ");
    }
    lab.internet.assert_untouched();
    for scheme in ["http", "https"] {
        assert_eq!(curl(&format!("-U any:{token}"), scheme).ok(), "hello from good.example.com");
    }
    assert!(lab.internet.requests().iter().all(|request| request.header("proxy-authorization").is_none()));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_port_follows_the_default_sandbox_when_that_is_renamed() {
    let lab = lab(&["good.example.com"]);
    let _gateway = serve(&lab, "127.0.0.1");
    lab.write_home("policies/main.yaml", lab::Install::policy_text("renamed", "allow: [new.example.com]"));
    lab.openshell("policy reload").ok();
    assert_eq!(curl(&lab, "https://new.example.com/").ok(), "hello from new.example.com");
    curl(&lab, "https://good.example.com/").fails().says("403");
    assert_eq!(lab.decision("allow", "new.example.com", 443)["sandbox"], "renamed");
}
