//! HTTP from outside. The first byte chooses the reader, and the second how many bytes come in each read.
#![no_main]

mod client;
mod requests;
mod responses;
mod sign_in;
mod upstream_proxy;

use openshell::proxy::{Destination, http::Entry};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [reader, step, bytes @ ..] = input else { return };
    let step = usize::from(*step) + 1;
    let to = |target: &str, dialled| Destination { target: target.parse().unwrap(), dialled };
    let captured = || Entry::Plain(to("a.example:80", Some([192, 0, 2, 1].into())));
    let inspected = || Entry::Inspected(to("a.example:443", None));
    match reader {
        b'c' => requests::http1(captured, bytes, step),
        b't' => requests::http1(|| Entry::Plain(to("a.example:80", None)), bytes, step),
        b'i' => requests::http1(inspected, bytes, step),
        b'p' => requests::http1(|| Entry::Explicit(None), bytes, step),
        b'k' => requests::http1(|| Entry::Explicit(Some(requests::TOKEN.into())), bytes, step),
        b'2' => requests::http2(inspected(), bytes, step),
        b'r' => responses::http1(bytes, step),
        b'R' => responses::http2(bytes, step),
        b's' => sign_in::check(bytes),
        b'u' => upstream_proxy::check(bytes, step),
        _ => {}
    }
});

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}
