//! Answers a sandbox's DNS queries, and remembers which names each address was given for.

mod answer;
mod book;
mod upstream;

pub use answer::{Refused, Resolver};
pub use book::Book;
pub use upstream::{Upstream, search_domains};
