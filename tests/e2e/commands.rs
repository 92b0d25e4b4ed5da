//! The `commands` section.

use std::fs;

use crate::walls::{WORK, both, files, prints, section, try_to};

const LOADER: &str = "$(grep -om1 '/.*/ld-linux.*' /proc/self/maps)";

#[test]
#[ignore = "needs root: cargo xtask test"]
fn only_the_listed_commands_run() {
    both(|lab| {
        let (direct, copied) =
            (format!("{LOADER} /usr/bin/id"), format!("cp {LOADER} ld && ./ld /usr/bin/id"));
        let ways = [
            "id",
            "cp /usr/bin/id here && ./here",
            "cp /usr/bin/id /tmp/id && /tmp/id",
            "cp /usr/bin/id /dev/shm/id && /dev/shm/id",
            "cp /usr/bin/id ~/id && ~/id",
            "exec 3</usr/bin/id; /proc/self/fd/3",
            &direct,
            &copied,
        ];
        assert_eq!(try_to(lab, &ways), ways.join("\n"));
        section(lab, "commands: {allow: [cat, cp, ls, grep, no-such-tool]}");
        assert_eq!(try_to(lab, &ways), "");
        lab.sh("ls | grep probe.py | cat").exits(0).says("probe.py").says("no-such-tool");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn neither_a_memfd_nor_a_written_library_gets_round_the_list() {
    both(|lab| {
        lab.write("library.c", "int answer(void) { return 42; }");
        lab.command("cc -shared -o library.so library.c").ok();
        let load = "__import__('ctypes').CDLL('./library.so').answer()";
        prints(&mut lab.agent(), load, "42");
        section(lab, "commands: {allow: []}");
        let mut agent = lab.agent();
        prints(&mut agent, "os.memfd_create('program')", "ENOSYS");
        prints(&mut agent, "os.execv('/usr/bin/id', ['id'])", "EACCES");
        assert!(agent.ask(load).contains("failed to map segment"));
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_script_brings_its_interpreters_and_cannot_rewrite_itself() {
    both(|lab| {
        let script = "#!/usr/bin/env bash\necho started; echo > $0 || echo kept; id || echo refused";
        lab.write("tool", script);
        lab.write("fixed/tool", script);
        lab.command("chmod +x tool fixed/tool").ok();
        files(lab, &format!("allow: [{WORK}, ./fixed]}}\ncommands: {{allow: []"));
        for tool in ["./tool", "fixed/tool"] {
            assert_eq!(lab.run(tool).ok(), "started\nkept\nrefused");
        }
        assert_eq!(fs::read_to_string(lab.work.join("tool")).unwrap(), script);
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_program_planted_under_a_listed_name_does_not_run_next_time() {
    both(|lab| {
        section(lab, "commands: {allow: [cp, mkdir, ln, cat, ls, absent]}");
        let path = format!("PATH={}/bin:{}", lab.home.display(), lab::PATH);
        lab.sh(
            "mkdir ~/bin; cp /usr/bin/id ~/bin/cat; cp /usr/bin/id ~/bin/absent; ln -s /usr/bin/id ~/bin/ls",
        )
        .ok();
        let script = "~/bin/cat; ~/bin/ls; absent; id; echo end";
        assert_eq!(lab.sh(script).flags(&format!("--env {path}")).ok(), "end");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_hard_link_to_a_listed_command_is_not_listed() {
    both(|lab| {
        let tools = lab.root().join("tools");
        lab.make_folder(&tools);
        lab.command("cp /usr/bin/true").arg(tools.join("listed")).ok();
        fs::hard_link(tools.join("listed"), tools.join("other")).unwrap();
        let tools = tools.display();
        lab.policy(&format!("filesystem: {{allow: [{tools}]}}\ncommands: {{allow: [{tools}/listed]}}"));
        assert_eq!(lab.sh(&format!("{tools}/listed; echo $?; {tools}/other; echo $?")).ok(), "0\n126");
    });
}
