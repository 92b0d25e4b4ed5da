//! A key goes only in its declared places, and no echo of them in a reply's headers brings it back.
//!
//! The input is a byte that chooses the key, a line with the target, and lines of headers.
#![no_main]

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, header::HeaderValue};
use openshell::credentials::{Place, Secret, Swap};
use percent_encoding::percent_decode;

const PLACEHOLDER: &str = "PH-1";
/// In every key, and the same in a URL.
const CORE: &str = "Zq7Xv";
const KEYS: [&str; 4] = ["sk-Zq7Xv", "12345:Zq7Xv", "Zq7Xv/+=&?#%41", "Zq7Xv\"<\\:>"];

/// As it stands, or in a word that is in Base64.
fn shows_key(bytes: &[u8]) -> bool {
    let shows = |bytes: &[u8]| bytes.windows(CORE.len()).any(|part| part == CORE.as_bytes());
    let mut words = bytes.split(|byte| *byte == b' ');
    shows(&percent_decode(bytes).collect::<Vec<_>>())
        || shows(bytes)
        || words.any(|word| BASE64_STANDARD.decode(word).is_ok_and(|word| shows(&word)))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, lines)) = input.split_first() else { return };
    let Some(given) = openshell_fuzz::request(lines) else { return };
    let target = given.uri().to_string();
    if shows_key(target.as_bytes()) || given.headers().values().any(|value| shows_key(value.as_bytes())) {
        return;
    }
    let key = KEYS[usize::from(*choice) % KEYS.len()];
    let places = [
        Place::Header("x-api-key".into()),
        Place::Header("authorization".into()),
        Place::Basic,
        Place::Query("key".into()),
        Place::Path("/bot".into()),
    ];
    let (mut swap, mut sent) = (Swap::new(PLACEHOLDER.into(), Secret::new(key).unwrap()), given.clone());
    if swap.apply(&mut sent, &places).is_err() {
        return;
    }
    let changed = sent.uri() != given.uri() || sent.headers() != given.headers();
    assert_eq!(changed, Swap::is_wanted(&given, &places, PLACEHOLDER));

    assert_eq!(sent.uri().authority(), given.uri().authority());
    let is_key =
        |text: Option<&str>| text.is_some_and(|text| percent_decode(text.as_bytes()).eq(key.bytes()));
    let [segments, pairs] = [
        [&given, &sent].map(|request| request.uri().path().split('/').collect::<Vec<_>>()),
        [&given, &sent].map(|request| request.uri().query().unwrap_or_default().split('&').collect()),
    ];
    assert!(segments[0].len() == segments[1].len() && pairs[0].len() == pairs[1].len());
    for (index, (old, new)) in segments[0].iter().zip(&segments[1]).enumerate() {
        assert!(old == new || (index == 1 && is_key(new.strip_prefix("bot"))));
    }
    assert!(pairs[0].iter().zip(&pairs[1]).all(|(old, new)| old == new || is_key(new.strip_prefix("key="))));
    for ((name, old), (_, new)) in given.headers().iter().zip(sent.headers()) {
        assert!(old == new || (new.is_sensitive() && (name == "x-api-key" || name == "authorization")));
    }

    let mut echo: HeaderMap = sent.headers().clone();
    let target = sent.uri().to_string();
    for spelling in [target.replace(':', "%3A"), target] {
        echo.append("location", HeaderValue::from_bytes(spelling.as_bytes()).unwrap());
    }
    let filled = |headers: &HeaderMap| headers.values().filter(|value| !value.is_empty()).count();
    let before = filled(&echo);
    swap.undo(&mut echo);
    assert_eq!(filled(&echo), before);
    assert!(!echo.values().any(|value| shows_key(value.as_bytes())), "{echo:?}");
});
