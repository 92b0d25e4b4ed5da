//! Answers a sandbox's DNS queries, and remembers which names each address was given for.

mod cache;
mod forwarder;
mod hosts;
mod journal;
mod name_table;
mod resolv_conf;
mod resolver;
mod responder;

pub use hosts::Hosts;
pub use name_table::NameTable;
pub use resolv_conf::ResolvConf;
pub use resolver::Resolver;
pub use responder::{Refused, Responder};
