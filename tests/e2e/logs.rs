//! The audit log: complete, bounded, and readable with the gateway down.

use std::fs;

use serde_json::Value;

use crate::{lab, text, total};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_decision_has_every_documented_field() {
    let lab = lab(&["good.example.com"]);
    let mut agent = lab.agent();
    agent.ask("https('good.example.com')");
    let event = lab.allowed("good.example.com", 443);
    assert!(text(&event, "time").parse::<jiff::Timestamp>().is_ok(), "{event}");
    assert_eq!([&event["protocol"], &event["sandbox"]], ["tls", "lab"]);
    assert_eq!(event["count"], 1);
    assert!(text(&event, "source").ends_with("main.yaml:6"), "{event}");
    assert!(!text(&event, "rule").is_empty() && !text(&event, "trigger").is_empty(), "{event}");

    let process = format!("/proc/{}", event["pid"]);
    assert_eq!(fs::read_link(format!("{process}/exe")).unwrap().to_str(), Some(text(&event, "exe")));
    assert_eq!(fs::read_link(format!("{process}/cwd")).unwrap(), lab.work);
    assert_eq!(event["run"], lab.openshell("status --json").json()["runs"][0]["id"]);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn starts_exits_and_reloads_are_events() {
    let lab = lab(&[]);
    lab.run("true").ok();
    let (starts, exits) = (lab.events("start"), lab.events("exit"));
    assert_eq!((starts.len(), exits.len()), (1, 1));
    assert_eq!(text(&starts[0], "run"), text(&exits[0], "run"));
    let reloads = lab.events("reload").len();
    lab.allow(&["good.example.com"]);
    lab::eventually("the reload is logged", || lab.events("reload").len() > reloads);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn logs_can_be_read_and_filtered_while_the_gateway_is_down() {
    let lab = lab(&["good.example.com"]);
    lab.sh("for host in one two good three; do curl -s https://$host.example.com/; done; true").ok();
    lab.openshell("stop").ok();
    let hosts = |flags: &str| -> Vec<String> {
        let lines = lab.openshell(&format!("logs policy --json {flags}")).ok();
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter_map(|event| Some(event["host"].as_str()?.replace(".example.com", ""))).collect()
    };
    assert_eq!(hosts(""), ["one", "two", "good", "three"]);
    assert_eq!(hosts("--denied"), ["one", "two", "three"]);
    assert_eq!(hosts("--last 2"), ["good", "three"]);
    assert_eq!(hosts("--denied --last 2"), ["two", "three"]);
    lab::eventually("no gateway is up", || lab.host.processes().is_empty());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn repeats_are_folded_and_every_one_is_counted() {
    let lab = lab(&["good.example.com:80"]);
    lab.python("for _ in range(200): http('good.example.com'), http('bad.example.com')").ok();
    for events in [lab.decisions("allow"), lab.decisions("deny")] {
        assert_eq!((total(&events), total(&events[..1])), (200, 1));
        assert!(events.len() < 50, "{} events", events.len());
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_flood_is_counted_as_overflow_and_keeps_the_evidence() {
    let lab = lab(&[]);
    lab.write_home("config.yaml", "log: {events_per_second: 10}\n");
    lab.python("for number in range(1000): http(f'n{number}.example.com', OTHER)").ok();
    let (written, overflow) = (lab.decisions("deny"), lab.events("overflow"));
    assert_eq!(written[0]["host"], "n0.example.com");
    assert!(written.len() < 500, "{} events", written.len());
    assert_eq!(total(&written) + total(&overflow), 1000);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_log_is_rotated_and_bounded_and_follow_keeps_up() {
    let lab = lab(&[]);
    lab.write_home("config.yaml", "log: {file_size_mb: 1, files: 2, events_per_second: 1000000}\n");
    lab.run("curl -s https://first.example.com/").fails();
    let mut follower = lab.openshell("logs policy --follow").spawn();
    follower.expect("first.example.com");
    let script = "for number in range(8000): http(('x' * 60 + '.') * 3 + f'n{number}.example.com', OTHER)";
    lab.python(script).timeout(lab::PATIENCE * 3).ok();
    follower.expect(".n7999.example.com");

    let files = fs::read_dir(lab.home_path("logs")).unwrap().map(Result::unwrap);
    let logs = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "jsonl"));
    let sizes: Vec<_> = logs.map(|file| file.metadata().unwrap().len()).collect();
    assert!((2..=3).contains(&sizes.len()) && sizes.iter().all(|&size| size < 1_200_000), "{sizes:?}");

    let kept = lab.openshell("logs policy --denied --last 100000").ok();
    assert!(kept.lines().count() > lab.decisions("deny").len(), "the rotated file was not read");
    assert!(kept.contains(".n7999.example.com") && !kept.contains("first.example.com"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_connection_is_counted_however_soon_it_ends() {
    let lab = lab(&[]);
    let script = "
        for port, linger in (22, 1), (23, 0):
            for _ in range(300):
                with socket.socket() as stream:
                    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', linger, 0))
                    stream.connect((OTHER, port))
        os._exit(0)";
    lab.python(script).ok();
    let on = |port: u16| -> Vec<_> {
        lab.decisions("deny").into_iter().filter(|event| event["port"] == port).collect()
    };
    assert_eq!((total(&on(22)), total(&on(23))), (300, 300));
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn every_refused_lookup_is_counted_unless_a_connection_follows_it() {
    let lab = lab(&[]);
    let script = "
        for _ in range(40):
            socket.getaddrinfo('alone.example.com', 443)
            refused(lambda: https('followed.example.com'))
            time.sleep(0.03)";
    lab.python(script).ok();
    let count = |host: &str, port: u16| {
        let mut events = lab.decisions("deny");
        events.retain(|event| event["host"] == host && event["port"] == port);
        total(&events)
    };
    assert_eq!(count("alone.example.com", 0), 40);
    assert_eq!((count("followed.example.com", 443), count("followed.example.com", 0)), (40, 0));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_log_carries_on_after_its_file_is_moved_or_its_folder_removed() {
    let lab = lab(&[]);
    lab.run("curl -s https://first.example.com/").fails();
    fs::rename(lab.home_path("logs/policy.jsonl"), lab.home_path("logs/saved")).unwrap();
    lab.run("curl -s https://second.example.com/").fails();
    assert!(lab.openshell("logs policy").ok().contains("second.example.com"));
    fs::remove_dir_all(lab.home_path("logs")).unwrap();
    lab.run("curl -s https://third.example.com/").fails();
    assert!(lab.openshell("logs policy").ok().contains("third.example.com"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn follow_repeats_nothing_when_the_file_is_removed() {
    let lab = lab(&[]);
    lab.run("curl -s https://rotated.example.com/").fails();
    fs::rename(lab.home_path("logs/policy.jsonl"), lab.home_path("logs/policy.1.jsonl")).unwrap();
    lab.run("curl -s https://first.example.com/").fails();
    let mut follower = lab.openshell("logs policy --follow --last 1").spawn();
    follower.expect("first.example.com");
    fs::remove_file(lab.home_path("logs/policy.jsonl")).unwrap();
    lab.run("curl -s https://second.example.com/").fails();
    let shown = follower.expect("second.example.com");
    assert!(!shown.contains("rotated.example.com"), "{shown}");
}
