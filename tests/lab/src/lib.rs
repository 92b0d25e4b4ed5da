//! A private world for end-to-end tests: a *host* where `openshell` runs, and an *internet* whose
//! servers record what reaches them. Both are namespaces with no route out. Labs share nothing, so
//! tests run in parallel. Every wait is bounded, and every failure is a panic that says what was seen.
//!
//! ```text
//! let lab = Lab::new(binary);
//! lab.allow(&["api.example.com"]);
//! lab.run("curl -sS https://api.example.com/").ok();
//! lab.run("curl -sS https://other.example.com/").fails();
//! assert_eq!(lab.denied("other.example.com", 443)["trigger"], "curl");
//! lab.internet.assert_never_saw("other.example.com");
//! ```

pub mod address;
mod cgroup;
mod command;
mod engine;
mod guest;
mod install;
pub mod internet;
mod log;
mod machine;
mod process;
mod setup;
mod wait;

use std::ops::Deref;
use std::path::Path;

pub use cgroup::Cgroup;
pub use command::{Cmd, Output, PATH};
pub use engine::Engine;
pub use guest::Guest;
pub use install::Install;
pub use internet::Internet;
pub use machine::Machine;
pub use nix::sys::signal::Signal;
pub use process::{Process, is_alive, kill};
pub use setup::{USER, USER_ID};
pub use wait::{PATIENCE, eventually, wait_for};

/// Whether this pass of the tests is for the rootless back end, and not for eBPF.
pub fn is_rootless() -> bool {
    std::env::var_os("LAB_ROOTLESS").is_some()
}

/// An [`Install`] of `openshell` (whose methods it has) on a host that is wired to an [`Internet`].
pub struct Lab {
    pub host: Machine,
    pub internet: Internet,
    install: Install,
}

impl Lab {
    /// A lab whose commands run as root. Its policy allows no host and grants the work folder.
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self::build(binary.as_ref(), 0)
    }

    /// A lab whose commands and files belong to [`USER`], who may use sudo without a password, except in the rootless pass.
    pub fn for_user(binary: impl AsRef<Path>) -> Self {
        Self::build(binary.as_ref(), USER_ID)
    }

    /// Sets what sudo allows [`USER`], as the right side of a sudoers line: `ALL=(ALL) ALL`.
    pub fn sudo_rights(&self, rights: &str) {
        setup::write_sudoers(&self.host, rights);
    }

    fn build(binary: &Path, uid: u32) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "the lab needs root: cargo xtask test");
        let mut install = Install::owned_by(binary, Some(uid));
        let (host, far) = (Machine::new(install.root()), Machine::new(install.root()));
        setup::wire(&host, &far);
        let internet = Internet::start(far);
        for machine in [&host, &internet.machine] {
            setup::write_etc(machine, install.root(), &internet.ca_pem());
        }
        install.write("ca.pem", internet.ca_pem());
        install.move_to(host.clone());
        install.write_home("config.yaml", "");
        Self { host, internet, install }
    }
}

impl Deref for Lab {
    type Target = Install;

    fn deref(&self) -> &Install {
        &self.install
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the end of the log\n{}--- the internet\n{}",
                self.log_tail(),
                self.internet.summary()
            );
        }
        if self.home_path("state/gateway.sock").exists() {
            self.openshell("stop --force").spawn().finish_quietly();
        }
        self.host.end_processes();
        self.internet.machine.end_processes();
    }
}
