//! The addresses that one run was given, and the names that each was given for.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    net::{IpAddr, Ipv4Addr},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use ipnet::Ipv4Net;
use lru::LruCache;

use crate::net::Name;

/// Of each kind, real and stand-in. Past it the least recently used goes.
const ADDRESSES: usize = 32_768;
const NAMES_PER_ADDRESS: usize = 32;

pub struct Book {
    block: Ipv4Net,
    /// The latest name is first.
    real: LruCache<IpAddr, Vec<Name>>,
    stand_ins: LruCache<Ipv4Addr, Name>,
    by_name: HashMap<Name, Ipv4Addr>,
    journal: Option<Journal>,
}

/// Lines of `ADDRESS NAME`, from which the next gateway rebuilds the book.
struct Journal {
    path: PathBuf,
    file: Option<File>,
    lines: usize,
}

impl Book {
    pub fn open(block: Ipv4Net, path: Option<PathBuf>) -> Self {
        let mut book = Self {
            block,
            real: LruCache::unbounded(),
            stand_ins: LruCache::unbounded(),
            by_name: HashMap::new(),
            journal: None,
        };
        let text = path.as_ref().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let entries = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
        for (address, name) in
            entries.filter_map(|(address, name)| address.parse().ok().zip(name.parse().ok()))
        {
            match address {
                IpAddr::V4(v4) if block.contains(&v4) => book.assign(v4, &name),
                address => book.bind(address, &name),
            }
        }
        book.journal = path.map(|path| Journal { path, file: None, lines: text.lines().count() });
        book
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

    /// Notes that a real address was given for a name.
    pub fn bind(&mut self, address: IpAddr, name: &Name) {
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
        let unused = Ipv4Addr::from_bits(self.block.network().to_bits() + 1 + self.stand_ins.len() as u32);
        let address = self.stand_ins.peek_lru().filter(|_| full).map_or(unused, |(address, _)| *address);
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

    /// A failed write costs only the names after a crash, and an address with no name is denied.
    fn note(&mut self, address: IpAddr, name: &Name) {
        let Some(journal) = &mut self.journal else { return };
        journal.lines += 1;
        if journal.lines > 4 * ADDRESSES {
            let real = self
                .real
                .iter()
                .rev()
                .flat_map(|(address, names)| names.iter().rev().map(move |name| (*address, name)));
            let stand_ins = self.stand_ins.iter().rev().map(|(address, name)| (IpAddr::V4(*address), name));
            let text: String =
                real.chain(stand_ins).map(|(address, name)| format!("{address} {name}\n")).collect();
            let fresh = journal.path.with_extension("names-new");
            let _ = fs::write(&fresh, text).and_then(|()| fs::rename(&fresh, &journal.path));
            (journal.file, journal.lines) = (None, 0);
        }
        if journal.file.is_none() {
            journal.file = File::options().create(true).append(true).mode(0o600).open(&journal.path).ok();
        }
        let _ =
            journal.file.as_ref().map(|mut file| file.write_all(format!("{address} {name}\n").as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_are_reused_oldest_first_and_outlive_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Book::open("192.0.2.0/28".parse().unwrap(), Some(folder.path().join("names")));
        let name = |n: usize| format!("n{n}.example").parse::<Name>().unwrap();
        let mut book = open();
        let given: Vec<_> = (0..14).map(|n| book.stand_in(&name(n))).collect();
        assert_eq!(book.stand_in(&name(0)), given[0]);
        assert_eq!(book.stand_in(&name(14)), given[1]);
        let shared = "203.0.113.1".parse().unwrap();
        [1, 2, 1].into_iter().for_each(|n| book.bind(shared, &name(n)));
        let mut book = open();
        assert_eq!(book.names(given[1].into()), [name(14)]);
        assert_eq!(book.names(shared), [name(1), name(2)]);
    }
}
