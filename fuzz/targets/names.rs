//! A host, a target or a pattern that parses is printed as plain text that parses to itself.
//! Ports, `--publish` and `--env` keep their meaning too.
#![no_main]

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use openshell::{
    cli::CommandLine,
    net::{PortSet, Target},
    policy::HostPattern,
    sandbox::{Publish, view::Bind},
};

fn round_trip<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert!(value.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
    assert_eq!(value.to_string().parse::<T>().unwrap(), value);
    Some(value)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (first, second) = text.split_once(' ').unwrap_or((text, text));
    if let (Some(pattern), Some(target)) = (round_trip::<HostPattern>(first), round_trip::<Target>(second)) {
        let _ = (pattern.matches(&target.host), pattern.breadth());
    }
    if let Ok(ports) = PortSet::parse_range(text) {
        assert!(*ports.start() > 0);
        assert_eq!(PortSet::parse_range(&format!("{}-{}", ports.start(), ports.end())), Ok(ports));
    }
    if let Ok(publish) = text.parse::<Publish>() {
        assert_eq!(format!("{}:{}", publish.outside, publish.inside).parse(), Ok(publish));
        // Only an address that is written out opens a port to other machines.
        assert!(publish.outside.ip().is_loopback() || text.contains(['.', '[']));
    }
    if text.parse::<Bind>().is_ok() {
        assert!(!text.starts_with(':') && text.matches(':').count() <= 2);
    }
    if let Ok((_, variables)) = (CommandLine { env: vec![text.into()], words: vec!["true".into()] }).split() {
        let (name, value) = variables.first_key_value().unwrap();
        assert!(!name.is_empty() && !name.as_encoded_bytes().contains(&b'='));
        assert!(name == text || format!("{}={}", name.display(), value.display()) == text);
    }
});
