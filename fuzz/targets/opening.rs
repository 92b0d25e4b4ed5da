//! What a client's first bytes are taken for does not depend on how they arrive.
#![no_main]

use openshell::proxy::sniff::{Opening, Sniffer};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((step, bytes)) = input.split_first() else { return };
    let mut sniffer = Sniffer::default();
    let in_pieces = bytes.chunks(usize::from(*step) + 1).find_map(|piece| sniffer.feed(piece));
    let whole = Sniffer::default().feed(bytes);
    // Rubbish after a hello may be seen sooner or later.
    assert!(in_pieces == whole || [&in_pieces, &whole].contains(&&Some(Opening::Malformed)));
});
