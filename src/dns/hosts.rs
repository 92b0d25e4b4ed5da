//! /etc/hosts.

use std::{collections::HashMap, net::IpAddr};

use crate::net::Name;

#[derive(Default)]
pub struct Hosts(HashMap<Name, Vec<IpAddr>>);

impl Hosts {
    pub const PATH: &str = "/etc/hosts";

    /// A line with no valid address, or a name that is not valid, is passed over.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut hosts = Self::default();
        for line in String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            let Some(address) = words.next().and_then(|word| word.parse().ok()) else { continue };
            for name in words.filter_map(|word| word.parse().ok()) {
                let addresses = hosts.0.entry(name).or_default();
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        hosts
    }

    pub fn get(&self, name: &Name) -> Option<&[IpAddr]> {
        self.0.get(name).map(Vec::as_slice)
    }
}
