//! A user with no sudo rights and no config.yaml. The other tests cover this back end in their second pass.

use std::fs;

use lab::{Lab, USER_ID};

use crate::{text, user_lab};

fn lab(allowed: &[&str]) -> Lab {
    let lab = user_lab(allowed);
    lab.host.write_etc("sudoers", "root ALL=(ALL:ALL) ALL\n");
    fs::remove_file(lab.home_path("config.yaml")).unwrap();
    lab
}

/// `openshell LINE`, where the kernel refuses to make user namespaces.
fn without_user_namespaces(lab: &Lab, line: &str) -> lab::Cmd {
    let filter = "
        import ctypes, os, struct, sys
        unshare = {'x86_64': 272, 'aarch64': 97}[os.uname().machine]
        code = [(0x20, 0, 0, 0), (0x15, 0, 3, unshare), (0x20, 0, 0, 16), (0x45, 0, 1, 0x10000000),
                (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
        program = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *line) for line in code))
        assert ctypes.CDLL(None).prctl(22, 2, struct.pack('HP', len(code), ctypes.addressof(program))) == 0
        user = int(sys.argv[1])
        os.setgroups([]); os.setgid(user); os.setuid(user)
        os.execvp('openshell', ['openshell', *sys.argv[2:]])";
    let source = lab::Install::python_source(filter);
    let command = lab.command("python3 -Bc").uid(0).arg(source).arg(USER_ID.to_string());
    line.split(' ').fold(command, lab::Cmd::arg)
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_user_with_no_sudo_runs_with_no_set_up() {
    let lab = lab(&["good.example.com"]);
    lab.command("sudo -n true").fails();
    let mut agent = lab.agent();
    assert_eq!(agent.ask("https('good.example.com')"), "200");
    assert_ne!(agent.ask("https('bad.example.com')"), "200");
    assert!(text(&lab.denied("bad.example.com", 443), "exe").contains("python3"));
    lab.internet.assert_never_saw("bad.example.com");
    assert_eq!(lab.openshell("status --json").json()["runs"][0]["capture"], "rootless");
    assert!(lab.openshell("status").ok().contains("capture: rootless"));
    let report = lab.openshell("doctor").ok();
    assert!(report.contains("rootless, in a user namespace") && !report.contains("password"), "{report}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn nothing_inside_can_change_the_routes_or_the_rules() {
    let lab = lab(&[]);
    let script = "ip rule del lookup 100 || echo refused; unshare -Ur ip link del eth0 || echo refused";
    assert_eq!(lab.sh(script).ok(), "refused\nrefused");
    let netfilter = "print(refused(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)))";
    assert_eq!(lab.python(netfilter).ok(), "EPERM");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn supplementary_groups_and_git_work_as_outside() {
    let lab = lab(&[]);
    let shared = lab.write("shared", "of the group");
    lab.host.command("sh -c").arg("chown 0:4242 $0 && chmod 640 $0").arg(shared).ok();
    let script = "cat shared && git init -q && git -c user.name=a -c user.email=a@example.com commit -qm A --allow-empty";
    let member = format!("setpriv --reuid {USER_ID} --regid {USER_ID} --groups 4242 openshell run -- sh -c");
    assert_eq!(lab.command(&member).uid(0).arg(script).ok(), "of the group");
    lab.run("cat shared").fails();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn ssh_accepts_the_systems_included_settings() {
    let lab = lab(&[]);
    lab.host.write_etc("ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n");
    lab.host.write_etc("ssh/ssh_config.d/port.conf", "Port 2200\n");
    lab.policy("version: \"1\"\nsandbox: lab\nfilesystem: {allow: [/etc/ssh]}");
    assert_eq!(lab.sh("ssh -G example.com | grep '^port '").ok(), "port 2200");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_with_no_limits_is_bounded_and_is_the_first_to_be_killed() {
    let lab = lab(&[]);
    assert_eq!(lab.run("cat /proc/self/oom_score_adj").ok(), "1000");
    let script = "
        import os, resource, time
        made = 0
        try:
            while made < 400:
                if os.fork() == 0:
                    time.sleep(60)
                made += 1
        except BlockingIOError:
            print(made, resource.getrlimit(resource.RLIMIT_NPROC))";
    // The bound is half of the user's own.
    let run = lab
        .command("prlimit --nproc=200 openshell run -- python3 -Bc")
        .arg(lab::Install::python_source(script));
    let said = run.ok();
    assert!((90..100).any(|made| said == format!("{made} (100, 100)")), "{said}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn limits_with_no_cgroup_to_write_are_refused_with_the_fix() {
    let lab = lab(&[]);
    lab.policy(&(lab::Install::policy_text("lab", "allow: []") + "limits: {processes: 20}\n"));
    lab.run("touch started").exits(125).says("systemd user session").says("capture: ebpf");
    assert!(!lab.work.join("started").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_no_user_namespaces_it_says_so_and_tries_sudo() {
    let lab = lab(&[]);
    without_user_namespaces(&lab, "run -- touch started").exits(125).says("user namespaces are not allowed");
    assert!(!lab.work.join("started").exists());
    let report = without_user_namespaces(&lab, "doctor --json").exits(1).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let sudo = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "sudo");
    assert_eq!(sudo.unwrap()["status"], "failed");

    lab.sudo_rights("ALL=(ALL:ALL) NOPASSWD: ALL");
    without_user_namespaces(&lab, "run -- touch started").exits(0).says("Trying sudo");
    assert!(lab.work.join("started").exists());
}
