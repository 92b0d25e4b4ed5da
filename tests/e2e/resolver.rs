//! The gateway reads resolv.conf as the host's own programs do.

use std::{net::UdpSocket, time::Duration};

use lab::{
    Lab,
    address::{DNS, OTHER, PRIVATE, WEB},
    internet::{ResponseCode, records::RecordType},
};

use crate::lab;

/// An address on which no name server listens.
const CLOSED: &str = "203.0.113.55";

/// What `name` resolves to, which must be the same outside and in a run.
#[track_caller]
fn resolve(lab: &Lab, name: &str) -> String {
    let line = format!("getent ahostsv4 {name}");
    let [outside, inside] = [lab.command(&line), lab.run(&line)]
        .map(|command| command.output().stdout.split_whitespace().next().unwrap_or("nothing").to_owned());
    assert_eq!(inside, outside, "{name}");
    inside
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_second_server_is_asked_only_when_the_first_fails() {
    let lab = lab(&["*.corp.example"]);
    let silent = lab.internet.machine.enter(|| UdpSocket::bind((OTHER, 53))).unwrap();
    silent.set_nonblocking(true).unwrap();
    lab.internet.dns.set("db.corp.example", &[PRIVATE]);
    lab.internet.dns.fail("gone.corp.example", ResponseCode::NXDomain);
    lab.internet.dns.delay(RecordType::A, Duration::from_millis(100));
    lab.host.write_etc("resolv.conf", &format!("nameserver {DNS}\nnameserver {OTHER}\n"));
    assert_eq!([resolve(&lab, "db.corp.example"), resolve(&lab, "gone.corp.example")], [PRIVATE, "nothing"]);
    assert!(silent.recv(&mut [0; 512]).is_err(), "the second server heard of a private name");

    lab.host.write_etc(
        "resolv.conf",
        &format!("nameserver {CLOSED}\nnameserver {OTHER}\nnameserver {DNS}\noptions timeout:1\n"),
    );
    assert_eq!(resolve(&lab, "db.corp.example"), PRIVATE);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_dotted_name_uses_the_search_list_and_bad_lines_are_shown() {
    let lab = lab(&["db.prod", "web"]);
    ["db.prod", "db.prod.a.example"]
        .iter()
        .for_each(|name| lab.internet.dns.fail(name, ResponseCode::NXDomain));
    lab.internet.dns.set("db.prod.b.example", &[OTHER]);
    let text = format!(
        "domain (none)\nsearch a.example ~corp.example b.example\nnameserver {DNS}\nnameserver bogus\n"
    );
    lab.host.write_etc("resolv.conf", &text);
    assert_eq!(lab.run("getent ahostsv4 db.prod").ok().split(' ').next(), Some(OTHER));
    assert_eq!(resolve(&lab, "web"), WEB);
    let report = lab.openshell("doctor").output();
    report.says("line 1: \"(none)\" is not a domain").says("\"~corp.example\"").says("line 4");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_slow_answer_arrives() {
    let lab = lab(&["slow.example.com"]);
    lab.internet.dns.delay(RecordType::A, Duration::from_millis(2500));
    assert_eq!(resolve(&lab, "slow.example.com"), WEB);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_change_to_either_file_applies_to_the_next_lookup() {
    let lab = lab(&["app.example.com"]);
    let mut agent = lab.agent();
    let mut lookup = || agent.ask("socket.gethostbyname('app.example.com')");
    assert_eq!(lookup(), WEB);
    lab.host.write_etc("hosts", &format!("{OTHER} app.example.com\n"));
    assert_eq!(lookup(), OTHER);
    lab.host.write_etc("hosts", "");
    assert_eq!(lookup(), WEB);
    lab.host.write_etc("resolv.conf", &format!("nameserver {CLOSED}\n"));
    assert_eq!(lookup(), "EAI_FAIL");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn tcp_is_used_when_the_file_asks_for_it() {
    let lab = lab(&["app.example.com"]);
    lab.host.write_etc("resolv.conf", &format!("nameserver {CLOSED}\noptions use-vc\n"));
    assert_eq!(resolve(&lab, "app.example.com"), WEB);
}
