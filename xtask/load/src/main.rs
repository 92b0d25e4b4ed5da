//! The benchmark's client and server.
//!
//! ```text
//! load serve ADDRESS      streams on port 443, HTTP bodies on 80, and ADDRESS for every name on 53
//! load client NAME ROUTE  obeys one order a line, and answers each with a line
//! ```
//!
//! ROUTE is `direct`, `via=ADDR` (a relay that reads the SNI), `proxy=ADDR` (CONNECT), or `env` (CONNECT,
//! through `$HTTPS_PROXY`).

mod bodies;
mod client;
mod dns;
mod route;
mod server;
mod timing;
mod wire;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => server::serve(address.parse()?),
        ["client", name, route] => client::obey(name, route),
        _ => Err("usage: load serve ADDRESS | load client NAME ROUTE".into()),
    }
}
