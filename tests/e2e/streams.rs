//! What passes through is unchanged: its bytes, its timing and the way that it ends.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use lab::PATIENCE;
use lab::internet::Response;
use nix::sys::socket::{setsockopt, sockopt::Linger};

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_client_that_shuts_its_sending_side_gets_the_whole_reply() {
    let lab = lab(&["good.example.com:80, 9000"]);
    lab.internet.route("/big", |_| Response::new(vec![b'x'; 3_000_000]));
    lab.internet.tcp(9000, |mut stream| {
        let mut all = Vec::new();
        stream.read_to_end(&mut all)?;
        stream.write_all(&all)
    });
    let script = r"
        def exchange(port, data):
            stream = connect('good.example.com', port)
            stream.sendall(data)
            stream.shutdown(socket.SHUT_WR)
            return read_all(stream)
        data = b'\0' + os.urandom(5_000_000)
        assert exchange(9000, data) == data
        reply = exchange(80, b'GET /big HTTP/1.1\r\nHost: good.example.com\r\n\r\n')
        print(len(reply.partition(b'\r\n\r\n')[2]))";
    assert_eq!(lab.python(script).ok(), "3000000");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn bulk_streams_side_by_side_keep_their_own_bytes_in_both_families() {
    let lab = lab(&["good.example.com:9000"]);
    lab.internet.dns.set("good.example.com", &[lab::address::WEB, lab::address::WEB_V6]);
    lab.internet.tcp(9000, |mut stream| {
        let mut all = Vec::new();
        stream.read_to_end(&mut all)?;
        stream.write_all(&all)
    });
    let script = r"
        from concurrent.futures import ThreadPoolExecutor
        def comes_back(family):
            stream = connect(socket.getaddrinfo('good.example.com', 9000, family)[0][4][0], 9000)
            data = b'\0' + os.urandom(10_007) * 300
            stream.sendall(data)
            stream.shutdown(socket.SHUT_WR)
            return read_all(stream) == data
        print(sum(ThreadPoolExecutor(8).map(comes_back, [socket.AF_INET, socket.AF_INET6] * 4)))";
    assert_eq!(lab.python(script).ok(), "8");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_reset_upstream_reaches_the_client_as_a_reset() {
    let lab = lab(&["good.example.com:9000"]);
    lab.internet.tcp(9000, |mut stream| {
        let mut size = [0; 4];
        stream.read_exact(&mut size)?;
        stream.write_all(&vec![0; u32::from_be_bytes(size) as usize])?;
        Ok(setsockopt(&stream, Linger, &libc::linger { l_onoff: 1, l_linger: 0 })?)
    });
    let script = "
        for size in [0, 10, 4_000_000]:
            stream = connect('good.example.com', 9000)
            stream.sendall(struct.pack('!I', size))
            print(attempt(lambda: len(read_all(stream))))";
    assert_eq!(lab.python(script).ok(), ["ECONNRESET"; 3].join("\n"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_closed_port_upstream_is_an_error_and_not_an_empty_reply() {
    let lab = lab(&["good.example.com:9000"]);
    lab.python("refused(lambda: read_all(connect('good.example.com', 9000)))").ok();
    assert_eq!(lab.internet.contacts()[0].port, 9000);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_chunk_of_an_event_stream_is_passed_on_at_once() {
    let lab = lab(&["good.example.com:80, 443"]);
    let (release, released) = mpsc::channel::<String>();
    let released = Arc::new(Mutex::new(released));
    lab.internet.route("/events", move |_| {
        let released = released.clone();
        let events = Response::stream(move |body| {
            for _ in 0..3 {
                body.send(released.lock().unwrap().recv_timeout(PATIENCE).map_err(io::Error::other)?)?;
            }
            Ok(())
        });
        events.header("content-type", "text/event-stream")
    });
    for scheme in ["https", "http"] {
        let mut curl = lab.run(&format!("curl -sSN {scheme}://good.example.com/events")).spawn();
        // The server has no next event until the client has shown this one.
        for number in 0..3 {
            release.send(format!("data: {number}\n\n")).unwrap();
            curl.expect(&format!("data: {number}\n\n"));
        }
        curl.wait().ok();
    }
}

/// An hour is too long for a test. This outlasts the time that a client gets for its first bytes.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_silent_websocket_stays_open() {
    let lab = lab(&["good.example.com:7, 80, 443"]);
    let script = r"
        name = 'good.example.com'
        sockets = [connect(name, 80), tls(connect(name, 443), name)]
        for stream in sockets:
            stream.sendall(b'GET / HTTP/1.1\r\nHost: good.example.com\r\nConnection: Upgrade\r\n'
                           b'Upgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n')
            assert read_head(stream)[0] == 101
        unused = connect(name, 7)
        input('open\n')
        for stream in sockets:
            stream.sendall(b'\x81\x82\0\0\0\0hi')
            assert read_until(stream, b'hi') == b'\x81\x02hi'
        print(echo(unused))";
    let mut client = lab.python(script).spawn();
    client.expect("open\n");
    std::thread::sleep(Duration::from_secs(16));
    assert_eq!(client.ask(""), "ping");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn grpc_keeps_http2_and_its_trailers() {
    let lab = lab(&["good.example.com"]);
    lab.internet.route("/lab.Echo/Say", |request| {
        let message = request.body.clone();
        let reply =
            Response::stream(|body| body.send(message).and_then(|()| body.trailer("grpc-status", "0")));
        reply.header("content-type", "application/grpc")
    });
    let call = "curl -sS -D - -H te:trailers -d message https://good.example.com/lab.Echo/Say";
    lab.run(call).exits(0).says("HTTP/2 200").says("message").says("grpc-status: 0");
    assert!(lab.internet.requests()[0].http2);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_16_kib_client_hello_is_read_however_it_is_split() {
    let lab = lab(&["good.example.com"]);
    lab.write("big_hello.py", include_str!("fixtures/big_hello.py"));
    let script = "
        from big_hello import fetch
        splits = [(16384, []), (16384, range(1, 12)), (16384, range(150, 16000, 1400)), (100, [3, 107, 9000])]
        for record_size, cuts in splits:
            print(fetch('good.example.com', record_size, cuts))
            refused(lambda: fetch('bad.example.com', record_size, cuts))";
    assert_eq!(lab.python(script).ok(), ["200"; 4].join("\n"));
    assert_eq!(lab.denied("bad.example.com", 443)["protocol"], "tls");
    lab.internet.assert_never_saw("bad.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn paths_reach_the_server_byte_for_byte() {
    let lab = lab(&["good.example.com:80, 443"]);
    let targets = ["/@scope%2fname", "/a/../b//c/%2e%2E/", "/%7Euser;v=1?q=a+b%20c&&x=%2F", "/?"];
    for scheme in ["http", "https"] {
        let urls = targets.map(|target| format!("{scheme}://good.example.com{target}"));
        lab.run(&format!("curl -fsS --path-as-is {}", urls.join(" "))).ok();
    }
    let seen: Vec<_> = lab.internet.requests().into_iter().map(|request| request.target).collect();
    assert_eq!(seen, [targets, targets].concat());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_plain_http_upload_arrives_whole_with_its_headers() {
    let lab = lab(&["good.example.com:80"]);
    let upload: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(2_000_000).collect();
    lab.write("upload", &upload);
    for framing in ["", "-H Transfer-Encoding:chunked"] {
        lab.run(&format!(
            "curl -fsS {framing} -H X-Note:kept --data-binary @upload http://good.example.com/"
        ))
        .ok();
        let request = lab.internet.requests().pop().unwrap();
        assert!(request.body == upload, "{} bytes arrived", request.body.len());
        assert_eq!(request.header("x-note"), Some("kept"));
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_a_command_sent_just_before_it_exited_still_arrives() {
    let lab = lab(&["good.example.com:9000"]);
    let (report, received) = mpsc::channel();
    lab.internet.tcp(9000, move |mut stream| {
        std::thread::sleep(Duration::from_millis(400));
        report.send(io::copy(&mut stream, &mut io::sink())?).map_err(io::Error::other)
    });
    for size in [5, 2_000_000, 6_000_000] {
        lab.python(&format!("connect('good.example.com', 9000).sendall(bytes({size})); os._exit(0)")).ok();
        assert_eq!(received.recv_timeout(PATIENCE), Ok(size));
    }
    assert_eq!(crate::total(&lab.decisions("allow")), 3);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_last_request_arrives_though_its_connection_has_had_an_answer() {
    fn slow_server(mut stream: impl Read + Write, report: &mpsc::Sender<usize>) -> io::Result<()> {
        let _head = stream.read(&mut [0; 1000])?;
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
        std::thread::sleep(Duration::from_millis(600));
        let bytes = io::BufReader::new(stream).bytes().map_while(Result::ok);
        report.send(bytes.filter(|byte| *byte == 0).take(6_000_000).count()).map_err(io::Error::other)
    }
    let lab = lab(&[]);
    lab.network("allow: [\"good.example.com:9000\", {host: good.example.com, ports: [9001], inspect: true}]");
    let (report, received) = mpsc::channel();
    let also = report.clone();
    lab.internet.tcp(9000, move |stream| slow_server(stream, &report));
    lab.internet.tls(9001, move |stream| slow_server(stream, &also));
    for port in [9000, 9001] {
        let script = format!(
            r"
            import ssl
            stream, host = connect('good.example.com', {port}), 'good.example.com:{port}'
            if {port} == 9001:
                stream = ssl.create_default_context().wrap_socket(stream, server_hostname='good.example.com')
            assert request(stream, host) == 204
            head = f'POST / HTTP/1.1\r\nHost: {{host}}\r\nContent-Length: 6000000\r\n\r\n'
            stream.sendall(head.encode() + bytes(6_000_000))
            os._exit(0)"
        );
        lab.python(&script).ok();
        assert_eq!(received.recv_timeout(PATIENCE), Ok(6_000_000), "{port}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_last_upload_arrives_though_its_answer_began_first() {
    let lab = lab(&["good.example.com:9000"]);
    let (report, received) = mpsc::channel();
    lab.internet.tcp(9000, move |mut stream| {
        let _head = stream.read(&mut [0; 1000])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        std::thread::sleep(Duration::from_millis(600));
        let bytes = io::BufReader::new(stream).bytes().map_while(Result::ok);
        report.send(bytes.take(6_000_000).count()).map_err(io::Error::other)
    });
    let script = r"
        stream = connect('good.example.com', 9000)
        stream.sendall(b'POST / HTTP/1.1\r\nHost: good.example.com\r\nContent-Length: 6000000\r\n\r\n')
        assert read_head(stream)[0] == 200
        stream.sendall(bytes(6_000_000))
        os._exit(0)";
    lab.python(script).ok();
    assert_eq!(received.recv_timeout(PATIENCE), Ok(6_000_000));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_reload_still_stops_an_upload_whose_command_has_exited() {
    let lab = lab(&["good.example.com:9000"]);
    let (report, accepted) = mpsc::channel();
    lab.internet.tcp(9000, move |stream| report.send(stream).map_err(io::Error::other));
    let script = "
        stream = connect('good.example.com', 9000)
        stream.settimeout(0.2)
        print(attempt(lambda: stream.sendall(bytes(100_000_000))), flush=True)
        os._exit(0)";
    let mut run = lab.python(script).spawn();
    run.expect("TIMEOUT");
    std::thread::sleep(Duration::from_millis(200));
    lab.allow(&[]);
    lab.reload();
    let end = io::copy(&mut accepted.recv_timeout(PATIENCE).unwrap(), &mut io::sink());
    assert_eq!(end.map_err(|error| error.kind()), Err(io::ErrorKind::ConnectionReset));
    run.wait().ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_upload_that_a_reload_cuts_short_reaches_the_server_as_a_reset() {
    let lab = lab(&["good.example.com:9000"]);
    let (report, ended) = mpsc::channel();
    lab.internet.tcp(9000, move |stream| {
        let end = io::copy(&mut &stream, &mut &stream).map_err(|error| error.kind());
        report.send(end).map_err(io::Error::other)
    });
    let mut agent = lab.agent();
    assert_eq!(agent.ask("echo(stream := connect('good.example.com', 9000))"), "ping");
    lab.allow(&[]);
    lab.reload();
    assert_eq!(ended.recv_timeout(PATIENCE), Ok(Err(io::ErrorKind::ConnectionReset)));
}
