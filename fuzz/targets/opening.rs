//! What a client's first bytes are taken for does not depend on how they arrive, and no name that rustls finds in
//! a ClientHello is missed.
#![no_main]

use openshell::proxy::detect::{Detector, Opening, Progress};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((step, mut bytes)) = input.split_first() else { return };
    let mut detector = Detector::default();
    bytes.chunks(usize::from(*step) + 1).for_each(|piece| _ = detector.feed(piece));
    assert_eq!(detector.progress(), Detector::default().feed(bytes));

    let mut acceptor = rustls::server::Acceptor::default();
    while acceptor.read_tls(&mut bytes).is_ok_and(|length| length > 0) {}
    if let Ok(Some(hello)) = acceptor.accept()
        && let Some(name) = hello.client_hello().server_name()
    {
        let expected = name.parse().map_or(Opening::Malformed, |name| Opening::Tls(Some(name)));
        assert!(
            [Progress::Known(expected), Progress::Known(Opening::Malformed)].contains(detector.progress())
        );
    }
});
