//! After any damage to a run's journal of names, new names get stand-ins of their own, and keep them
//! through the next restart.

use std::{collections::HashSet, fs};

use openshell::{dns::NameTable, net::Name};
use openshell_fuzz::HOME;

pub fn check(bytes: &[u8]) {
    let (path, block) = (HOME.run_file("run", "names"), "192.0.2.0/28".parse().unwrap());
    fs::write(&path, bytes).unwrap();
    let mut table = NameTable::open(block, Some(path.clone()));
    let names = ["one.new.test", "two.new.test", "three.new.test"].map(|name| name.parse::<Name>().unwrap());
    let given = names.each_ref().map(|name| table.stand_in(name));
    assert!(given.iter().all(|address| block.contains(address)));
    assert_eq!(HashSet::from(given).len(), given.len());
    // A server may give any address for an allowed name.
    table.bind(given[0].into(), &"real.test".parse().unwrap());
    drop(table.detach_journal());
    for mut table in [table, NameTable::open(block, Some(path))] {
        for (name, address) in names.iter().zip(given) {
            assert_eq!(table.names(address.into()), std::slice::from_ref(name));
        }
    }
}
