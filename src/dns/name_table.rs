//! The addresses that one run was given, and the names that each was given for.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use ipnet::Ipv4Net;
use lru::LruCache;

use super::journal::Journal;
use crate::net::{Host, Name};

/// How many real addresses are kept, and how many stand-ins. The least recently used is evicted.
const ADDRESSES: usize = 32_768;
const NAMES_PER_ADDRESS: usize = 32;

pub struct NameTable {
    block: Ipv4Net,
    /// The latest name is first.
    real: LruCache<IpAddr, Vec<Name>>,
    stand_ins: LruCache<Ipv4Addr, Name>,
    by_name: HashMap<Name, Ipv4Addr>,
    /// Every stand-in before this one is in use. A journal that lost a line leaves gaps after it.
    unused: Ipv4Addr,
    journal: Option<Journal>,
}

impl NameTable {
    /// With a `path`, it is kept in a journal there, and starts with what that holds.
    pub fn open(block: Ipv4Net, path: Option<PathBuf>) -> Self {
        let mut table = Self {
            block,
            real: LruCache::unbounded(),
            stand_ins: LruCache::unbounded(),
            by_name: HashMap::new(),
            unused: Ipv4Addr::from_bits(block.network().to_bits() + 1),
            journal: None,
        };
        let (journal, entries) = path.map(Journal::open).unzip();
        for (address, name) in entries.unwrap_or_default() {
            match address {
                IpAddr::V4(v4) if block.contains(&v4) => table.assign(v4, &name),
                address => table.bind(address, &name),
            }
        }
        table.journal = journal;
        table
    }

    /// The latest first.
    pub fn names(&mut self, address: IpAddr) -> &[Name] {
        match address {
            IpAddr::V4(v4) if self.block.contains(&v4) => {
                self.stand_ins.get(&v4).map_or(&[], std::slice::from_ref)
            }
            address => self.real.get(&address).map_or(&[], Vec::as_slice),
        }
    }

    /// The latest name for which the run was given the address, or else the address.
    pub fn host_at(&mut self, address: IpAddr) -> Host {
        self.names(address).first().cloned().map_or(address.into(), Host::Name)
    }

    /// Whether the run was given this real address for the name.
    pub fn gave(&mut self, address: IpAddr, name: &Name) -> bool {
        self.real.get(&address).is_some_and(|names| names.contains(name))
    }

    /// Nothing is written from now on. Dropping the result waits for the lines that are still queued.
    pub fn detach_journal(&mut self) -> impl Sized + use<> {
        self.journal.take()
    }

    /// Notes that a real address was given for a name.
    pub fn bind(&mut self, address: IpAddr, name: &Name) {
        // A server may give any address, and in the journal this one would pass for a stand-in.
        if matches!(address, IpAddr::V4(v4) if self.block.contains(&v4)) {
            return;
        }
        let names = self.real.get_or_insert_mut(address, Vec::new);
        if names.first() != Some(name) {
            names.retain(|other| other != name);
            names.truncate(NAMES_PER_ADDRESS - 1);
            names.insert(0, name.clone());
            if self.real.len() > ADDRESSES {
                self.real.pop_lru();
            }
            self.note(address, name);
        }
    }

    pub fn stand_in(&mut self, name: &Name) -> Ipv4Addr {
        if let Some(address) = self.by_name.get(name) {
            self.stand_ins.promote(address);
            return *address;
        }
        let full = self.stand_ins.len() >= ADDRESSES.min((1 << (32 - self.block.prefix_len())) - 2);
        while !full && self.stand_ins.contains(&self.unused) {
            self.unused = Ipv4Addr::from_bits(self.unused.to_bits() + 1);
        }
        let address = self.stand_ins.peek_lru().filter(|_| full).map_or(self.unused, |(address, _)| *address);
        self.assign(address, name);
        address
    }

    fn assign(&mut self, address: Ipv4Addr, name: &Name) {
        if let Some(evicted) = self.stand_ins.put(address, name.clone()) {
            self.by_name.remove(&evicted);
        }
        self.by_name.insert(name.clone(), address);
        self.note(address.into(), name);
    }

    fn note(&mut self, address: IpAddr, name: &Name) {
        let Some(journal) = &mut self.journal else { return };
        if journal.lines < 4 * ADDRESSES {
            return journal.append(address, name);
        }
        let real = self
            .real
            .iter()
            .rev()
            .flat_map(|(address, names)| names.iter().rev().map(move |name| (*address, name)));
        let stand_ins = self.stand_ins.iter().rev().map(|(address, name)| (IpAddr::V4(*address), name));
        journal.replace(real.chain(stand_ins));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_are_reused_oldest_first_and_outlive_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let open = || NameTable::open("192.0.2.0/28".parse().unwrap(), Some(folder.path().join("names")));
        let name = |n: usize| format!("n{n}.example").parse::<Name>().unwrap();
        let mut table = open();
        let given: Vec<_> = (0..14).map(|n| table.stand_in(&name(n))).collect();
        assert_eq!(table.stand_in(&name(0)), given[0]);
        assert_eq!(table.stand_in(&name(14)), given[1]);
        let shared = "203.0.113.1".parse().unwrap();
        [1, 2, 1].into_iter().for_each(|n| table.bind(shared, &name(n)));
        drop(table);
        let mut table = open();
        assert_eq!(table.names(given[1].into()), [name(14)]);
        assert_eq!(table.names(shared), [name(1), name(2)]);
    }

    #[test]
    fn damage_to_the_journal_costs_only_the_damaged_lines() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("names");
        let open = || NameTable::open("192.0.2.0/28".parse().unwrap(), Some(path.clone()));
        std::fs::write(&path, b"192.0.2.1 \xff\n192.0.2.2 old.example\n192.0.2.3 unfini").unwrap();
        let names = ["a.example", "old.example", "b.example"].map(|name| name.parse::<Name>().unwrap());
        let mut table = open();
        let given = names.each_ref().map(|name| table.stand_in(name));
        assert_eq!(given.map(|address| address.octets()[3]), [1, 2, 3]);
        drop(table);
        let mut table = open();
        assert_eq!(given.map(|address| table.names(address.into()).to_vec()).concat(), names);
    }

    #[test]
    fn a_server_cannot_rename_a_stand_in() {
        let folder = tempfile::tempdir().unwrap();
        let open = || NameTable::open("192.0.2.0/28".parse().unwrap(), Some(folder.path().join("names")));
        let (mut table, refused) = (open(), "refused.example".parse().unwrap());
        let address = table.stand_in(&refused).into();
        table.bind(address, &"allowed.example".parse().unwrap());
        drop(table);
        assert_eq!(open().names(address), [refused]);
    }
}
