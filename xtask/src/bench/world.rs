//! A lab whose host has a second cable, to a machine that runs only the benchmark's server. The lab's own
//! internet records every packet, which would be measured too.

use std::fs;
use std::ops::Deref;

use anyhow::Result;
use lab::{Cmd, Lab, Process};

use super::Bench;

pub const NAME: &str = "bench.example.com";
pub const SERVER: &str = "192.0.2.130";
const HOST: &str = "192.0.2.129";
const CABLE: &str = "192.0.2.128/25";
/// On the cable, both ways, whoever dials.
const OUTER_CONGESTION: &str = "cubic";
/// Between a client and a peer, as between a run and the gateway.
const INNER_CONGESTION: &str = "reno";

pub struct World {
    server: Process,
    lab: Lab,
}

impl World {
    /// Its policy allows [`NAME`]. No gateway is up yet.
    pub fn new(bench: &Bench) -> Result<Self> {
        let lab = Lab::new(&bench.programs.openshell);
        lab.command("cp").arg(&bench.programs.load).arg("load").ok();
        let mut server = lab.command(&format!("unshare --net ./load serve {SERVER}")).spawn();
        server.expect("ready\n");
        let world = Self { server, lab };
        let end = |address| {
            format!(
                "link set bench up
                 address add {address}/25 dev bench noprefixroute
                 route add {CABLE} dev bench congctl lock {OUTER_CONGESTION}\n"
            )
        };
        let far = world.server.pid();
        world.host.ip(&format!("link add bench index 200 type veth peer name bench index 201 netns {far}"));
        world.host.ip(&end(HOST));
        world.on_server("ip -batch -").input(format!("link set lo up\n{}", end(SERVER))).ok();
        world.host.enter(|| {
            fs::write("/proc/sys/net/ipv4/tcp_congestion_control", INNER_CONGESTION)?;
            fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1")
        })?;
        world.host.write_etc("resolv.conf", &format!("nameserver {SERVER}\n"));
        world.allow(&[NAME]);
        Ok(world)
    }

    /// A command in the server's network.
    pub fn on_server(&self, line: &str) -> Cmd {
        self.command(&format!("nsenter --net --target {} {line}", self.server.pid()))
    }
}

impl Deref for World {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}
