//! `exec` and `publish`, which add to a run that is under way.

use lab::eventually;

use crate::walls::{WORK, both, files, prints, section};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn exec_shares_the_runs_files_and_loopback_and_its_walls() {
    both(|lab| {
        lab.openshell("exec -- true").output().says("no run is under way");
        lab.write("key", "secret");
        files(lab, &format!("allow: [{WORK}], deny: [./key]"));
        let mut agent = lab.agent();
        prints(&mut agent, "open('/tmp/lock', 'w').write('held')", "4");
        prints(&mut agent, "(server := socket.create_server(('127.0.0.1', 8000))).listen()", "None");
        prints(
            &mut agent,
            "(local := socket.socket(socket.AF_UNIX)).bind('/tmp/s') or local.listen()",
            "None",
        );
        let exec = |script: &str| lab.openshell("exec -- sh -c").arg(script).env("MY_TOKEN", "withheld");
        assert_eq!(exec("cat /tmp/lock -; echo $MY_TOKEN; exit 7").input("!").exits(7).stdout, "held!\n");
        let reach = "from probe import *; connect('localhost', 8000); socket.socket(1).connect('/tmp/s')";
        lab.openshell("exec -- python3 -Bc").arg(reach).ok();
        exec("cat key").fails();
        exec("cat /proc/self/status").exits(0).says("NoNewPrivs:\t1").says("Seccomp:\t2");
        exec("curl -sS https://bad.example.com/").fails();
        lab.denied("bad.example.com", 443);
        lab.openshell("exec -- no-such-program").exits(127);

        let mut shell = lab.openshell("exec -- bash").spawn_on_terminal();
        shell.send("echo $((6 * 7)) $(tty)");
        shell.expect("42 /dev/pts/0");
        agent.wait().ok();
        assert_eq!(shell.wait().says("the run ended").code(), 125);
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn exec_obeys_the_list_of_commands_and_asks_which_run() {
    both(|lab| {
        section(lab, "commands: {allow: [ls]}");
        let _first = lab.agent();
        let run = lab::wait_for("the start is logged", || lab.events("start").pop());
        lab.openshell("exec -- id").exits(126);
        lab.openshell("exec --sandbox lab -- ls").ok();
        let like_its_id = &crate::text(&run, "run")[..2];
        lab.openshell(&format!("exec --sandbox {like_its_id} -- ls")).exits(125).says("no such run");
        let _second = lab.agent();
        lab.openshell("exec -- ls").exits(125).says("several runs");
        let chosen = lab.openshell(&format!("exec --run {} -- ls probe.py", crate::text(&run, "run")));
        assert_eq!(chosen.ok(), "probe.py");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn publish_adds_a_port_until_the_run_ends() {
    both(|lab| {
        lab.write("callback", "signed in");
        let mut server = lab.run("python3 -um http.server --bind 127.0.0.1 1455").spawn();
        server.expect("Serving");
        let fetch = |port: u16| lab.command(&format!("curl -fsS http://127.0.0.1:{port}/callback"));
        fetch(1455).fails();
        lab.openshell("publish 1455").ok();
        lab.openshell("publish 9000:1455").ok();
        assert_eq!([fetch(1455).ok(), fetch(9000).ok()], ["signed in"; 2]);
        lab.openshell("publish 1455").exits(2).says("in use");
        drop(server);
        eventually("the port is closed", || fetch(1455).output().code() == 7);
    });
}
