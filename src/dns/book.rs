//! The addresses that one run was given, and the names that each was given for.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    net::{IpAddr, Ipv4Addr},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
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
    /// Every stand-in before this one is in use. A journal that lost a line leaves gaps after it.
    unused: Ipv4Addr,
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
            unused: Ipv4Addr::from_bits(block.network().to_bits() + 1),
            journal: None,
        };
        let text = path.as_deref().map(whole_lines).unwrap_or_default();
        let entries = text.lines().filter_map(|line| line.split_once(' '));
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

/// Reads a journal, and cuts off an unfinished last line, which would spoil the next.
fn whole_lines(path: &Path) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    let end = memchr::memrchr(b'\n', &bytes).map_or(0, |last| last + 1);
    if end < bytes.len() {
        let _ = File::options().write(true).open(path).and_then(|file| file.set_len(end as u64));
    }
    String::from_utf8_lossy(&bytes[..end]).into_owned()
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

    #[test]
    fn damage_to_the_journal_costs_only_the_damaged_lines() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("names");
        let open = || Book::open("192.0.2.0/28".parse().unwrap(), Some(path.clone()));
        fs::write(&path, b"192.0.2.1 \xff\n192.0.2.2 old.example\n192.0.2.3 unfini").unwrap();
        let names = ["a.example", "old.example", "b.example"].map(|name| name.parse::<Name>().unwrap());
        let mut book = open();
        let given = names.each_ref().map(|name| book.stand_in(name));
        assert_eq!(given.map(|address| address.octets()[3]), [1, 2, 3]);
        let mut book = open();
        assert_eq!(given.map(|address| book.names(address.into()).to_vec()).concat(), names);
    }

    #[test]
    fn a_server_cannot_rename_a_stand_in() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Book::open("192.0.2.0/28".parse().unwrap(), Some(folder.path().join("names")));
        let (mut book, refused) = (open(), "refused.example".parse().unwrap());
        let address = book.stand_in(&refused).into();
        book.bind(address, &"allowed.example".parse().unwrap());
        assert_eq!(open().names(address), [refused]);
    }
}
