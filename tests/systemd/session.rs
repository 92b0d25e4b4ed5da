//! `limits` for a user with no sudo, under that user's own systemd.

use std::fs;

use lab::eventually;

use crate::guest::Guest;

const HOME: &str = "/home/developer";
/// Starts a command outside the user's cgroups, as an SSH login or cron does.
const FROM_OUTSIDE: &str = "setpriv --reuid 1001 --regid 1001 --clear-groups \
    env -i HOME=/home/developer PATH=/usr/bin XDG_RUNTIME_DIR=/run/user/1001";
/// Goes on from there into a unit of the user's systemd, as a desktop's terminal has.
const IN_A_UNIT: &str = "systemd-run --user --quiet --wait --pipe";

const SCRIPT: &str = "
import os, subprocess
big = subprocess.run(['python3', '-c', 'b\"x\" * (200 << 20)']).returncode
made = 0
try:
    while made < 20:
        os.posix_spawn('/bin/sleep', ['sleep', '60'], {})
        made += 1
except BlockingIOError:
    print(big, made)";

#[test]
fn limits_hold_in_a_user_session_and_are_refused_without_one() {
    let guest = Guest::enter();
    let policy =
        "sandbox: limited\nfilesystem: {allow: [~/script.py]}\nlimits: {memory: 64M, processes: 5, cpu: 1}\n";
    fs::create_dir_all(format!("{HOME}/.openShell/policies")).unwrap();
    fs::write(format!("{HOME}/.openShell/policies/main.yaml"), policy).unwrap();
    fs::write(format!("{HOME}/.openShell/config.yaml"), "listen: 127.0.0.1:0\n").unwrap();
    fs::write(format!("{HOME}/script.py"), SCRIPT).unwrap();
    guest.sh(&format!("chown -R developer: {HOME}"));
    let run = format!("openshell run -- python3 {HOME}/script.py");

    let refusal = guest.sh(&format!("{FROM_OUTSIDE} {run} 2>&1 || echo status $?"));
    assert!(refusal.contains("systemd user session") && refusal.ends_with("status 125"), "{refusal}");

    guest.sh("systemctl start dbus.service user@1001.service");
    for launcher in ["", IN_A_UNIT] {
        assert_eq!(guest.sh(&format!("{FROM_OUTSIDE} {launcher} {run}")), "-9 4", "{launcher}");
        eventually("its cgroup has gone", || {
            guest.sh("find /sys/fs/cgroup -name 'openshell-????????????' -o -name 'run-*.scope'").is_empty()
        });
    }
    guest.sh(&format!("{FROM_OUTSIDE} openshell stop; systemctl stop user@1001.service"));
}
