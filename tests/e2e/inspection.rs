//! Real clients and each kind of stream, through TLS that the gateway ends.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Mutex, mpsc};

use lab::internet::Response;
use lab::{Lab, PATIENCE};

use crate::{lab, user_lab};

const RULES: &str =
    "allow:\n- {host: seen.example.com, ports: [443, 8443], inspect: true}\n- unseen.example.com";
const URLS: &str = "https://seen.example.com/ https://unseen.example.com/";
const HELLOS: &str = "hello from seen.example.com\nhello from unseen.example.com";

fn inspecting() -> Lab {
    let lab = lab(&[]);
    lab.network(RULES);
    lab
}

#[track_caller]
fn assert_fetches(lab: &Lab, client: &str) {
    assert_eq!(lab.run(&format!("{client} {URLS}")).timeout(PATIENCE * 3).ok(), HELLOS);
    assert_eq!(lab.allowed("seen.example.com", 443)["protocol"], "https");
    assert_eq!(lab.allowed("unseen.example.com", 443)["protocol"], "tls");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn only_the_inspected_host_gets_our_certificate_and_the_hosts_store_is_unchanged() {
    let lab = user_lab(&[]);
    lab.network(RULES);
    assert_fetches(&lab, "curl -fsS");
    assert_fetches(&lab, "env -i curl -fsS");
    lab.run("curl -fsS --cacert ca.pem https://unseen.example.com/").ok();
    lab.run("curl -fsS --cacert ca.pem https://seen.example.com/").exits(60);
    assert_eq!(lab.denied("seen.example.com", 443)["rule"], "guard.untrusted");
    assert_eq!(lab.command("cat /etc/ssl/certs/ca-certificates.crt").ok(), lab.internet.ca_pem().trim_end());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn python_trusts_it_under_strict_checks() {
    let lab = inspecting();
    let script = "
import httpx, requests, ssl, sys
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
class Strict(requests.adapters.HTTPAdapter):
    def init_poolmanager(self, *args, **options):
        super().init_poolmanager(*args, ssl_context=strict, **options)
session = requests.Session()
session.mount('https://', Strict())
for url in sys.argv[1:]:
    clients = [requests, session, httpx, httpx.Client(verify=strict), httpx.Client(http2=True)]
    (text,) = {client.get(url).text for client in clients}
    print(text, end='')";
    lab.write("client.py", script);
    assert_fetches(&lab, "/usr/bin/python3 client.py");
    assert_eq!(lab.internet.requests().iter().filter(|request| request.http2).count(), 2);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_address_is_inspected_too() {
    let lab = lab(&[]);
    let (v4, v6) = (lab::address::WEB, lab::address::WEB_V6);
    lab.network(&format!("allow: [{{host: {v4}, methods: [GET]}}, {{host: \"{v6}\", methods: [GET]}}]"));
    for host in [v4.to_owned(), format!("[{v6}]")] {
        assert_eq!(lab.run(&format!("curl -gfsS https://{host}/")).ok(), format!("hello from {host}"));
        lab.run(&format!("curl -gfsS -X PUT https://{host}/")).fails().says("403");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn node_trusts_it_and_opens_a_websocket() {
    let lab = inspecting();
    let script = r#"
        const socket = new WebSocket("wss://seen.example.com/");
        const message = "x".repeat(200000);
        socket.onopen = () => socket.send(message);
        const echo = await new Promise((resolve) => (socket.onmessage = resolve));
        if (echo.data !== message) throw new Error("no echo");
        socket.close();
        for (const url of process.argv.slice(2)) process.stdout.write(await (await fetch(url)).text());"#;
    lab.write("client.mjs", script);
    // The owner's own additions, such as a company's authority, still count.
    let node = lab.run(&format!("node --experimental-websocket client.mjs {URLS}"));
    assert_eq!(node.env("NODE_EXTRA_CA_CERTS", lab.work.join("ca.pem")).ok(), HELLOS);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_a_client_sent_on_a_websocket_arrives_after_it_has_left() {
    let lab = inspecting();
    let (tell, told) = mpsc::channel();
    lab.internet.tls(8443, move |mut stream| {
        let _head = stream.read(&mut [0; 4096])?;
        stream.write_all(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")?;
        let mut taken = 0;
        while let Ok(length @ 1..) = stream.read(&mut [0; 16384]) {
            taken += length;
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        tell.send(taken).map_err(io::Error::other)
    });
    let script = r"
        import ssl
        s = ssl.create_default_context().wrap_socket(connect(h := 'seen.example.com', 8443), server_hostname=h)
        s.sendall(f'GET / HTTP/1.1\r\nHost: {h}\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n'.encode())
        assert read_head(s)[0] == 101
        s.sendall(bytes(8 << 20))";
    lab.python(script).ok();
    assert_eq!(told.recv_timeout(PATIENCE).unwrap(), 8 << 20);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn go_trusts_it() {
    let lab = inspecting();
    lab.write("fetch.go", include_str!("fixtures/fetch.go"));
    let cache = format!("{}/go-cache", env!("CARGO_TARGET_TMPDIR"));
    let build = lab.command("go build -o fetch fetch.go").env("GOCACHE", cache).env("CGO_ENABLED", "0");
    build.timeout(PATIENCE * 10).ok();
    assert_fetches(&lab, "./fetch");
    assert!(lab.internet.requests().iter().all(|request| request.http2));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn java_trusts_it() {
    let lab = inspecting();
    lab.write("Plain.java", include_str!("fixtures/Plain.java"));
    assert_fetches(&lab, "java Plain.java");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_event_is_passed_on_before_the_next_is_written() {
    for version in ["--http1.1", "--http2"] {
        let lab = inspecting();
        let (go_on, wait) = mpsc::channel();
        let wait = Mutex::new(Some(wait));
        lab.internet.route("/events", move |_| {
            let wait = wait.lock().unwrap().take().unwrap();
            Response::stream(move |body| {
                body.send("data: one\n\n")?;
                wait.recv_timeout(PATIENCE).map_err(io::Error::other)?;
                body.send("data: two\n\n")
            })
        });
        let mut curl = lab.run(&format!("curl -fsSN {version} https://seen.example.com/events")).spawn();
        curl.expect("data: one");
        go_on.send(()).unwrap();
        assert!(curl.wait().ok().ends_with("data: two"));
    }
}

/// The server's certificate is trusted through the gateway's `SSL_CERT_FILE` alone.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn calls_stream_both_ways_with_trailers_and_outlive_a_goaway() {
    let lab = inspecting();
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out own.pem \
        -subj /CN=seen -addext subjectAltName=DNS:seen.example.com -addext basicConstraints=CA:false";
    lab.command(certify).ok();
    lab.write("calls.mjs", include_str!("fixtures/calls.mjs"));
    let _server = lab.internet.machine.command("node calls.mjs serve").dir(&lab.work).spawn();
    lab.internet.machine.wait_for_port(8443);
    let client = lab.run("node calls.mjs").env("SSL_CERT_FILE", lab.work.join("own.pem"));
    assert_eq!(client.ok(), "one\nbeside\n0\nafter\n0\ntwo\n0");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn large_bodies_stream_in_constant_memory() {
    const SIZE: u64 = 200 << 20;
    let lab = inspecting();
    lab.internet.route("/large", |_| {
        let chunk = bytes::Bytes::from(vec![0; 1 << 20]);
        Response::stream(move |body| (0..SIZE >> 20).try_for_each(|_| body.send(chunk.clone())))
    });
    lab.internet.tls(8443, |stream| {
        let mut stream = BufReader::new(stream);
        (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        let taken = io::copy(&mut (&mut stream).take(SIZE), &mut io::sink())?;
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{taken:9}")?;
        stream.get_mut().flush()
    });
    lab.run("curl -fsS https://seen.example.com/").ok();
    let peak = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", lab.gateway_pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let before = peak();
    std::fs::File::create(lab.work.join("large")).unwrap().set_len(SIZE).unwrap();
    for version in ["--http1.1", "--http2"] {
        // The reader stalls at first, so the gateway must hold the server back.
        let down = format!("curl -fsS {version} https://seen.example.com/large | (sleep 1; wc -c)");
        let up = format!("curl -fsS {version} -H Expect: -T large https://seen.example.com:8443/");
        for script in [down, up] {
            assert_eq!(lab.sh(&script).timeout(PATIENCE * 6).ok(), SIZE.to_string());
        }
    }
    assert!(peak() - before < 32 << 10, "it grew from {before} to {} kB", peak());
}
