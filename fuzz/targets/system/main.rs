//! What the kernel and a container engine report, with the parts that others choose.
//! The first byte chooses the reader.
#![no_main]

mod container;
mod mounts;
mod process;

use openshell::{dns::search_domains, net::Name};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'a', bytes @ ..] => process::check_arguments(bytes),
        [b's', bytes @ ..] => process::check_stat(bytes),
        [b'g', bytes @ ..] => process::check_cgroup(bytes),
        [b'm', bytes @ ..] => mounts::check(bytes),
        [b'o', bytes @ ..] => container::check(bytes),
        [b'r', bytes @ ..] => {
            // They reach the gateway as text.
            search_domains(bytes)
                .into_iter()
                .for_each(|name| assert_eq!(name.as_str().parse::<Name>(), Ok(name)))
        }
        _ => {}
    }
});
