//! A stream of control messages ends in an error, and each that is read is sent on as itself.

use std::{io::Write, net::Shutdown};

use openshell::{api::control::Request, os::channel::Channel};
use serde_json::to_value;

pub fn check(bytes: &[u8]) {
    // More might not fit in the pair's buffer.
    let bytes = &bytes[..bytes.len().min(16 << 10)];
    let (mut client, gateway) = Channel::pair().unwrap();
    client.0.write_all(bytes).and(client.0.shutdown(Shutdown::Write)).unwrap();
    while let Ok((request, descriptors)) = gateway.receive::<Request>() {
        assert!(descriptors.is_empty());
        gateway.send(&request, &[]).unwrap();
        let (again, _) = client.receive::<Request>().unwrap();
        assert_eq!(to_value(again).unwrap(), to_value(request).unwrap());
    }
}
