//! What the kernel and a container engine report, with the parts that others choose.
//! The first byte chooses the reader.
#![no_main]

mod container;
mod mounts;
mod process;

use openshell::{
    capture::rootless::{origin_of_packet, socket_on_port},
    dns::{Hosts, ResolvConf},
    net::Name,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'a', bytes @ ..] => process::check_arguments(bytes),
        [b's', bytes @ ..] => process::check_stat(bytes),
        [b'g', bytes @ ..] => process::check_cgroup(bytes),
        [b'p', bytes @ ..] => check_dropped_packet(bytes),
        [b'm', bytes @ ..] => mounts::check(bytes),
        [b'o', bytes @ ..] => container::check(bytes),
        [b'r', bytes @ ..] => check_resolv_conf(bytes),
        [b'h', bytes @ ..] => {
            let hosts = Hosts::parse(&[bytes, b"\n192.0.2.1 last.test"].concat());
            assert!(hosts.get(&"last.test".parse().unwrap()).unwrap().contains(&[192, 0, 2, 1].into()));
        }
        _ => {}
    }
});

fn check_resolv_conf(bytes: &[u8]) {
    let conf = ResolvConf::parse(bytes);
    assert!((1..=3).contains(&conf.servers.len()) && conf.attempts > 0 && !conf.timeout.is_zero());
    conf.skipped.iter().for_each(|problem| openshell_fuzz::assert_plain(problem));
    // A container's search domains reach the gateway as text.
    conf.search.into_iter().flatten().for_each(|name| assert_eq!(name.as_str().parse::<Name>(), Ok(name)));
}

/// Whatever follows a UDP header changes nothing of what is reported.
fn check_dropped_packet(bytes: &[u8]) {
    origin_of_packet(bytes);
    socket_on_port(&String::from_utf8_lossy(bytes), 53);
    let header = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 0, 4, 192, 0, 2, 1, 0, 9, 1, 187];
    let origin = origin_of_packet(&[&header, bytes].concat()).unwrap();
    assert_eq!(origin.destination, ([192, 0, 2, 1], 443).into());
}
