//! Every way to use a socket gets the same decision, and looks to the program as it would outside.

use lab::address::{DEAD, DEAD_V6, OTHER, OTHER_V6, WEB, WEB_V6};

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn getpeername_gives_the_address_that_was_asked_for() {
    let lab = lab(&["good.example.com"]);
    lab.internet.dns.set("good.example.com", &[WEB, WEB_V6]);
    let script = "
        for *_, address in socket.getaddrinfo('good.example.com', 443, type=socket.SOCK_STREAM):
            print(*connect(*address[:2]).getpeername()[:2])";
    lab.python(script).exits(0).says(&format!("{WEB} 443\n")).says(&format!("{WEB_V6} 443\n"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn dns_replies_come_from_the_server_that_was_asked() {
    let lab = lab(&["good.example.com"]);
    let script = "
        for family, servers in [(socket.AF_INET, [DNS, OTHER_DNS]), (socket.AF_INET6, [OTHER_V6, '::ffff:' + DNS])]:
            shared = udp(family)
            for server in servers:
                connected = udp(family)
                connected.connect((server, 53))
                connected.send(dns_query('good.example.com'))
                shared.sendto(dns_query('good.example.com'), (server, 53))
                for client in connected, shared:
                    reply, source = client.recvfrom(512)
                    assert source[:2] == (server, 53), (source, server)
                    assert socket.inet_aton(WEB) in reply, reply";
    lab.python(script).ok();
    assert_eq!(lab.internet.contacts(), []);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_mapped_address_is_checked_as_ipv4() {
    let lab = lab(&[&format!("{WEB}:7")]);
    let script = "
        stream = connect('::ffff:' + WEB, 7)
        print(echo(stream), stream.getpeername()[0])
        refused(lambda: echo(connect('::ffff:' + OTHER, 7)))";
    assert_eq!(lab.python(script).ok(), format!("ping ::ffff:{WEB}"));
    lab.allowed(WEB, 7);
    lab.denied(OTHER, 7);
    lab.internet.assert_never_saw(OTHER);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn ipv6_is_checked_like_ipv4() {
    let lab = lab(&["good.example.com"]);
    lab.internet.dns.set("good.example.com", &[WEB_V6]);
    lab.run("curl -fsS -6 https://good.example.com/").ok();
    assert_eq!(lab.internet.requests()[0].address, WEB_V6);
    lab.python("refused(lambda: echo(connect(OTHER_V6, 7)))").ok();
    lab.denied(OTHER_V6, 7);
    lab.internet.assert_never_saw(OTHER_V6);
}

/// The client's own connect succeeds at once, so only the gateway can move on to the next address.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_dead_first_address_or_ipv6_route_still_connects() {
    let lab = lab(&["*.example.com:80, 443"]);
    lab.internet.dns.set("dead-first.example.com", &[DEAD, WEB]);
    lab.internet.dns.set("dead-six.example.com", &[DEAD_V6, WEB]);
    let script = "
        for name, dead in [('dead-first.example.com', DEAD), ('dead-six.example.com', DEAD_V6)]:
            assert dead in [found[4][0] for found in socket.getaddrinfo(name, 443)]
            print(https(name, dead), http(name, dead))";
    assert_eq!(lab.python(script).ok(), "200 200\n200 200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn datagrams_are_dropped_and_logged_however_they_are_sent() {
    let lab = lab(&[]);
    lab.write("sendmmsg.c", include_str!("fixtures/sendmmsg.c"));
    lab.command("musl-gcc -static -o sendmmsg sendmmsg.c").ok();
    lab.run(&format!("./sendmmsg {OTHER} 5000")).ok();
    let script = "
        attempt(lambda: udp().sendto(b'secret', (OTHER, 5001)))
        attempt(lambda: udp(socket.AF_INET6).sendto(b'secret', (OTHER_V6, 5002)))
        connected = udp()
        attempt(lambda: (connected.connect((OTHER, 5003)), connected.send(b'secret')))";
    lab.python(script).ok();
    for (host, port) in [(OTHER, 5000), (OTHER, 5001), (OTHER_V6, 5002), (OTHER, 5003)] {
        assert_eq!(lab.denied(host, port)["protocol"], "udp");
    }
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn pings_and_raw_packets_go_nowhere() {
    let lab = lab(&[]);
    let script = r"
        for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
            ping = lambda: socket.socket(socket.AF_INET, kind, socket.IPPROTO_ICMP)
            refused(lambda: ping().sendto(b'\x08\0\xf7\xff\0\0\0\0', (OTHER, 0)))
        refused(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW))";
    lab.python(script).ok();
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn fast_open_and_mptcp_get_the_same_decision_as_connect() {
    let lab = lab(&["good.example.com:7"]);
    let script = r"
        def fast_open(host):
            stream = socket.socket()
            stream.settimeout(None)
            stream.sendto(b'ping\n', socket.MSG_FASTOPEN, (host, 7))
            return read_until(stream, b'\n').decode().strip()
        has_mptcp = attempt(lambda: open('/proc/sys/net/mptcp/enabled').read()) == '1\n'
        def multipath(host):
            stream = socket.socket(proto=socket.IPPROTO_MPTCP if has_mptcp else 0)
            stream.connect((host, 7))
            return echo(stream)
        for way in fast_open, multipath:
            print(way('good.example.com'))
            refused(lambda: way(OTHER))";
    assert_eq!(lab.python(script).ok(), "ping\nping");
    assert_eq!(crate::total(&lab.decisions("deny")), 2);
    lab.internet.assert_never_saw(OTHER);
}

/// What a ring does is hidden from seccomp, so a run has none, and programs fall back to plain calls.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn io_uring_is_absent() {
    let lab = lab(&[]);
    let script = format!(
        "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\n\
         print(libc.syscall({}, 4, ctypes.create_string_buffer(120)), errno.errorcode.get(ctypes.get_errno()))",
        libc::SYS_io_uring_setup
    );
    assert_eq!(lab.python(&script).ok(), "-1 ENOSYS");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_udp_connect_that_sends_nothing_is_no_denial() {
    let lab = lab(&["good.example.com"]);
    lab.internet.dns.set("good.example.com", &[WEB, OTHER, WEB_V6]);
    let script = "
        udp().connect((OTHER, 9))
        udp(socket.AF_INET6).connect((OTHER_V6, 9))
        print(https('good.example.com'))";
    assert_eq!(lab.python(script).ok(), "200");
    assert_eq!(crate::total(&lab.decisions("deny")), 0);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn quic_fails_at_once_even_to_an_allowed_host() {
    let lab = lab(&["good.example.com"]);
    let script = "
        quic = udp()
        refused(lambda: (quic.connect(('good.example.com', 443)), quic.send(bytes(1200)), quic.recv(1)))";
    lab.python(script).ok();
    assert_eq!(lab.decisions("deny")[0]["protocol"], "udp");
    assert_eq!(lab.internet.contacts(), []);
}
