//! HTTP/2, stream by stream, against Node's server.

use lab::{Lab, Process};

use super::{FOR_HTTP, HOST, Way, same};
use crate::lab;

/// It prints what it sees of the streams that do not end in the usual way. Port 8082 has no TLS.
const SERVER: &str = "
const http2 = require('http2'), pem = require('fs').readFileSync('server.pem');
function serve(stream, headers) {
  const path = headers[':path'];
  stream.on('error', () => {});
  if (path == '/wait') return stream.on('close', () => console.log('closed with', stream.rstCode));
  if (path == '/stall') return stream.pause();
  if (path == '/calm') return stream.close(http2.constants.NGHTTP2_ENHANCE_YOUR_CALM);
  if (path == '/count') {
    let length = 0;
    return stream.on('data', (data) => (length += data.length)).on('end', () => console.log('got', length));
  }
  stream.additionalHeaders({ ':status': 103 });
  stream.respond({ ':status': 200 }, { waitForTrailers: true });
  stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': '0' }));
  stream.pipe(stream);
}
const options = { key: pem, cert: pem, paddingStrategy: http2.constants.PADDING_STRATEGY_MAX, maxSessionMemory: 200 };
http2.createServer(options).on('stream', serve).listen(8082);
http2.createSecureServer(options).on('stream', serve).listen(8443, () => console.log('listening'));";

fn start(lab: &Lab) -> Process {
    lab.write("server.pem", lab.internet.authority.server_pem(HOST));
    let mut server = lab.internet.machine.command("node -e").arg(SERVER).dir(&lab.work).spawn();
    server.expect("listening\n");
    server
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_reset_ends_one_stream_and_keeps_its_reason() {
    let lab = lab(&[]);
    let mut server = start(&lab);
    let script = "
        client = Http2('app.example.com', 8443)
        waiting = client.start('/wait')
        print(client.finish(client.start('/calm')))
        client.state.reset_stream(waiting, 8)
        print(client.finish(client.start('/')))";
    let seen = same(&lab, FOR_HTTP, |way| format!("{}\n{}", way.python(&lab, script).ok(), server.line()));
    assert_eq!(seen, "(None, 'ENHANCE_YOUR_CALM')\n(200, 'END')\nclosed with 8");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_small_request_is_answered_beside_stalled_uploads() {
    let lab = lab(&[]);
    let _server = start(&lab);
    let script = "
        client = Http2('app.example.com', 8443)
        client.stream.settimeout(0.5)
        uploads, sent = [client.start('/stall', 'POST', end=False) for _ in range(2)], 0
        while attempt(client.step) != 'TIMEOUT' or any(map(client.state.local_flow_control_window, uploads)):
            for number in uploads:
                while size := min(client.state.local_flow_control_window(number), 16384):
                    client.state.send_data(number, bytes(size))
                    sent += size
            client.flush()
        client.stream.settimeout(10)
        print(client.finish(client.start('/')), sent < 10_000_000)";
    assert_eq!(same(&lab, FOR_HTTP, |way| way.python(&lab, script).ok()), "(200, 'END') True");
}

/// The server sends its SETTINGS at once, pads its frames, and echoes while the upload goes on.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_two_way_stream_carries_interim_responses_padding_and_trailers() {
    let lab = lab(&[]);
    let _server = start(&lab);
    for url in ["http://app.example.com:8082", "https://app.example.com:8443"] {
        let client = format!(
            "const session = require('http2').connect('{url}', {{ paddingStrategy: 2 }});
            const stream = session.request({{ ':method': 'POST', ':path': '/' }});
            let rounds = 0, length = 0;
            stream.on('headers', (head) => console.log(head[':status'])).on('trailers', (end) => console.log(end['grpc-status']));
            stream.on('data', (data) => (length += data.length) == (rounds + 1) * 1000 && (++rounds < 500 ? stream.write(Buffer.alloc(1000)) : stream.end()));
            stream.on('close', () => session.close(() => console.log(length)));
            stream.write(Buffer.alloc(1000));"
        );
        lab.write("client.js", client);
        let script = "NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-ca.pem} node --use-openssl-ca client.js";
        assert_eq!(same(&lab, FOR_HTTP, |way| way.sh(&lab, script).ok()), "103\n0\n500000");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_request_is_delivered_though_its_client_exits_at_once() {
    let lab = lab(&[]);
    let mut server = start(&lab);
    let script = "
        client = Http2('app.example.com', 8443)
        client.stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or the exit discards the body.
        client.state.send_data(client.start('/count', 'POST', end=False), b'telemetry', end_stream=True)
        client.flush()
        os._exit(0)";
    for _ in 0..5 {
        Way::Inspected.python(&lab, script).ok();
        assert_eq!(server.line(), "got 9");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_reload_ends_only_the_stream_that_it_denies_and_logs_it_once() {
    let lab = lab(&[]);
    let mut server = start(&lab);
    let mut client = Way::Inspected.python(&lab, "obey()").spawn();
    client.expect("ready\n");
    client.ask("(client := Http2('app.example.com', 8443), waiting := client.start('/wait'), kept := client.start('/', 'POST', end=False))");
    assert_eq!(client.ask("client.finish(client.start('/'))"), "(200, 'END')");
    lab.network(&format!("allow: [\"{HOST}:8443\"]\ndeny: [{{host: {HOST}, paths: /wait}}]"));
    lab.reload();
    lab.reload();
    assert_eq!(client.ask("client.finish(waiting)"), "(None, 'CANCEL')");
    assert_eq!(server.line(), "closed with 8");
    assert_eq!(
        client.ask("(client.state.end_stream(kept), client.flush(), client.finish(kept))[2]"),
        "(200, 'END')"
    );
    assert_eq!(crate::total(&lab.decisions("deny")), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_body_that_is_longer_than_declared_smuggles_no_request() {
    let lab = lab(&[]);
    let (report, reports) = std::sync::mpsc::channel();
    lab.internet.tls(8443, move |mut stream| {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut stream, &mut bytes).ok();
        report.send(bytes).map_err(std::io::Error::other)
    });
    let script = r"
        client = Http2('app.example.com', 8443)
        number = client.start('/', 'POST', [('content-length', '1')], end=False)
        time.sleep(0.3)
        client.state.send_data(number, b'xDELETE /all HTTP/1.1\r\n\r\n', end_stream=True)
        client.flush()
        print(client.finish(number))";
    assert_eq!(Way::Inspected.python(&lab, script).ok(), "(None, 'PROTOCOL_ERROR')");
    let seen = String::from_utf8(reports.recv_timeout(lab::PATIENCE).unwrap()).unwrap();
    assert!(seen.starts_with("POST / HTTP/1.1") && !seen.contains("DELETE"), "{seen}");
}
