//! Many connections and many reloads at once.

use crate::{counted, descriptors, heavy, lab, memory, start_server};

const CLIENT: &str = "
        import select
        address = socket.gethostbyname('good.example.com')
        def opened():
            stream = connect(address, 7000)
            stream.sendall(b'\\0')
            assert stream.recv(1) == b'\\0'
            return stream
        held = [opened() for _ in range(8000)]
        print('open')
        rounds = 0
        while not select.select([sys.stdin], [], [], 0)[0]:
            assert echo(held[rounds * 7 % 8000]) == 'ping'
            opened().close()
            assert http('bad.example.com', OTHER) == 403
            rounds += 1
        assert all(echo(stream) == 'ping' for stream in held)
        print(rounds)";

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn eight_thousand_connections_outlast_a_thousand_reloads() {
    let lab = lab(&["good.example.com:7000"]);
    let _server = start_server(&lab);
    lab.run("true").ok();
    let gateway = lab.gateway_pid();
    let before = (descriptors(gateway), memory(gateway, "RssAnon"));

    let mut client = heavy(&lab, CLIENT).spawn();
    client.expect("open\n");
    let busy = memory(gateway, "RssAnon");
    for round in 0..1000 {
        lab.allow(&["good.example.com:7000", &format!("n{round}.example.com")]);
        lab.reload();
    }
    let rounds: u64 = client.ask("stop").parse().unwrap();
    client.wait().ok();

    assert!(rounds > 0);
    assert_eq!((counted(&lab, "allow"), counted(&lab, "deny")), (8000 + rounds, rounds));
    lab.internet.assert_never_saw("bad.example.com");
    lab.internet.assert_never_saw(lab::address::OTHER);
    lab::eventually("the descriptors are back", || descriptors(gateway) <= before.0 + 2);
    lab::eventually("the memory is back", || memory(gateway, "RssAnon") < before.1 + 8000);
    let after = (descriptors(gateway), memory(gateway, "RssAnon"));
    println!(
        "{rounds} rounds; descriptors and kB: {before:?} before, {after:?} after; {busy} kB with all open"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test --endurance"]
fn no_connection_that_is_opened_during_a_reload_outlasts_its_denial() {
    let lab = lab(&["good.example.com:7000"]);
    let _server = start_server(&lab);
    let script = "
        import collections, threading
        address, held = socket.gethostbyname('good.example.com'), collections.deque(maxlen=1000)
        def open_forever():
            while True:
                stream = attempt(lambda: connect(address, 7000))
                if not isinstance(stream, str) and attempt(lambda: echo(stream)) == 'ping':
                    held.append(stream)
        for _ in range(8):
            threading.Thread(target=open_forever, daemon=True).start()
        while input() == 'allowed':
            while len(held) < 20:
                time.sleep(0.001)
            input('open\\n')
            survivors = 0
            while held:
                stream = held.pop()
                stream.settimeout(10)
                survivors += attempt(lambda: stream.recv(1)) == 'TIMEOUT'
            print(survivors)";
    let mut client = heavy(&lab, script).spawn();
    for _ in 0..200 {
        assert_eq!(client.ask("allowed"), "open");
        lab.allow(&[]);
        lab.reload();
        assert_eq!(client.ask("denied"), "0");
        lab.allow(&["good.example.com:7000"]);
        lab.reload();
    }
}
