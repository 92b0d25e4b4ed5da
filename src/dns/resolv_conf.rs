//! Reads resolv.conf as glibc does: a line that can't be used is skipped, and the rest still counts.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6},
    time::Duration,
};

use crate::{net::Name, os, os::text::clipped};

/// glibc's MAXNS.
const MAX_SERVERS: usize = 3;
const MAX_SEARCH_DOMAINS: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct ResolvConf {
    /// In the order in which they are asked. There is always one.
    pub servers: Vec<SocketAddr>,
    /// `None` if the file has no `search` or `domain` line.
    pub search: Option<Vec<Name>>,
    pub ndots: usize,
    /// For one try of one server.
    pub timeout: Duration,
    /// How many times the list of servers is gone through.
    pub attempts: usize,
    pub rotate: bool,
    pub edns0: bool,
    pub use_tcp: bool,
    pub no_aaaa: bool,
    /// What was left out and why, for `doctor`.
    pub skipped: Vec<String>,
}

impl ResolvConf {
    pub const PATH: &str = "/etc/resolv.conf";

    pub fn parse(bytes: &[u8]) -> Self {
        let mut conf = Self {
            servers: Vec::new(),
            search: None,
            ndots: 1,
            timeout: Duration::from_secs(5),
            attempts: 2,
            rotate: false,
            edns0: false,
            use_tcp: false,
            no_aaaa: false,
            skipped: Vec::new(),
        };
        for (index, line) in String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').lines().enumerate()
        {
            let words: Vec<_> =
                line.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])).collect();
            let problems = match words.as_slice() {
                [] | ["sortlist", ..] => Vec::new(),
                _ if line.starts_with(char::is_whitespace) => vec!["a keyword must start its line".into()],
                ["nameserver", address, ..] => conf.add_server(address).err().into_iter().collect(),
                ["domain", domain, ..] => conf.set_search(&[domain]),
                ["search", domains @ ..] if !domains.is_empty() => conf.set_search(domains),
                ["options", options @ ..] => {
                    options.iter().filter_map(|option| conf.set(option).err()).collect()
                }
                _ => vec![format!("{} is not a setting", quoted(line))],
            };
            conf.skipped.extend(problems.iter().map(|problem| format!("line {}: {problem}", index + 1)));
        }
        if conf.servers.is_empty() {
            conf.servers.push((Ipv4Addr::LOCALHOST, 53).into());
            conf.skipped.push("it names no server, so 127.0.0.1 is asked, as glibc does".into());
        }
        conf
    }

    /// The full names to try for `name`, in order.
    ///
    /// A name with two dots or more is tried as it stands first, whatever `ndots` says. The policy allowed that
    /// very name, and a wildcard record under a search domain must not take its place.
    pub fn candidates(&self, name: &Name) -> Vec<Name> {
        let searched =
            self.search.iter().flatten().filter_map(|domain| format!("{name}.{domain}").parse().ok());
        let mut candidates: Vec<_> = searched.collect();
        let stands_first = name.as_str().matches('.').count() >= self.ndots.min(2);
        candidates.insert(if stands_first { 0 } else { candidates.len() }, name.clone());
        candidates
    }

    fn add_server(&mut self, text: &str) -> Result<(), String> {
        let parse = || match text.split_once('%') {
            Some((address, zone)) => {
                let zone = zone.parse().ok().or_else(|| os::interface_index(zone))?;
                Some(SocketAddrV6::new(address.parse().ok()?, 53, 0, zone).into())
            }
            None => Some(SocketAddr::new(text.parse::<IpAddr>().ok()?, 53)),
        };
        match parse() {
            None => Err(format!("{} is not an address", quoted(text))),
            Some(_) if self.servers.len() == MAX_SERVERS => {
                Err("only the first three servers are asked".into())
            }
            Some(server) => {
                self.servers.push(server);
                Ok(())
            }
        }
    }

    /// The last `search` or `domain` line replaces the earlier ones.
    fn set_search(&mut self, domains: &[&str]) -> Vec<String> {
        let (search, mut problems) = (self.search.insert(Vec::new()), Vec::new());
        for domain in domains.iter().filter(|domain| **domain != ".").take(MAX_SEARCH_DOMAINS) {
            match domain.parse() {
                Ok(name) => search.push(name),
                Err(_) => problems.push(format!("{} is not a domain", quoted(domain))),
            }
        }
        problems
    }

    /// The bounds are glibc's. Options that change no answer, such as `trust-ad`, are passed over.
    fn set(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once(':').unwrap_or((option, ""));
        let number = || value.parse::<usize>().map_err(|_| format!("{} needs a number", quoted(option)));
        match name {
            "ndots" => self.ndots = number()?,
            "timeout" => self.timeout = Duration::from_secs(number()?.clamp(1, 30) as u64),
            "attempts" => self.attempts = number()?.clamp(1, 5),
            "rotate" => self.rotate = true,
            "edns0" => self.edns0 = true,
            "use-vc" => self.use_tcp = true,
            "no-aaaa" => self.no_aaaa = true,
            _ => {}
        }
        Ok(())
    }
}

fn quoted(text: &str) -> String {
    format!("{:?}", clipped(text.as_bytes(), 80))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(text: &str, name: &str) -> Vec<String> {
        ResolvConf::parse(text.as_bytes())
            .candidates(&name.parse().unwrap())
            .iter()
            .map(Name::to_string)
            .collect()
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let text = "domain (none)\r\nnameserver 192.0.2.1 # vpn\nnameserver dns.example\nlookup file bind\n\
            search ~corp.example lan\nnameserver fe80::1%1\noptions timeout:99 ndots:x trust-ad\n";
        let conf = ResolvConf::parse(text.as_bytes());
        assert_eq!(conf.servers, ["192.0.2.1:53", "[fe80::1%1]:53"].map(|server| server.parse().unwrap()));
        assert_eq!(
            (conf.search, conf.timeout.as_secs(), conf.ndots),
            (Some(vec!["lan".parse().unwrap()]), 30, 1)
        );
        let lines: Vec<_> = conf.skipped.iter().map(|problem| &problem[..6]).collect();
        assert_eq!(lines, ["line 1", "line 3", "line 4", "line 5", "line 7"]);
    }

    #[test]
    fn a_file_with_no_server_says_which_is_asked() {
        let conf = ResolvConf::parse(b"");
        assert!(conf.servers[0].ip().is_loopback() && conf.skipped[0].contains("127.0.0.1"));
    }

    #[test]
    fn the_search_list_is_tried_in_glibcs_order() {
        assert_eq!(candidates("search a.lan b.lan", "db"), ["db.a.lan", "db.b.lan", "db"]);
        assert_eq!(candidates("search a.lan\ndomain b.lan", "db.prod"), ["db.prod", "db.prod.b.lan"]);
        assert_eq!(candidates("search a.lan\noptions ndots:5", "db.prod"), ["db.prod.a.lan", "db.prod"]);
        assert_eq!(candidates("search a.lan\noptions ndots:5", "a.example.com")[0], "a.example.com");
    }
}
