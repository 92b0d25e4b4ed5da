//! What a user, a crash or another version may leave in the OpenShell home, or say to its gateway.
//! The first byte chooses the reader.
#![no_main]

mod control;
mod journal;
mod providers;
mod settings;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match input {
        [b'c', bytes @ ..] => settings::check(bytes),
        [b'j', bytes @ ..] => journal::check(bytes),
        [b'm', bytes @ ..] => control::check(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat()),
        [b'r', bytes @ ..] => control::check(bytes),
        [b'p', bytes @ ..] => providers::check(bytes),
        [b's', bytes @ ..] => providers::check_secret(bytes),
        _ => {}
    }
});
