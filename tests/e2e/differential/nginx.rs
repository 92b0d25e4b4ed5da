//! curl and h2load against a stock nginx, over HTTP/1 and HTTP/2.

use lab::{Lab, Process};

use super::{FOR_HTTP, HOST, Way, same};
use crate::lab;

/// Plain HTTP/1, plain HTTP/2, HTTP/1 over TLS, and HTTP/2 over TLS, each with curl's option for it.
const SERVERS: [&str; 4] = [
    "http://app.example.com:8080",
    "--http2-prior-knowledge http://app.example.com:8082",
    "https://app.example.com:8443",
    "https://app.example.com:8444",
];

fn start(lab: &Lab) -> Process {
    let (work, pem) = (lab.work.display(), lab.write("server.pem", lab.internet.authority.server_pem(HOST)));
    let many: String = (0..150).map(|n| format!("add_header X-Many-{n} {n};")).collect();
    let config = format!(
        r#"user root; daemon off; master_process off; pid {work}/nginx.pid; error_log stderr; events {{ worker_connections 2000; }}
        http {{
            log_format seen '$connection $request_method $request_uri $status';
            access_log {work}/access.log seen;
            client_body_temp_path {work}/temporary; proxy_temp_path {work}/temporary; fastcgi_temp_path {work}/temporary;
            uwsgi_temp_path {work}/temporary; scgi_temp_path {work}/temporary;
            server {{
                listen 8080; listen 8082 http2; listen 8443 ssl; listen 8444 ssl http2;
                ssl_certificate {pem}; ssl_certificate_key {pem};
                root {work};
                location /say {{ return 200 "$request_uri $http_cookie $http_x_odd\n"; }}
                location /many {{ {many} return 204; }}
                location /put {{ dav_methods PUT; client_max_body_size 0; }}
                location /small {{ dav_methods PUT; client_max_body_size 1k; }}
                location /drop {{ return 444; }}
            }}
        }}"#,
        pem = pem.display()
    );
    let config = lab.write("nginx.conf", config);
    lab.internet.machine.command("nginx -t -c").arg(&config).ok();
    let server = lab.internet.machine.command("nginx -c").arg(config).spawn();
    lab.internet.machine.wait_for_port(8444);
    server
}

/// Takes the lines that nginx has logged since the last call.
fn take_log(lab: &Lab, lines: usize) -> Vec<String> {
    let path = lab.work.join("access.log");
    let text = lab::wait_for("nginx logs", || {
        std::fs::read_to_string(&path).ok().filter(|text| text.lines().count() >= lines)
    });
    std::fs::File::create(path).unwrap();
    text.lines().map(String::from).collect()
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn requests_and_responses_are_the_same() {
    let lab = lab(&[]);
    let _nginx = start(&lab);
    let mut rng = fastrand::Rng::with_seed(3);
    lab.write("big", std::iter::repeat_with(|| rng.u8(..)).take(20 << 20).collect::<Vec<_>>());
    // An inspected client may choose HTTP/2 even where its server has none, so curl is told not to.
    let only_http1 = format!("--http1.1 {}", SERVERS[2]);
    for server in [SERVERS[0], SERVERS[1], &only_http1, SERVERS[3]] {
        // Over HTTP/2, curl 7.88 loses nginx's early responses even outside.
        let early = if server.contains("https") { &only_http1 } else { SERVERS[0] };
        let script = format!(
            r#"show() {{ curl -sSgi "$@" | grep -iv '^date:'; }}
            show {server}'/say?q={{"a":[1]}}|^`<>' -b 'a=1; b=2' -H 'X-Odd: café "x"'
            show {server}/many | cksum
            show -I {server}/big
            show -r 5-9 {server}/big | cksum
            curl -sS {server}/big | cksum
            rm -f put; curl -sS -T big {server}/put && cksum < put
            rm -f put; cat big | curl -sS -T - {server}/put && cksum < put
            curl -sS -o /dev/null -w '%{{http_code}}\n' -H Expect: -T big {early}/small
            curl -s {server}/drop || echo dropped"#
        );
        let seen = same(&lab, FOR_HTTP, |way| {
            let client = way.sh(&lab, &script).ok();
            let server: Vec<_> =
                take_log(&lab, 9).iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect();
            format!("{client}\n{server:#?}")
        });
        assert!(
            seen.contains(r#"/say?q={"a":[1]}|^`<> a=1; b=2 café "x""#) && seen.contains("413\ndropped"),
            "{seen}"
        );
        assert_eq!(seen.matches(" 20971520\n").count(), 3, "{seen}");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_http2_client_reaches_a_server_that_has_only_http1() {
    let lab = lab(&[]);
    let _nginx = start(&lab);
    lab.write("big", (0..5 << 20).map(|n: u32| (n % 251) as u8).collect::<Vec<_>>());
    let script = format!(
        "curl -sS -b 'a=1; b=2' {0}/say {0}/big | cksum; rm -f put; cat big | curl -sS -T - {0}/put; cksum < put",
        SERVERS[2]
    );
    assert!(same(&lab, FOR_HTTP, |way| way.sh(&lab, &script).ok()).ends_with(" 5242880"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn expect_is_the_servers_to_answer() {
    let lab = lab(&[]);
    let _nginx = start(&lab);
    lab.write("body", vec![0; 5 << 20]);
    for server in [SERVERS[0], SERVERS[2]] {
        let put = format!(
            "curl -sSi --http1.1 --expect100-timeout 60 -w 'sent %{{size_upload}}\\n' -T body {server}"
        );
        let script = format!("rm -f put; ({put}/small; {put}/put) | grep '^HTTP\\|^sent' | tr -d '\\r'");
        assert_eq!(
            same(&lab, FOR_HTTP, |way| way.sh(&lab, &script).ok()),
            "HTTP/1.1 413 Request Entity Too Large\nsent 0\nHTTP/1.1 100 Continue\nHTTP/1.1 201 Created\nsent 5242880"
        );
    }
}

/// nginx sends GOAWAY after each 1,000 requests.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn six_thousand_parallel_requests_all_succeed_on_few_connections() {
    let lab = lab(&[]);
    let _nginx = start(&lab);
    for server in [SERVERS[3], SERVERS[2]] {
        let script = format!("curl -sS --no-progress-meter -Z '{server}/say[1-6000]' | sort -u | wc -l");
        assert_eq!(Way::Inspected.sh(&lab, &script).ok(), "6000");
        let log = take_log(&lab, 6000);
        let connections: std::collections::HashSet<_> =
            log.iter().map(|line| line.split(' ').next()).collect();
        assert!(
            log.len() == 6000 && connections.len() < 120,
            "{} requests on {}",
            log.len(),
            connections.len()
        );
    }
    assert_eq!(lab.events("error"), [] as [serde_json::Value; 0]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn three_hundred_streams_with_bodies_all_succeed() {
    let lab = lab(&[]);
    let _nginx = start(&lab);
    lab.write("body", vec![0; 20_000]);
    // nginx has to read these bodies. It takes megabytes of unwanted ones for a flood, with or without a proxy.
    let script = format!(
        "h2load -n 3000 -c 1 -m 300 -H ':method: PUT' -d body https://{HOST}:8444/put | grep '^status codes'"
    );
    assert_eq!(Way::Inspected.sh(&lab, &script).ok(), "status codes: 3000 2xx, 0 3xx, 0 4xx, 0 5xx");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_small_request_is_answered_beside_unread_downloads() {
    let lab = lab(&[]);
    let _nginx = start(&lab);
    lab.write("big", vec![0; 50 << 20]);
    let script = "
        client = Http2('app.example.com', 8444)
        stalled = [client.start('/big') for _ in range(120)]
        while any(len(client.bodies[number]) < 65535 for number in stalled):
            client.step()
        print(client.finish(client.start('/say')))";
    assert_eq!(same(&lab, FOR_HTTP, |way| way.python(&lab, script).ok()), "(200, 'END')");
}
