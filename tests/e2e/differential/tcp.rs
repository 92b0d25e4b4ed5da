//! Protocols that are neither TLS nor HTTP.

use std::{
    io::{Read, Write},
    net::Shutdown,
    sync::mpsc,
    time::Duration,
};

use lab::{Lab, PATIENCE};

use super::{FOR_TCP, HOST, Way, same};
use crate::lab;

/// A server that reads to the end, and reports a digest of what came and how it ended.
fn recorder(lab: &Lab, port: u16) -> mpsc::Receiver<String> {
    let (report, reports) = mpsc::channel();
    lab.internet.tcp(port, move |mut stream| {
        let mut bytes = Vec::new();
        let ending = stream.read_to_end(&mut bytes).map(drop).map_err(|error| error.kind());
        report
            .send(format!("{} bytes {:x} {ending:?}", bytes.len(), openshell::os::fingerprint(&bytes)))
            .unwrap();
        Ok(())
    });
    reports
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn syslog_gets_every_line() {
    let lab = lab(&[]);
    let received = lab.work.join("received.log");
    let config = format!(
        "module(load=\"imtcp\")\ninput(type=\"imtcp\" port=\"5514\")\n\
         template(name=\"bare\" type=\"string\" string=\"%msg%\\n\")\n\
         if $inputname == \"imtcp\" then action(type=\"omfile\" file=\"{}\" template=\"bare\")\n",
        received.display()
    );
    let config = lab.write("rsyslog.conf", config);
    let _server =
        lab.internet.machine.command(&format!("rsyslogd -n -iNONE -f {}", config.display())).spawn();
    lab.internet.machine.wait_for_port(5514);
    let lines: String = (0..3000).map(|n| format!("request {n}: GET /index.html HTTP/1.1\n")).collect();
    lab.write("lines", &lines);
    let mut rounds = 0;
    let seen = same(&lab, FOR_TCP, |way| {
        way.sh(&lab, &format!("logger --tcp --octet-count -n {HOST} -P 5514 -f lines")).ok();
        rounds += 1;
        lab::wait_for("every line is logged", || {
            std::fs::read_to_string(&received)
                .ok()?
                .get((rounds - 1) * lines.len()..rounds * lines.len())
                .map(String::from)
        })
    });
    assert_eq!(seen, lines);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn memcached_and_redis_answer_keys_that_look_like_http() {
    let lab = lab(&[]);
    let _servers = ["memcached -u nobody -l 0.0.0.0", "redis-server --protected-mode no --appendonly no"]
        .map(|line| lab.internet.machine.command(line).dir(&lab.work).spawn());
    [11211, 6379].into_iter().for_each(|port| lab.internet.machine.wait_for_port(port));
    let script = r"
        for first in b'get net/http/client\r\n', b'get / HTTP/1.1\r\n', b'get HTTP/1.1\r\n':
            cache = connect('app.example.com', 11211)
            cache.sendall(first)
            print(read_until(cache, b'END\r\n'))
            cache.sendall(b'set k 0 0 5\r\nhello\r\nget k\r\nquit\r\n')
            print(read_all(cache))
        redis = connect('app.example.com', 6379)
        redis.sendall(b'SET /index HTTP/1.1\r\nGET /index\r\nQUIT\r\n')
        print(read_all(redis))";
    assert!(same(&lab, FOR_TCP, |way| way.python(&lab, script).ok()).contains("VALUE k 0 5"));
    let cli = format!(
        "head -c 3000000 /dev/zero | redis-cli -h {HOST} -x set big && redis-cli -h {HOST} get big | cksum \
         && redis-cli -h {HOST} -r 500 ping | uniq -c"
    );
    assert!(same(&lab, FOR_TCP, |way| way.sh(&lab, &cli).ok()).ends_with("500 PONG"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_word_with_no_newline_is_not_held_back() {
    let lab = lab(&[]);
    let script = "
        stream = connect('app.example.com', 7)
        print({stream.send(b'ping') and stream.recv(4) for _ in range(500)})";
    assert_eq!(same(&lab, FOR_TCP, |way| way.python(&lab, script).ok()), "{b'ping'}");
}

/// Each piece must come back before the next is sent, so a byte that is held back stops the test.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn any_bytes_in_any_pieces_arrive_whole_and_at_once() {
    let lab = lab(&[]);
    let script = r"
        import random
        rng = random.Random(12)
        starts = [b'', b'\x16\x03\x00\x00', b'\x16\x03\x01\x02\x00\x01', b'\x15\x03', b'GET ', b'get / HTTP/1.1\r\n', b'PRI ', b'\r\n']
        alphabets = [range(256), b'\0\1\2\3\x16', b'GETHP/1. \r\n:', b'abc']
        for _ in range(400):
            data = rng.choice(starts) + bytes(rng.choices(rng.choice(alphabets), k=rng.choice([1, 20, 300, 5000])))
            if b'\r\n' in rng.choice([b'', data[:16]]) or data.startswith(b'get / '):
                data = data[:16] + data[16:].replace(b'\n', b'.')
            if rng.random() < 0.02:
                data += b'a' * 300_000
            with connect('app.example.com', 7) as stream, stream.makefile('rb') as replies:
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data:
                    size = rng.choice([1, 2, 5, 64, 2000, 50_000])
                    piece, data = data[:size], data[size:]
                    stream.sendall(piece)
                    assert replies.read(len(piece)) == piece, piece
                stream.shutdown(socket.SHUT_WR)
                assert replies.read() == b''
        print('all echoed')";
    assert_eq!(same(&lab, FOR_TCP, |way| way.python(&lab, script).ok()), "all echoed");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn protocol_tcp_turns_detection_off() {
    let lab = lab(&[]);
    let script = r"
        for data in client_hello('other.example.com'), b'GET / HTTP/1.1\r\nHost: other.example.com\r\n\r\n':
            stream = connect('app.example.com', 7)
            stream.sendall(data)
            print(stream.makefile('rb').read(len(data)) == data)";
    assert_eq!(same(&lab, &[Way::Raw], |way| way.python(&lab, script).ok()), "True\nTrue");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn another_sites_name_never_gets_out_however_it_is_paced() {
    let lab = lab(&["app.example.com:9000"]);
    let (report, reports) = mpsc::channel();
    lab.internet.tcp(9000, move |mut stream| {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).ok();
        report.send(bytes).unwrap();
        Ok(())
    });
    let script = r"
        hello = client_hello('zzz.example.com')
        records = b''.join(b'\x16\x03\x01\x00\x01' + bytes([byte]) for byte in hello[5:])
        padded = b'GET / HTTP/1.1\r\n' + b'X: y\r\n' * 30_000 + b'Host: zzz.example.com\r\n\r\n'
        for data, size in (hello, 1), (records, 7), (b'GET / HTTP/1.1\r\nhost : zzz.example.com\r\n\r\n', 1), (padded, 9000):
            stream = connect('app.example.com', 9000)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(data), size):
                attempt(lambda: stream.sendall(data[start:start + size]))
                time.sleep(0.2 if start == 3 * size else 0.001)
            attempt(lambda: read_all(stream))";
    lab.python(script).ok();
    for _ in 0..4 {
        let bytes = reports.recv_timeout(PATIENCE).unwrap();
        assert!(!bytes.is_empty() && !bytes.windows(2).any(|pair| pair == b"zz"), "{}", bytes.escape_ascii());
    }
    assert_eq!(crate::total(&lab.decisions("deny")), 4);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_connection_ends_as_it_does_outside() {
    let lab = lab(&[]);
    let reports = recorder(&lab, 9000);
    lab.internet.tcp(9001, |mut stream| {
        stream.read_exact(&mut [0])?;
        stream.write_all(b"last words")?;
        Ok(rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?)
    });
    lab.internet.tcp(9002, |mut stream| {
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_end(&mut Vec::new()).map(drop)
    });
    lab.internet.tcp(9003, |mut stream| {
        let length = stream.read_to_end(&mut Vec::new())?;
        std::thread::sleep(Duration::from_millis(2500));
        write!(stream, "got {length}")
    });
    let script = r"
        stream = connect('app.example.com', 9001)
        stream.send(b'\0')
        time.sleep(0.3)
        print(stream.recv(99), attempt(lambda: stream.recv(99)))
        stream = connect('app.example.com', 9002)
        print(stream.recv(99), stream.sendall(bytes(5_000_000)))
        stream = connect('app.example.com', 9003)
        stream.sendall(bytes(5_000_000))
        stream.shutdown(socket.SHUT_WR)
        print(read_all(stream))
        stream = connect('app.example.com', 9000)
        stream.sendall(b'\0abandoned')
        time.sleep(0.3)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))";
    let seen = same(&lab, FOR_TCP, |way| {
        format!("{}\n{}", way.python(&lab, script).ok(), reports.recv_timeout(PATIENCE).unwrap())
    });
    assert!(seen.starts_with("b'last words' ECONNRESET\nb'' None\nb'got 5000000'\n10 bytes"), "{seen}");
    assert!(seen.ends_with("Err(ConnectionReset)"), "{seen}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_slow_link_gets_all_that_an_exiting_client_wrote() {
    let lab = lab(&[]);
    let reports = recorder(&lab, 9000);
    lab.host.command("tc qdisc add dev eth0 root tbf rate 4mbit burst 16kb latency 200ms").ok();
    let script = "
        socket.setdefaulttimeout(60)
        connect('app.example.com', 9000).sendall(bytes(range(250)) * 12_000)";
    let seen = same(&lab, &[Way::Passed], |way| {
        way.python(&lab, script).ok();
        reports.recv_timeout(PATIENCE).unwrap()
    });
    assert!(seen.starts_with("3000000 bytes") && seen.ends_with("Ok(())"), "{seen}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_old_tls_hello_reaches_its_server() {
    let lab = lab(&[]);
    let pem = lab.write("server.pem", lab.internet.authority.server_pem(HOST));
    let old = "-tls1 -cipher DEFAULT@SECLEVEL=0";
    let _server = lab
        .internet
        .machine
        .command(&format!("openssl s_server -www -accept 8443 -cert {} {old}", pem.display()))
        .spawn();
    lab.internet.machine.wait_for_port(8443);
    let client = format!(
        "printf 'GET / HTTP/1.0\\r\\n\\r\\n' | openssl s_client -quiet {old} -connect {HOST}:8443 2>/dev/null | grep Protocol"
    );
    assert!(same(&lab, FOR_TCP, |way| way.sh(&lab, &client).ok()).ends_with("TLSv1"));
    assert!(lab.decisions("allow").iter().any(|event| event["protocol"] == "tls"));
}

/// As FTP's ABOR and telnet's interrupt send.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_urgent_byte_holds_up_nothing() {
    let lab = lab(&[]);
    lab.internet.tcp(2121, |mut stream| {
        rustix::net::sockopt::set_socket_oobinline(&stream, true)?;
        stream.write_all(b"220\n")?;
        let mut command = [0; 9];
        stream.read_exact(&mut command)?;
        stream.write_all(&command)
    });
    let script = "
        stream = connect('app.example.com', 2121)
        stream.recv(4)
        stream.send(b'abc!', socket.MSG_OOB)
        stream.send(b'ABOR.')
        print(read_all(stream).decode())";
    assert_eq!(same(&lab, FOR_TCP, |way| way.python(&lab, script).ok()), "abc!ABOR.");
}
