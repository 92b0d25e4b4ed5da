//! One sandbox misbehaves, while its neighbour and the dashboard carry on.

use std::time::{Duration, Instant};

use lab::{Install, Lab, Process};

use crate::{heavy, lab, memory, start_server};

const RULES: &str = "allow: [{host: good.example.com, ports: [80, 443, 7000, 7001]}, {host: seen.example.com, inspect: true}]";

/// Runs `script`, which prints `flooding`, and a last line when it is done. Returns that line.
fn beside_a_neighbour(script: &str) -> (Lab, String) {
    let lab = lab(&[]);
    lab.network(RULES);
    lab.write_home("policies/other.yaml", Install::policy_text("other", RULES));
    let _server = start_server(&lab);
    let big = bytes::Bytes::from(vec![0; 50 << 20]);
    lab.internet.route("/big", move |_| lab::internet::Response::new(big.clone()));
    let mut neighbour: Process = lab.python("obey()").flags("--sandbox other").spawn();
    neighbour.expect("ready\n");
    let health =
        lab.openshell("status --json").json()["dashboard"].as_str().unwrap().replace("dashboard", "health");
    let mut flood = heavy(&lab, script).flags("--env TRUST_THE_SANDBOX=1").spawn();
    flood.expect("flooding\n");
    let mut worst = [Duration::ZERO; 2];
    for _ in 0..30 {
        let start = Instant::now();
        assert_eq!(
            neighbour.ask("(http('good.example.com'), echo(connect('good.example.com', 7000)))"),
            "(200, 'ping')"
        );
        let middle = Instant::now();
        assert!(lab.command(&format!("curl -sS {health}")).ok().contains("parts"));
        worst = [worst[0].max(middle - start), worst[1].max(middle.elapsed())];
    }
    let last = flood.ask("stop");
    let peak = memory(lab.gateway_pid(), "VmHWM");
    println!(
        "{last}; at worst {:?} for the neighbour and {:?} for the dashboard; peak {peak} kB",
        worst[0], worst[1]
    );
    assert!(peak < 150_000);
    (lab, last)
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn connections() {
    let (lab, last) = beside_a_neighbour(
        "
        address, held = socket.gethostbyname('good.example.com'), []
        for _ in range(18000):
            stream = attempt(lambda: connect(address, 7000))
            if not isinstance(stream, str) and attempt(lambda: echo(stream)) == 'ping':
                held.append(stream)
        print('flooding')
        input()
        # Each takes two descriptors, and a tenth of the room is kept for others.
        limit = min(16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1] * 0.45)
        assert limit * 0.9 < len(held) <= limit, len(held)
        print(len(held), 'held')",
    );
    let held: u64 = last.strip_suffix(" held").unwrap().parse().unwrap();
    lab::eventually("each of the rest is counted", || crate::counted(&lab, "deny") == 18000 - held);
    assert!(lab.decisions("deny").iter().any(|event| event["rule"] == "limit.connections"));
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn slow_hellos() {
    let (lab, _) = beside_a_neighbour(
        "
        address, held = socket.gethostbyname('good.example.com'), []
        record = b'\\x16\\x03\\x01\\x3e\\x80'
        unfinished = record + b'\\x01\\x00\\xff\\x00' + bytes(15996) + (record + bytes(16000)) * 3
        for _ in range(5000):
            held.append(connect(address, 443))
            attempt(lambda: held[-1].sendall(unfinished))
        print('flooding')
        input()
        import select
        answered = select.poll()
        for stream in held:
            answered.register(stream, select.POLLIN)
        assert len(answered.poll(0)) >= 3000
        print('5000 unfinished hellos')",
    );
    assert!(lab.decisions("deny").iter().any(|event| event["rule"] == "limit.hellos"));
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn slow_requests() {
    let (lab, _) = beside_a_neighbour(
        "
        held = []
        for _ in range(5000):
            held.append(connect(OTHER, 80))
            attempt(lambda: held[-1].sendall(b'GET / HTTP/1.1\\r\\nX: ' + b'x' * 125_000))
        print('flooding')
        input()
        held.clear()
        time.sleep(2)
        assert http('good.example.com') == 200
        print('5000 unfinished requests')",
    );
    lab::eventually("most are refused", || crate::counted(&lab, "deny") > 4000);
    assert!(
        lab.decisions("deny")
            .iter()
            .all(|event| event["rule"] == "limit.http" || event["rule"] == "limit.hellos")
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn stalled_readers() {
    beside_a_neighbour(
        "
        held = [connect('good.example.com', 7001) for _ in range(500)]
        time.sleep(3)
        print('flooding')
        input()
        assert all(stream.recv(1) for stream in held)
        print('500 stalled readers')",
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn stalled_http2_streams() {
    beside_a_neighbour(
        "
        import h2.settings
        held = []
        def stall():
            held.append(client := Http2('seen.example.com'))
            client.state.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
            for _ in range(100):
                client.start('/big')
        for _ in range(50):
            attempt(stall)
        time.sleep(5)
        print('flooding')
        input()
        [client.stream.close() for client in held]
        time.sleep(2)
        assert https('seen.example.com') == 200
        print('50 connections with 100 stalled streams each')",
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn stalled_inspected_downloads_beside_idle_connections() {
    beside_a_neighbour(
        "
        address, context = socket.gethostbyname('good.example.com'), tls_context()
        held = [connect(address, 7000) for _ in range(6000)]
        [stream.send(b'a' * 2000) for stream in held]
        def stall():
            stream = socket.socket()
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stream.connect((address, 443))
            held.append(context.wrap_socket(stream, server_hostname='seen.example.com'))
            held[-1].sendall(b'GET /big HTTP/1.1\\r\\nHost: seen.example.com\\r\\n\\r\\n')
        for _ in range(1000):
            attempt(stall)
        time.sleep(5)
        print('flooding')
        input()
        print('1000 stalled downloads and 6000 idle connections')",
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn unfinished_http2_header_blocks() {
    beside_a_neighbour(
        "
        held = []
        # One long header, and then references to it, each a byte long.
        block = b'\\x40\\x01a\\x01b' + b'\\xbe' * 3700
        frame = len(block).to_bytes(3, 'big') + b'\\x01\\x00\\0\\0\\0\\x01' + block
        for _ in range(3000):
            held.append(connect(OTHER, 80))
            attempt(lambda: held[-1].sendall(b'PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n' + frame))
        print('flooding')
        input()
        print('3000 unfinished header blocks')",
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn busy_connections() {
    beside_a_neighbour(
        "
        import threading
        def download():
            stream, buffer = connect('good.example.com', 7001), bytearray(1 << 20)
            while stream.recv_into(buffer):
                pass
        def knock():
            while attempt(lambda: http('bad.example.com', OTHER)) == 403:
                pass
        threads = [threading.Thread(target=work, daemon=True) for work in [download, knock] * 8]
        for thread in threads:
            thread.start()
        print('flooding')
        input()
        assert all(thread.is_alive() for thread in threads)
        print('8 downloads and 8 denied clients')",
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn a_million_names() {
    let (lab, _) = beside_a_neighbour(
        "
        resolver = udp()
        resolver.connect((DNS, 53))
        print('flooding')
        for batch in range(20000):
            for n in range(50):
                resolver.send(dns_query(f'n{batch}-{n}.flood.example'))
            for n in range(50):
                resolver.recv(512)
        input()
        print('a million names')",
    );
    lab::eventually("all are counted", || crate::counted(&lab, "deny") == 1_000_000);
    assert!(lab.internet.dns.queries().iter().all(|query| query.name == "good.example.com"));
    assert!(std::fs::metadata(lab.home_path("logs/policy.jsonl")).unwrap().len() < 10 << 20);
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn monstrous_policies_are_refused_under_a_memory_cap() {
    let lab = lab(&[]);
    let aliases: String =
        (1..40).map(|n| format!("k{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "))).collect();
    for (name, text, why) in [
        ("oversized", "#".repeat(33 << 20), "larger than 32 MiB"),
        ("wide", format!("network: {{allow: [{}]}}", "a,".repeat(15 << 20)), "values"),
        ("deep", "[".repeat(20 << 20), "main.yaml:1"),
        ("deep blocks", "- ".repeat(10 << 20), "main.yaml:1"),
        ("alias bomb", format!("k0: &a0 [x]\n{aliases}"), "aliases written out"),
    ] {
        lab.write_home("policies/main.yaml", text);
        let start = Instant::now();
        lab.command("prlimit --data=536870912 openshell policy validate")
            .timeout(crate::PATIENCE)
            .exits(2)
            .says(why);
        println!("{name}: refused in {:?}", start.elapsed());
    }
}
