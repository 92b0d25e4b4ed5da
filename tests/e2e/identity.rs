//! Each decision is put down to the right sandbox, run and program.

use lab::Install;

use crate::{lab, text};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn two_sandboxes_on_one_source_port_keep_their_own_policies() {
    let lab = lab(&[]);
    let mut agents = ["one", "two"].map(|name| {
        let rules = format!("allow: [{{host: {name}.example.com, ports: [80]}}]");
        lab.write_home(&format!("policies/{name}.yaml"), Install::policy_text(name, &rules));
        let mut agent = lab.python("obey()").flags(&format!("--sandbox {name}")).spawn();
        agent.expect("ready\n");
        agent
    });
    for (port, host, answers) in [(40_000, "one", ["200", "403"]), (40_001, "two", ["403", "200"])] {
        for agent in &mut agents {
            agent.ask(&format!(
                "(s := socket.create_connection(('{host}.example.com', 80), 10, ('', {port})))"
            ));
        }
        assert_eq!(
            agents.each_mut().map(|agent| agent.ask(&format!("request(s, '{host}.example.com')"))),
            answers
        );
    }
    for (host, own, other) in [("one.example.com", "one", "two"), ("two.example.com", "two", "one")] {
        let (allowed, denied) = (lab.allowed(host, 80), lab.denied(host, 80));
        assert_eq!([&allowed["sandbox"], &denied["sandbox"]], [own, other]);
        assert_ne!(allowed["run"], denied["run"]);
    }
    assert_eq!(lab.internet.requests().len(), 2);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_port_reused_at_once_is_put_down_to_its_new_owner() {
    let lab = lab(&["*.example.com:80"]);
    let script = "
        import subprocess
        for port in range(20000, 20010):
            stream = socket.create_connection((f'python{port}.example.com', 80), 10, ('', port))
            request(stream, f'python{port}.example.com')
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
            stream.close()
            subprocess.run(f'curl -fsS --local-port {port} http://curl{port}.example.com/'.split(), check=True)";
    lab.python(script).ok();
    for port in 20_000..20_010 {
        for program in ["python", "curl"] {
            let event = lab.allowed(&format!("{program}{port}.example.com"), 80);
            assert!(text(&event, "exe").contains(program), "{event}");
        }
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_trigger_is_what_a_person_calls_the_program() {
    let lab = lab(&[]);
    let script =
        "import sys; sys.path.append('.')\nfrom probe import *\nrefused(lambda: https(sys.argv[1]))\n";
    lab.write("sync.py", script);
    lab.write("skills/himalaya/fetch.py", script);
    lab.run("python3 sync.py script.example.com").ok();
    lab.run("python3 skills/himalaya/fetch.py skill.example.com").ok();
    lab.run("bash -c").arg("exec -a openclaw-gateway curl -s https://title.example.com/").fails();
    assert!(text(&lab.denied("script.example.com", 443), "trigger").starts_with("sync"));
    assert_eq!(lab.denied("skill.example.com", 443)["trigger"], "himalaya-skill");
    let titled = lab.denied("title.example.com", 443);
    assert_eq!(titled["trigger"], "openclaw-gateway");
    assert!(text(&titled, "exe").ends_with("/curl"), "{titled}");
}
