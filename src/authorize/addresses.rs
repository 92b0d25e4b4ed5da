//! The addresses and ports that no rule opens by accident: this machine's, the gateway's and the stand-ins.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use ipnet::Ipv4Net;
use parking_lot::Mutex;

const REFRESH: Duration = Duration::from_secs(1);

pub struct LocalAddresses {
    stand_ins: Ipv4Net,
    /// The dashboard's and the explicit proxy's.
    gateway_ports: Vec<u16>,
    interfaces: Mutex<Option<(Instant, Vec<IpAddr>)>>,
}

impl LocalAddresses {
    pub fn new(stand_ins: Ipv4Net, gateway_ports: Vec<u16>) -> Self {
        Self { stand_ins, gateway_ports, interfaces: Mutex::default() }
    }

    pub fn is_stand_in(&self, address: IpAddr) -> bool {
        matches!(address, IpAddr::V4(v4) if self.stand_ins.contains(&v4))
    }

    pub fn is_gateway_port(&self, port: u16) -> bool {
        self.gateway_ports.contains(&port)
    }

    /// Whether the address is one of this machine's. When that can't be found out, it is.
    pub fn is_own(&self, address: IpAddr) -> bool {
        let mut cached = self.interfaces.lock();
        if cached.as_ref().is_none_or(|(at, _)| at.elapsed() > REFRESH) {
            match crate::os::own_addresses() {
                Ok(addresses) => *cached = Some((Instant::now(), addresses)),
                Err(error) => tracing::debug!("can't list this machine's addresses: {error}"),
            }
        }
        address.is_loopback()
            || address.is_unspecified()
            || cached.as_ref().is_none_or(|(_, own)| own.contains(&address))
    }
}
