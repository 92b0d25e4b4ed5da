//! OpenShell confines a program to the hosts, files and variables that its policy lists.
//!
//! `docs/architecture.md` follows one connection through these modules.

pub mod net;
