//! A run feels like running the command directly, holds it in, and leaves nothing behind.

use std::fs;
use std::path::PathBuf;

use lab::{Lab, Process, Signal, eventually, is_alive};

use crate::{lab, text, user_lab};

/// Both ways in: root does its own set-up, and a user's goes through sudo.
fn both_labs() -> impl Iterator<Item = Lab> {
    [lab, user_lab].into_iter().map(|make| make(&[]))
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_exit_status_and_the_streams_are_the_commands() {
    for lab in both_labs() {
        let output = lab.sh("cat; echo to stderr >&2; exit 42").input("to stdin\0\r\n").exits(42);
        assert_eq!(output.says("to stderr\n").stdout, "to stdin\0\r\n");
        lab.sh("kill -TERM $$").exits(128 + 15);
        assert_eq!(
            lab.run("printf [%s]").arg("two words").arg("").arg("--help").ok(),
            "[two words][][--help]"
        );
        assert_eq!(lab.run("pwd").ok(), lab.work.to_str().unwrap());
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn its_own_failures_exit_as_envs_do() {
    let lab = lab(&[]);
    lab.write("not-executable", "");
    lab.run("no-such-program").exits(127).says("no-such-program");
    lab.run("./not-executable").exits(126).says("not-executable");
    lab.run("true").flags("--sandbox no-such-sandbox").exits(125).says("no-such-sandbox");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn signals_reach_the_command() {
    let script = "
        import signal
        for name in 'SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGUSR1':
            signal.signal(getattr(signal, name), lambda number, _: os.write(1, b'%d\\n' % number))
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        print('ready')
        for _ in range(1200):
            time.sleep(0.05)";
    for lab in both_labs() {
        let mut command = lab.python(script).spawn();
        command.expect("ready\n");
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGUSR1] {
            command.signal(signal);
            assert_eq!(command.line(), (signal as i32).to_string());
        }
        command.signal(Signal::SIGTERM);
        assert_eq!(command.wait().code(), 7);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_closed_pipe_ends_the_writer_as_usual() {
    let lab = lab(&[]);
    assert_eq!(lab.run("bash -c").arg("yes | true; echo ${PIPESTATUS[0]}").ok(), "141");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_command_has_the_terminal_its_size_and_one_interrupt_a_keypress() {
    let script = "
        import signal
        signals = {signal.SIGINT, signal.SIGWINCH}
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
        print('typed', input('ready\\n'), *os.get_terminal_size())
        signal.sigwait({signal.SIGWINCH})
        input('resized\\n')
        print('now', *os.get_terminal_size())
        signal.sigwait({signal.SIGINT})
        print('again:', signal.sigtimedwait({signal.SIGINT}, 0.5))";
    for lab in both_labs() {
        let mut terminal = lab.python(script).spawn_on_terminal();
        terminal.expect("ready");
        terminal.send("hello");
        terminal.expect("typed hello 80 24");
        terminal.resize(50, 132);
        terminal.expect("resized");
        terminal.send("");
        terminal.expect("now 132 50");
        terminal.write(b"\x03");
        terminal.expect("again: None");
        terminal.wait().ok();
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_no_command_it_opens_a_shell_with_job_control() {
    for lab in both_labs() {
        let mut shell = lab.openshell("run").env("SHELL", "/bin/bash").spawn_on_terminal();
        shell.send("sh -c 'echo $((6 * 7))-started; exec sleep 60'");
        shell.expect("42-started");
        shell.write(b"\x1a");
        shell.expect("Stopped");
        shell.send("kill -9 %1; wait; exit 3");
        shell.send("exit 3");
        assert_eq!(shell.wait().code(), 3);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_is_a_job_of_the_shell_outside() {
    for lab in both_labs() {
        let mut shell = lab.command("bash --norc").spawn_on_terminal();
        shell.send("openshell run -- sh -c 'echo $((6 * 7))-started; read word; echo got-$word; exit 5'");
        shell.expect("42-started");
        shell.write(b"\x1a");
        shell.expect("Stopped");
        shell.send("echo outside-$((6 * 7))");
        shell.expect("outside-42");
        shell.send("fg; exit $?");
        shell.expect("read word");
        shell.send("back");
        shell.expect("got-back");
        assert_eq!(shell.wait().code(), 5);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_no_env_section_only_home_path_and_lang_pass() {
    for lab in both_labs() {
        let passed =
            lab.run("env").env("EDITOR", "vi").env("MY_API_KEY", "secret").flags("--env GIVEN=a=b").ok();
        let ours = |line: &&str| line.starts_with("OPENSHELL_") && !line.starts_with("OPENSHELL_HOME=");
        let mut names: Vec<_> =
            passed.lines().filter(|l| !ours(l)).map(|l| l.split('=').next().unwrap()).collect();
        names.sort_unstable();
        assert_eq!(names, ["GIVEN", "HOME", "LANG", "PATH"]);
        assert!(passed.contains("GIVEN=a=b") && passed.contains(&format!("HOME={}", lab.home.display())));
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_variable_passes_only_by_its_exact_name() {
    let lab = lab(&[]);
    let env = "env: {allow: [PATH, \"APP_*\", CI_TOKEN], deny: [\"*_TOKEN\"]}";
    lab.policy(&format!("{}{env}", lab::Install::policy_text("lab", "allow: []")));
    let command = lab.sh("echo $APP_MODE,$APP_TOKEN,$CI_TOKEN,$OTHER; cat /proc/[0-9]*/environ; true");
    let set = [("APP_MODE", "mode"), ("APP_TOKEN", "withheld"), ("CI_TOKEN", "named"), ("OTHER", "withheld")];
    let printed = set.iter().fold(command, |command, (name, value)| command.env(name, value)).ok();
    assert!(printed.starts_with("mode,,named,\n") && !printed.contains("withheld"), "{printed}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_command_has_no_capability_and_can_gain_none() {
    for lab in both_labs() {
        let status = lab.run("cat /proc/self/status").exits(0);
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            status.says(&format!("{set}:\t0000000000000000"));
        }
        status.says("NoNewPrivs:\t1");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_command_sees_nothing_of_ours_and_inherits_no_descriptor() {
    for lab in both_labs() {
        lab.host.enter(|| fs::write("/run/on-the-host", "")).unwrap();
        let mut agent = lab.agent();
        let ours =
            ["policies/main.yaml", "logs/policy.jsonl", "state/gateway.sock"].map(|path| lab.home_path(path));
        let hosts = [cgroup_root().join("cgroup.procs"), "/run/on-the-host".into()];
        for path in ours.iter().chain(&hosts).chain([&format!("/proc/{}", lab.gateway_pid()).into()]) {
            assert!(lab.host.enter(|| path.exists()), "{path:?} is missing on the host");
            assert_eq!(agent.ask(&format!("os.path.exists({path:?})")), "False", "{path:?}");
        }
        assert_eq!(
            agent.ask("[fd for fd in range(1024) if os.path.exists(f'/proc/self/fd/{fd}')]"),
            "[0, 1, 2]"
        );
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_was_denied_is_listed_on_exit() {
    let lab = lab(&["good.example.com"]);
    let output =
        lab.sh("for host in good bad bad bad; do curl -s https://$host.example.com/; done; true").exits(0);
    assert_eq!(output.stdout, "hello from good.example.com\n");
    assert!(
        output.stderr.contains("bad.example.com:443") && !output.stderr.contains("good.example"),
        "{output}"
    );
}

fn cgroup_root() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1).unwrap().into()
}

/// Starts a run with a daemon in it, ends it by `end`, and demands that every trace of it goes.
fn assert_nothing_is_left(end: impl Fn(Process)) {
    for lab in both_labs() {
        let mut run = lab.sh("setsid sleep 60 >/dev/null 2>&1 & echo ready; read line").spawn();
        run.expect("ready");
        let start = lab::wait_for("the start is logged", || lab.events("start").pop());
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let parent = cgroup_root().join(own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap());
        let cgroup = parent.join(format!("openshell-{}", text(&start, "run")));
        assert_eq!(cgroup.exists(), !lab::is_rootless());
        let is_in_work =
            |pid: &u32| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == lab.work);
        let everyone = fs::read_dir("/proc").unwrap().flatten();
        let members: Vec<u32> = everyone
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(is_in_work)
            .collect();
        // `run`, the shell and the daemon.
        assert_eq!(members.len(), 3, "{members:?}");
        let namespace = members.iter().filter_map(|pid| fs::read_link(format!("/proc/{pid}/ns/net")).ok());
        let host = lab.host.enter(|| fs::read_link("/proc/thread-self/ns/net").unwrap());
        let namespace = namespace.into_iter().find(|namespace| *namespace != host).unwrap();

        end(run);
        eventually("its processes are gone", || !members.iter().copied().any(is_alive));
        eventually("so are its jailer and its process 1", || {
            let mut everyone = fs::read_dir("/proc").unwrap().flatten();
            !everyone
                .any(|entry| fs::read_link(entry.path().join("ns/net")).is_ok_and(|its| its == namespace))
        });
        eventually("its cgroup is gone", || !cgroup.exists());
        let gateway = lab.gateway_pid();
        eventually("only the gateway is left", || lab.host.processes() == [gateway]);
        eventually("the gateway has no runs", || lab.openshell("stop").output().code() == 0);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn nothing_is_left_after_the_command_exits() {
    assert_nothing_is_left(|mut run| {
        run.send("done");
        run.wait().ok();
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn nothing_is_left_after_kill_9() {
    assert_nothing_is_left(|mut run| {
        run.signal(Signal::SIGKILL);
        // Its input stays open meanwhile, so the command has no reason of its own to end.
        assert_eq!(run.rest(), "\n");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_changes_nothing_on_the_host() {
    let lab = lab(&[]);
    let state =
        || lab.command("sh -c").arg("ip -br link; ip route; ip rule; cut -d' ' -f2 /proc/mounts").ok();
    let before = state();
    let _run = lab.agent();
    assert_eq!(state(), before);
}

#[test]
fn a_flag_before_run_does_not_change_the_status_of_its_failures() {
    let install = crate::install();
    for flags in ["", "--json", "--policy ci.yaml", "--policy=ci.yaml"] {
        install.openshell(&format!("{flags} run --no-such-flag")).exits(125);
        install.openshell(&format!("{flags} exec -- true")).exits(125);
        install.openshell(&format!("{flags} status --no-such-flag")).exits(2);
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_mount_whose_name_is_not_utf_8_stops_no_run() {
    let lab = lab(&[]);
    let mount = r#"at=$(printf '../caf\351'); mkdir "$at" && mount -t tmpfs none "$at""#;
    lab.command("sh -c").arg(mount).ok();
    assert_eq!(lab.run("echo started").ok(), "started");
}
