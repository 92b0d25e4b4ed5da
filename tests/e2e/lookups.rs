//! DNS inside a run: true answers for allowed names, and no query out for any other.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use lab::address::{DNS, OTHER, OTHER_DNS, OTHER_V6, WEB, WEB_V6};
use lab::internet::records::rdata::{HTTPS, MX, SRV, SVCB, TXT};
use lab::internet::records::{RData, RecordType};
use lab::internet::{Dns, ResponseCode};

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_name_asked_for_is_checked_and_not_its_cname_target() {
    let lab = lab(&["good.example.com:7, 443"]);
    lab.internet.dns.alias("good.example.com", "edge.cdn.example.net");
    lab.internet.dns.alias("bad.example.com", "good.example.com");
    let script = "
        print(https('good.example.com'), echo(connect('good.example.com', 7)))
        refused(lambda: https('edge.cdn.example.net'))
        refused(lambda: https('bad.example.com'))";
    assert_eq!(lab.python(script).ok(), "200 ping");
    let allowed = lab.decisions("allow");
    assert!(
        allowed.len() == 2 && allowed.iter().all(|event| event["host"] == "good.example.com"),
        "{allowed:?}"
    );
    assert_eq!(lab.internet.contacts().len(), 2);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_address_still_works_after_its_ttl_and_a_reload() {
    let lab = lab(&["good.example.com:7"]);
    let mut agent = lab.agent();
    assert_eq!(agent.ask("socket.gethostbyname('good.example.com')"), WEB);
    lab.internet.dns.set("good.example.com", &[OTHER]);
    std::thread::sleep(Duration::from_secs(3));
    lab.allow(&["good.example.com:7", "more.example.com"]);
    lab.reload();
    assert_eq!(agent.ask("echo(connect(WEB, 7))"), "ping");
    lab.allowed("good.example.com", 7);
    lab.internet.assert_never_saw(OTHER);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_missing_name_is_nxdomain_and_a_resolver_fault_is_servfail() {
    let lab = lab(&["*.example.com"]);
    lab.internet.dns.fail("missing.example.com", ResponseCode::NXDomain);
    lab.internet.dns.fail("broken.example.com", ResponseCode::ServFail);
    lab.run("dig missing.example.com").exits(0).says("status: NXDOMAIN");
    lab.run("dig broken.example.com").exits(0).says("status: SERVFAIL");
    lab.run("dig AAAA only-four.example.com").exits(0).says("status: NOERROR").says("ANSWER: 0");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn srv_txt_and_mx_work_for_allowed_names() {
    let lab = lab(&["*.example.com"]);
    let (dns, server) = (&lab.internet.dns, Dns::name("server.example.com"));
    let note = RData::TXT(TXT::try_new([&b"a note"[..]].into_iter()).unwrap());
    dns.set_records("good.example.com", vec![note, RData::MX(MX::new(10, server.clone()))]);
    dns.set_records("_db._tcp.good.example.com", vec![RData::SRV(SRV::new(1, 2, 27017, server))]);
    for transport in ["+notcp", "+tcp"] {
        let questions = "good.example.com TXT good.example.com MX _db._tcp.good.example.com SRV";
        let answers = lab.run(&format!("dig +short {transport} {questions}")).ok();
        assert_eq!(answers, "\"a note\"\n10 server.example.com.\n1 2 27017 server.example.com.");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn https_and_svcb_queries_get_no_data() {
    let lab = lab(&["good.example.com"]);
    let binding = SVCB::new(1, Dns::name("front.example.com"), vec![]);
    lab.internet
        .dns
        .set_records("good.example.com", vec![RData::HTTPS(HTTPS(binding.clone())), RData::SVCB(binding)]);
    for kind in ["TYPE65", "TYPE64"] {
        let dig = format!("dig good.example.com {kind}");
        lab.command(&dig).exits(0).says("ANSWER: 1");
        lab.run(&dig).exits(0).says("status: NOERROR").says("ANSWER: 0");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn search_domains_do_not_shadow_the_real_name() {
    let lab = lab(&["good.example.com:7, 443"]);
    lab.host
        .write_etc("resolv.conf", &format!("nameserver {DNS}\nsearch corp.example.net\noptions ndots:5\n"));
    let script = "print(socket.gethostbyname('good.example.com'), echo(connect('good.example.com', 7)))";
    assert_eq!(lab.python(script).ok(), format!("{WEB} ping"));
    lab.internet.assert_never_saw("corp.example.net");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_hosts_file_is_honoured_for_allowed_names() {
    let lab = lab(&["pinned.example.com"]);
    lab.host.write_etc("hosts", &format!("127.0.0.1 localhost\n{OTHER} pinned.example.com\n"));
    lab.run("curl -fsS https://pinned.example.com/").ok();
    assert_eq!(lab.internet.requests()[0].address, OTHER);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_name_gets_a_stand_in_and_its_lookup_is_logged() {
    let lab = lab(&[]);
    let answer = lab.run("dig +noall +answer secret.example.com").ok();
    let [_, ttl, _, _, address] = answer.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{answer}")
    };
    assert_eq!(ttl, "0");
    assert!(matches!(address.parse::<Ipv4Addr>().unwrap().octets(), [28, 128..144, ..]), "{address}");
    assert_eq!(lab.denied("secret.example.com", 0)["protocol"], "dns");
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_stand_in_block_can_be_set() {
    let lab = lab(&[]);
    lab.write_home("config.yaml", "stand_ins: 198.18.0.0/16\n");
    assert!(lab.run("dig +short secret.example.com").ok().starts_with("198.18."));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_query_for_a_denied_name_leaves_by_any_transport_or_server() {
    let lab = lab(&["good.example.com"]);
    for server in [String::new(), format!("@{OTHER_DNS}"), format!("@{OTHER_V6}")] {
        for transport in ["+notcp", "+tcp"] {
            let questions =
                format!("secret.example.com A secret.good.example.com TXT example.com NS -x {OTHER}");
            let answers = lab.run(&format!("dig {server} {transport} {questions}")).ok();
            assert_eq!(answers.matches("status:").count(), 4, "{answers}");
        }
    }
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_hosts_resolver_sockets_are_out_of_reach() {
    let lab = lab(&[]);
    let mut agent = lab.agent();
    for path in ["/run/systemd/resolve/io.systemd.Resolve", "/run/dbus/system_bus_socket", "/run/nscd/socket"]
    {
        let listener = lab.host.enter(|| {
            std::fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
            UnixListener::bind(path).unwrap()
        });
        listener.set_nonblocking(true).unwrap();
        assert_eq!(agent.ask(&format!("socket.socket(socket.AF_UNIX).connect('{path}')")), "ENOENT");
        assert!(listener.accept().is_err(), "{path} was reached");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn only_the_name_and_type_of_an_allowed_query_leave() {
    let lab = lab(&["good.example.com"]);
    let smuggled = "+qid=4242 +cdflag +ednsopt=65001:736563726574 +subnet=192.0.2.0/24";
    assert_eq!(lab.run(&format!("dig +short @{OTHER_DNS} {smuggled} gOoD.eXaMpLe.CoM")).ok(), WEB);
    lab.run(&format!("dig +short {smuggled} gOoD.eXaMpLe.CoM TXT")).ok();
    let queries = lab.internet.dns.queries();
    assert!(queries.iter().any(|query| query.bytes[..2] != 4242_u16.to_be_bytes()), "the id was passed on");
    for query in queries {
        for secret in [&b"secret"[..], b"gOoD\x07eXaMpLe\x03CoM", &[24, 0, 192, 0, 2]] {
            assert!(!query.bytes.windows(secret.len()).any(|bytes| bytes == secret), "{query:?}");
        }
        assert_eq!(query.bytes[3] & 0x10, 0, "a flag was passed on");
    }
    assert_eq!(lab.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_name_in_the_hosts_file_has_no_other_address_and_follows_edits() {
    let lab = lab(&["pinned.example.com"]);
    lab.internet.dns.set("pinned.example.com", &[WEB, WEB_V6]);
    let addresses = "print({found[4][0] for found in socket.getaddrinfo('pinned.example.com', 443)})";
    for address in [OTHER, WEB] {
        lab.host.write_etc("hosts", &format!("127.0.0.1 localhost\n{address} pinned.example.com\n"));
        lab::eventually(address, || lab.python(addresses).ok() == format!("{{'{address}'}}"));
    }
    lab.internet.assert_never_saw("pinned.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_host_without_ipv6_connects_though_the_ipv6_address_is_found_first() {
    let lab = lab(&["good.example.com"]);
    lab.host.ip(&format!("route add unreachable {WEB_V6}/128"));
    lab.internet.dns.set("good.example.com", &[WEB, WEB_V6]);
    lab.internet.dns.delay(RecordType::A, Duration::from_millis(300));
    assert_eq!(lab.python("print(https('good.example.com', OTHER))").ok(), "200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn connections_do_not_each_wait_for_an_ipv6_address_that_never_comes() {
    let lab = lab(&["good.example.com"]);
    lab.internet.dns.delay(RecordType::AAAA, lab::PATIENCE);
    let script =
        "print({https('good.example.com', socket.gethostbyname('good.example.com')) for _ in range(20)})";
    assert_eq!(lab.python(script).ok(), "{200}");
    let asked = lab.internet.dns.queries().iter().filter(|query| query.kind == RecordType::AAAA).count();
    assert!(asked < 20, "it was asked for {asked} times");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_answer_that_comes_after_its_run_has_ended_leaves_no_file() {
    let lab = lab(&["*.example.com"]);
    lab.internet.dns.delay(RecordType::A, Duration::from_millis(500));
    lab.python("udp().sendto(dns_query('first.example.com'), (DNS, 53))").ok();
    // By the time of this answer, the first has come.
    lab.python("socket.gethostbyname('second.example.com')").ok();
    let left: Vec<_> = std::fs::read_dir(lab.home_path("state/runs")).unwrap().collect();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_query_over_tcp_may_be_no_longer_than_a_datagram() {
    let script = r"
        stream = connect(DNS, 53)
        stream.sendall(b'\xff\xff')
        print(attempt(lambda: stream.recv(1)))";
    assert_eq!(lab(&[]).python(script).ok(), "b''");
}
