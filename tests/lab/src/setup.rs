//! The cable between the two machines, and what their /etc says.

use std::fs;
use std::path::Path;

use crate::Machine;
use crate::address::{DEAD, DEAD_V6, DNS, HOST, HOST_V6, OTHER_V6, PRIVATE, WEB_V6};

/// An ordinary user who exists only inside the lab.
pub const USER: &str = "tester";
/// That user's uid and gid.
pub const USER_ID: u32 = 42_420;

pub(crate) fn wire(host: &Machine, internet: &Machine) {
    // The kernel takes up to a second to notice the carrier of a pair whose ends share an index.
    host.ip(&format!(
        "link set lo up
         link add eth0 index 100 type veth peer name eth0 index 101 netns {}
         link set eth0 up
         address add {HOST}/24 dev eth0
         address add {HOST_V6}/64 dev eth0 nodad
         route add default via 198.51.100.1
         route add ::/0 via 2001:db8:1::1",
        internet.network_path()
    ));
    internet.ip(&format!(
        "link set lo up
         link set eth0 up
         address add 198.51.100.1/24 dev eth0
         address add 2001:db8:1::1/64 dev eth0 nodad
         address add {WEB_V6}/128 dev lo nodad
         address add {OTHER_V6}/128 dev lo nodad
         address add {PRIVATE}/32 dev lo
         route add local 203.0.113.0/24 dev lo
         route add blackhole {DEAD}/32
         route add blackhole {DEAD_V6}/128"
    ));
}

pub(crate) fn write_etc(machine: &Machine, root: &Path, ca_pem: &str) {
    let hostname = nix::unistd::gethostname().unwrap();
    machine.write_etc("hosts", &format!("127.0.0.1 localhost {}\n::1 localhost\n", hostname.display()));
    machine.write_etc("resolv.conf", &format!("nameserver {DNS}\n"));
    machine.write_etc("nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n");
    machine.write_etc("ssl/certs/ca-certificates.crt", ca_pem);

    let (mut passwd, mut group, mut shadow) = (String::new(), String::new(), String::new());
    for (name, id) in [("root", 0), (USER, USER_ID), ("nobody", 65_534)] {
        passwd += &format!("{name}:x:{id}:{id}::{}:/bin/sh\n", root.join(name).display());
        group += &format!("{name}:x:{id}:\n");
        shadow += &format!("{name}:*:20000:0:99999:7:::\n");
    }
    let real_groups = fs::read_to_string("/etc/group").unwrap();
    group.extend(real_groups.lines().filter(|line| line.starts_with("tty:")).map(|line| format!("{line}\n")));
    machine.write_etc("passwd", &passwd);
    machine.write_etc("group", &group);
    machine.write_etc("shadow", &shadow);
    write_sudoers(
        machine,
        if crate::is_rootless() { "ALL=(ALL:ALL) !ALL" } else { "ALL=(ALL:ALL) NOPASSWD: ALL" },
    );
}

/// The defaults are Debian's, since each of them gets in a set-up helper's way.
pub(crate) fn write_sudoers(machine: &Machine, rights: &str) {
    let defaults =
        "Defaults env_reset, use_pty, secure_path=\"/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\"";
    machine.write_etc("sudoers", &format!("{defaults}\nroot ALL=(ALL:ALL) ALL\n{USER} {rights}\n"));
}
