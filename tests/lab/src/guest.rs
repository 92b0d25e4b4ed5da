//! A container with no engine: a machine that the host routes for, and a cgroup.

use std::fs;
use std::path::PathBuf;

use crate::address::{GUEST, GUEST_V6, HOST, HOST_V6};
use crate::{Cgroup, Cmd, Lab, Machine, Process, setup};

pub struct Guest {
    pub machine: Machine,
    pub cgroup: Cgroup,
    work: PathBuf,
}

impl Guest {
    /// The options of `setpriv` that leave a process with no privilege.
    pub const HARMLESS: &str = "--reuid 65534 --regid 65534 --clear-groups --bounding-set -all";

    /// It reaches the whole of the lab's internet, and can be reached from there.
    pub fn new(lab: &Lab) -> Self {
        let machine = Machine::new(lab.root());
        setup::write_etc(&machine, lab.root(), &lab.internet.ca_pem());
        lab.host.enter(|| {
            for switch in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
                fs::write(format!("/proc/sys/net/{switch}"), "1").unwrap();
            }
        });
        lab.host.ip(&format!(
            "link add guest index 102 type veth peer name eth0 index 103 netns {}
             link set guest up
             address add 172.30.0.1/24 dev guest
             address add 2001:db8:3::1/64 dev guest nodad",
            machine.network_path()
        ));
        machine.ip(&format!(
            "link set lo up
             link set eth0 up
             address add {GUEST}/24 dev eth0
             address add {GUEST_V6}/64 dev eth0 nodad
             route add default via 172.30.0.1
             route add ::/0 via 2001:db8:3::1"
        ));
        lab.internet.machine.ip(&format!("route add {GUEST} via {HOST}\nroute add {GUEST_V6} via {HOST_V6}"));
        Self { machine, cgroup: Cgroup::new(lab, "guest"), work: lab.work.clone() }
    }

    /// A command in its network and its cgroup, with no privilege.
    pub fn command(&self, line: &str) -> Cmd {
        self.command_on(&self.machine, &format!("setpriv {} {line}", Self::HARMLESS))
    }

    /// A command as root in its cgroup, on any machine.
    pub fn command_on(&self, machine: &Machine, line: &str) -> Cmd {
        let join = machine.command("sh -c").arg(r#"echo $$ > "$0/cgroup.procs" && exec "$@""#);
        line.split_whitespace().fold(join.arg(&self.cgroup.folder), Cmd::arg).dir(&self.work)
    }

    /// As [`Install::agent`](crate::Install::agent).
    #[track_caller]
    pub fn agent(&self) -> Process {
        let mut agent = self.command("python3 -uBc").arg("from probe import *\nobey()").spawn();
        agent.expect("ready\n");
        agent
    }
}
