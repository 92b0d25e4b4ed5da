//! A host, a target or a pattern that parses is printed as plain text that parses to itself.
#![no_main]

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use openshell::{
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
    let _ = (PortSet::parse_range(text), text.parse::<Publish>(), text.parse::<Bind>());
});
