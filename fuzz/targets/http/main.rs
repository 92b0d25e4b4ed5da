//! HTTP from outside. The first byte chooses the reader, and the second how many bytes come in each read.
#![no_main]

mod client;
mod requests;
mod sign_in;
mod upstream_proxy;

use openshell::proxy::{destination::Destination, http::Door};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [reader, step, bytes @ ..] = input else { return };
    let step = usize::from(*step) + 1;
    let to = |target: &str, dialled| Destination { target: target.parse().unwrap(), dialled };
    let captured = || Door::Stream(to("a.example:80", Some([192, 0, 2, 1].into())));
    let inspected = || Door::Inspected(to("a.example:443", None));
    match reader {
        b'c' => requests::http1(captured, bytes, step),
        b't' => requests::http1(|| Door::Stream(to("a.example:80", None)), bytes, step),
        b'i' => requests::http1(inspected, bytes, step),
        b'p' => requests::http1(|| Door::Explicit(None), bytes, step),
        b'k' => requests::http1(|| Door::Explicit(Some(requests::TOKEN.into())), bytes, step),
        b'2' => requests::http2(inspected(), bytes, step),
        b's' => sign_in::check(bytes),
        b'u' => upstream_proxy::check(bytes, step),
        _ => {}
    }
});
