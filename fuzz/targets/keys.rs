//! A key goes only in its declared places, and no echo of them in a reply's headers brings it back.
//!
//! The input is a byte that chooses the key, a line with the target, and lines of headers.
#![no_main]

use openshell::credentials::{KeyLocation, Secret, Swap};
use percent_encoding::percent_decode;

const PLACEHOLDER: &str = "PH-1";
/// What is in every key, and then its Base64 at each of the three offsets.
const CORE: [&str; 4] = ["Zq7Xv", "WnE3WH", "pxN1h2", "acTdYd"];
const KEYS: [&str; 4] = ["sk-Zq7Xv", "12345:Zq7Xv", "Zq7Xv/+=&?#%41", "Zq7Xv\"<\\:>"];

/// As it stands, or in Base64.
fn shows_key(bytes: &[u8]) -> bool {
    let shows = |bytes: &[u8]| {
        let has = |text: &&str| bytes.windows(text.len()).any(|part| part == text.as_bytes());
        CORE.iter().any(has)
    };
    shows(&percent_decode(bytes).collect::<Vec<_>>()) || shows(bytes)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, lines)) = input.split_first() else { return };
    let Some(given) = openshell_fuzz::request(lines) else { return };
    if shows_key(given.path.as_bytes()) || given.headers.0.iter().any(|(_, value)| shows_key(value)) {
        return;
    }
    let key = KEYS[usize::from(*choice) % KEYS.len()];
    let places = [
        KeyLocation::Header("x-api-key".into()),
        KeyLocation::Header("authorization".into()),
        KeyLocation::Basic,
        KeyLocation::Query("key".into()),
        KeyLocation::Path("/bot".into()),
    ];
    let (mut swap, mut sent) = (Swap::new(PLACEHOLDER.into(), Secret::new(key).unwrap()), given.clone());
    swap.apply(&mut sent, &places);

    assert_eq!(sent.authority, given.authority);
    let is_key =
        |text: Option<&str>| text.is_some_and(|text| percent_decode(text.as_bytes()).eq(key.bytes()));
    let targets = [&given.path, &sent.path].map(|target| target.split_once('?').unwrap_or((target, "")));
    let segments = targets.map(|(path, _)| path.split('/').collect::<Vec<_>>());
    let pairs = targets.map(|(_, query)| query.split('&').collect::<Vec<_>>());
    assert!(segments[0].len() == segments[1].len() && pairs[0].len() == pairs[1].len());
    for (index, (old, new)) in segments[0].iter().zip(&segments[1]).enumerate() {
        assert!(old == new || (index == 1 && is_key(new.strip_prefix("bot"))));
    }
    assert!(pairs[0].iter().zip(&pairs[1]).all(|(old, new)| old == new || is_key(new.strip_prefix("key="))));
    for ((name, old), (_, new)) in given.headers.0.iter().zip(&sent.headers.0) {
        assert!(old == new || matches!(&name.to_ascii_lowercase()[..], b"x-api-key" | b"authorization"));
    }

    let mut echo = sent.headers.clone();
    for spelling in [sent.path.replace(':', "%3A"), sent.path] {
        echo.append("location", spelling);
    }
    swap.undo(&mut echo);
    assert!(!echo.0.iter().any(|(_, value)| shows_key(value)), "{echo:?}");
});
