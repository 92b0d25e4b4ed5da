//! `config.yaml` gives settings that work, or plain problems; a proxy's password is never repeated.

use std::fs;

use openshell::{config::Settings, dns::NameTable, proxy::upstream::ParentProxy};
use openshell_fuzz::{HOME, assert_plain};

pub fn check(bytes: &[u8]) {
    fs::write(HOME.config(), bytes).unwrap();
    let settings = match Settings::load(&HOME) {
        Ok(settings) => settings,
        Err(error) => return assert_plain(&format!("{error:#}")),
    };
    assert!(settings.max_connections > 0 && settings.log.files > 0 && settings.log.file_size > 0);
    let stand_in = NameTable::open(settings.stand_ins, None).stand_in(&"a.example".parse().unwrap());
    assert!(settings.stand_ins.contains(&stand_in) && !stand_in.is_loopback() && !stand_in.is_multicast());
    match ParentProxy::configured(&settings) {
        // They are written into a request as they stand.
        Ok(parent) => {
            assert!(parent.and_then(|parent| parent.credentials).is_none_or(|value| value.to_str().is_ok()))
        }
        Err(error) => assert!(!format!("{error:#}").contains("hunter2")),
    }
}
