//! HTTP/1 with servers that answer in unusual ways.

use std::{
    io::{self, Read, Write},
    sync::mpsc,
    time::Duration,
};

use lab::{Lab, PATIENCE};

use super::{FOR_HTTP, Way, same};
use crate::lab;

/// Python's `open_both()`: a connection to each of the ports that `serve_both` serves.
const OPEN_BOTH: &str = "
        def open_both():
            yield connect('app.example.com', 8080)
            yield tls(connect('app.example.com', 8443), 'app.example.com')";

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

fn serve_both(
    lab: &Lab,
    handler: impl Fn(&mut dyn Duplex) -> io::Result<()> + Clone + Send + Sync + 'static,
) {
    let plain = handler.clone();
    lab.internet.tcp(8080, move |mut stream| plain(&mut stream));
    lab.internet.tls(8443, move |mut stream| {
        handler(&mut stream)?;
        stream.conn.send_close_notify();
        stream.flush()
    });
}

fn read_head(stream: &mut dyn Duplex) -> io::Result<String> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.push(byte[0]);
    }
    Ok(String::from_utf8_lossy(&head).into())
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn heads_interim_responses_and_trailers_pass_byte_for_byte() {
    let lab = lab(&[]);
    serve_both(&lab, |stream| {
        let head = read_head(stream)?;
        write!(
            stream,
            "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 299 Fine, thanks\r\nx-ODD: 1\r\nB: 2\r\nX-odd: 3\r\n"
        )?;
        write!(stream, "Transfer-Encoding: chunked\r\n\r\n0\r\nSum: 7\r\n\r\n")?;
        let second = read_head(stream)?;
        write!(stream, "HTTP/1.0 200 OK\r\n\r\n{head}{second}")
    });
    let script = r#"
        for stream in open_both():
            for byte in b'PROPFIND /a?q={"a":1} HTTP/1.1\r\nzZ: 1\r\nhoSt: app.example.com\r\nZz: 2\r\n\r\n':
                stream.sendall(bytes([byte]))
                time.sleep(0.001)
            stream.sendall(b'OPTIONS * HTTP/1.1\r\nHost: app.example.com\r\n\r\n')
            print(read_all(stream))"#;
    let seen = same(&lab, FOR_HTTP, |way| way.python(&lab, &format!("{OPEN_BOTH}{script}")).ok());
    assert_eq!(seen.matches("103 Early Hints").count(), 2);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_server_that_closes_is_seen_to_close() {
    let lab = lab(&[]);
    serve_both(&lab, |stream| match read_head(stream)?.split(' ').nth(1) {
        Some("/idle") => write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"),
        Some("/short") => write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"),
        _ => Ok(()),
    });
    let script = r"
        for path in 'idle', 'short', 'silent':
            for stream in open_both():
                stream.sendall(f'GET /{path} HTTP/1.1\r\nHost: app.example.com\r\n\r\n'.encode())
                print(attempt(lambda: read_all(stream)[-4:]))";
    let seen = same(&lab, FOR_HTTP, |way| way.python(&lab, &format!("{OPEN_BOTH}{script}")).ok());
    assert_eq!(seen.lines().step_by(2).collect::<Vec<_>>(), [r"b'\r\nok'", "b'half'", "b''"]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_client_that_hangs_up_is_gone_for_the_server() {
    let lab = lab(&[]);
    let (report, reports) = mpsc::channel();
    serve_both(&lab, move |stream| {
        read_head(stream)?;
        let ended = stream
            .read(&mut [0])
            .map_or_else(|error| error.kind() != io::ErrorKind::WouldBlock, |length| length == 0);
        report.send(ended).map_err(io::Error::other)
    });
    let script = r"
        for stream in open_both():
            stream.sendall(b'GET /think HTTP/1.1\r\nHost: app.example.com\r\n\r\n')
            time.sleep(0.3)
            stream.close()
        input()";
    let seen = same(&lab, FOR_HTTP, |way| {
        let mut client = way.python(&lab, &format!("{OPEN_BOTH}{script}")).spawn();
        let ended = [(); 2].map(|()| reports.recv_timeout(PATIENCE / 2).unwrap());
        client.send("");
        format!("{ended:?}{}", client.wait().ok())
    });
    assert_eq!(seen, "[true, true]");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_client_that_half_closes_still_gets_its_response() {
    let lab = lab(&[]);
    serve_both(&lab, |stream| {
        read_head(stream)?;
        std::thread::sleep(Duration::from_millis(1500));
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate")
    });
    let script = r"
        stream = connect('app.example.com', 8080)
        stream.sendall(b'GET / HTTP/1.1\r\nHost: app.example.com\r\n\r\n')
        stream.shutdown(socket.SHUT_WR)
        print(read_all(stream)[-4:])";
    assert_eq!(same(&lab, FOR_HTTP, |way| way.python(&lab, script).ok()), "b'late'");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_early_refusal_reaches_the_uploader_though_the_server_then_resets() {
    let lab = lab(&[]);
    serve_both(&lab, |stream| {
        let body = if read_head(stream)?.contains("/empty") { "" } else { "too large" };
        write!(stream, "HTTP/1.1 413 No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });
    lab.write("body", vec![0; 30 << 20]);
    let urls = [
        "http://app.example.com:8080",
        "--http1.1 https://app.example.com:8443",
        "https://app.example.com:8443",
    ];
    for url in urls.iter().flat_map(|url| ["/text", "/empty"].map(|path| format!("{url}{path}"))) {
        let script = format!(
            "for n in 1 2 3 4 5; do curl -sS -m 2 -o /dev/null -H Expect: -T body -w '%{{http_code}} ' {url}; done"
        );
        assert_eq!(Way::Inspected.sh(&lab, &script).ok(), "413 413 413 413 413", "{url}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_response_that_we_cannot_relay_leaves_an_error_in_the_log() {
    let lab = lab(&[]);
    serve_both(&lab, |stream| match read_head(stream)?.split(' ').nth(1) {
        Some("/head") => write!(stream, "HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(200_000)),
        _ => write!(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nnonsense\r\n"),
    });
    let said = Way::Passed
        .sh(&lab, "curl -s http://app.example.com:8080/head http://app.example.com:8080/body")
        .fails();
    said.says("could not reach it: the response is not valid HTTP");
    let errors: Vec<_> =
        lab.events("error").iter().map(|event| crate::text(event, "error").to_owned()).collect();
    assert!(errors.len() == 2 && errors[0].contains("128 KB") && errors[1].contains("chunked"), "{errors:?}");
    assert!(
        lab.openshell("logs policy").ok().contains("[ERROR] the connection to app.example.com:8080 failed")
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_that_changes_something_is_never_sent_twice() {
    let lab = lab(&[]);
    let (report, seen) = mpsc::channel();
    // It answers a connection's first request, and hangs up on the second.
    serve_both(&lab, move |stream| {
        report.send(read_head(stream)?).unwrap();
        write!(stream, "HTTP/1.1 204 No Content\r\n\r\n")?;
        stream.flush()?;
        report.send(read_head(stream)?).unwrap();
        Ok(())
    });
    let script = "
        client = Http2('app.example.com', 8443)
        for method in ['GET', 'DELETE']:
            number = client.start('/item', method)
            while number not in client.ended:
                client.step()";
    Way::Inspected.python(&lab, script).ok();
    let methods: Vec<_> = seen.try_iter().map(|head| head.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(methods, ["GET", "DELETE"]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn endless_interim_responses_wait_for_a_client_that_does_not_read() {
    let lab = lab(&[]);
    let (report, sent) = mpsc::channel();
    lab.internet.tls(8443, move |mut stream| {
        read_head(&mut stream)?;
        stream.sock.set_write_timeout(Some(Duration::from_secs(1)))?;
        stream.sock.set_read_timeout(Some(Duration::from_secs(1)))?;
        let is_taken = |n: &usize| {
            // Each differs, or HPACK would shrink it to a byte.
            let hint = format!("HTTP/1.1 103 Early Hints\r\nLink: <{n:~>4000}>\r\n\r\n");
            stream.write_all(hint.as_bytes()).and_then(|()| stream.flush()).is_ok()
        };
        report.send((0..20_000).take_while(is_taken).count()).unwrap();
        Ok(())
    });
    let script = "
        client = Http2('app.example.com', 8443)
        client.start('/')
        input()";
    let _client = Way::Inspected.python(&lab, script).spawn();
    let count = sent.recv_timeout(PATIENCE).unwrap();
    assert!((1..10_000).contains(&count), "{count} were taken");
}
