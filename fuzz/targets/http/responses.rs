//! A server's bytes give the same response however they arrive, and one that can't split into two when written.

use std::future::poll_fn;

use openshell::{
    net::http::{RequestHead, ResponseHead},
    proxy::http::{
        http1,
        http2::{Driver, PREFACE},
        message::{Broken, Framing, ResponseSource},
    },
    workload::{Budget, MemoryPool},
};

use crate::client::Client;

pub fn http1(bytes: &[u8], step: usize) {
    let read = |step| {
        let budget = Budget::new(&MemoryPool::default());
        let (mut reader, _) = http1::open(Box::new(Client::new(bytes, step)), &budget).unwrap();
        crate::block_on(response(&mut reader)).ok()
    };
    assert_eq!(read(step), read(usize::MAX));
}

/// The frames follow a server's empty settings.
pub fn http2(frames: &[u8], step: usize) {
    let server = Client::new(&[b"\0\0\0\x04\0\0\0\0\0", frames].concat(), step);
    let (driver, handle) =
        Driver::client(Box::new(server), PREFACE, &Budget::new(&MemoryPool::default())).unwrap();
    let request = RequestHead { method: "GET".into(), path: "/".into(), ..RequestHead::default() };
    let stream = handle.open(&request, Framing::Empty, false).unwrap();
    // It must end, since the server's bytes do.
    crate::block_on(futures_util::future::join(driver.run(drop), response(&mut &stream))).1.ok();
}

async fn response(server: &mut impl ResponseSource) -> Result<(ResponseHead, Vec<u8>), Broken> {
    let (head, framing) = poll_fn(|cx| server.poll_response(cx, "GET")).await?;
    let texts = head.headers.0.iter().flat_map(|(name, value)| [name, value]).chain([&head.reason]);
    assert!(!texts.flatten().any(|byte| *byte == b'\n'), "{head:?}");
    let (mut body, mut is_done) = (Vec::new(), framing == Framing::Empty);
    while !is_done {
        let chunk = poll_fn(|cx| server.poll_chunk(cx)).await?;
        body.extend_from_slice(chunk.data());
        is_done = chunk.is_last();
    }
    Ok((head, body))
}
