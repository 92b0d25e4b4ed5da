//! Address rules, and the guard that keeps names away from internal addresses.

use std::net::TcpListener;

use lab::address::{HOST, OTHER, PRIVATE, WEB};

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_name_never_leads_to_an_internal_address() {
    let lab = lab(&[]);
    lab.network("default: allow\nallow: [{host: \"*.example.com\", ports: [7, 80, 443]}]");
    let on_host = lab.host.enter(|| TcpListener::bind("[::]:80")).unwrap();
    on_host.set_nonblocking(true).unwrap();
    let mapped = format!("::ffff:{PRIVATE}");
    for (name, address) in [("private", PRIVATE), ("own", HOST), ("loop", "127.0.0.1"), ("mapped", &mapped)] {
        // One name has a rule, and the other has only the default.
        for domain in ["example.com", "example.net"] {
            lab.internet.dns.set(&format!("{name}.{domain}"), &[address]);
        }
    }
    let script = "
        for name in [f'{a}.example.{b}' for a in ['private', 'own', 'loop', 'mapped'] for b in ['com', 'net']]:
            refused(lambda: http(name))
            refused(lambda: http(name, WEB))
            refused(lambda: echo(connect(name, 7)))
        refused(lambda: echo(connect(PRIVATE, 7)))";
    lab.python(script).ok();
    lab.denied("private.example.com", 80);
    assert_eq!(lab.internet.contacts(), []);
    assert!(on_host.accept().is_err(), "the host itself was reached");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_name_that_turns_internal_later_is_not_followed() {
    let lab = lab(&["good.example.com"]);
    let mut agent = lab.agent();
    assert_eq!(agent.ask("https('good.example.com')"), "200");
    lab.internet.dns.set("good.example.com", &[PRIVATE]);
    lab::eventually("the old answer has expired", || agent.ask("https('good.example.com')") != "200");
    agent.ask("https('good.example.com', WEB)");
    lab.internet.assert_never_saw(PRIVATE);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn private_true_or_an_address_rule_opens_an_internal_address() {
    for rules in ["{host: db.example.com, private: true}", "{host: db.example.com}, {host: 10.99.0.0/24}"] {
        let lab = lab(&[]);
        lab.network(&format!("allow: [{rules}]"));
        lab.internet.dns.set("db.example.com", &[PRIVATE]);
        lab.run("curl -fsS https://db.example.com/").ok();
        assert_eq!(lab.internet.requests()[0].address, PRIVATE);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_deny_on_an_address_holds_whatever_name_leads_there() {
    let lab = lab(&[]);
    lab.network(&format!("allow: [{{host: good.example.com, ports: [7, 443]}}]\ndeny: [{{host: {OTHER}}}]"));
    lab.internet.dns.set("good.example.com", &[OTHER]);
    lab.python(
        "refused(lambda: https('good.example.com')); refused(lambda: echo(connect('good.example.com', 7)))",
    )
    .ok();
    lab.denied("good.example.com", 443);
    assert_eq!(lab.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_address_rule_opens_its_block_and_makes_no_name_resolvable() {
    let lab = lab(&["203.0.113.0/28:7"]);
    let script = "
        print(echo(connect(WEB, 7)))
        refused(lambda: echo(connect(OTHER, 7)))
        refused(lambda: echo(connect('good.example.com', 7)))";
    assert_eq!(lab.python(script).ok(), "ping");
    lab.allowed(WEB, 7);
    assert_eq!(lab.internet.packets().len(), 1);
}
