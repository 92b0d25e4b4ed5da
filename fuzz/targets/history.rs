//! Commands and their patterns, and the history's files. The first byte chooses the reader.
#![no_main]

use openshell::{
    credentials::Redactor,
    exec::Executed,
    history::{Record, decode, repository},
    os::text::is_unsafe,
    policy::CommandPattern,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input.get(1..).unwrap_or_default());
    let lines: Vec<_> = text.split('\n').map(String::from).collect();
    match input {
        // A pattern that matches a command still does with one more operand.
        [b'p', ..] => {
            if let Ok(pattern) = lines[0].parse::<CommandPattern>()
                && pattern.matches("git", &lines[1..])
            {
                assert!(pattern.matches("git", &[&lines[1..], &["more".into()]].concat()));
            }
        }
        // Whatever comes before it, a password goes, and no word does.
        [b'k', ..] if !text.contains("S3CRET") => {
            let words = Redactor::default().words(&[&lines[..], &["--password=S3CRET".into()]].concat());
            assert!(words.len() == lines.len() + 1 && !words.concat().contains("S3CRET"));
        }
        // No entry leads out of its folder.
        [b't', bytes @ ..] => {
            for entry in decode(bytes).unwrap_or_default() {
                assert_eq!(std::path::Path::new(entry.name()).file_name(), Some(entry.name()));
            }
        }
        [b'i', bytes @ ..] => _ = repository::staged(bytes),
        [b'r', bytes @ ..] => {
            if let Some(record) = Record::parse(bytes) {
                assert!(record.snapshots.iter().all(|(root, ..)| *root < record.began.roots.len()));
            }
        }
        [b'e', bytes @ ..] => {
            if let Ok(executed) = serde_json::from_slice::<Executed>(bytes) {
                assert!(!executed.to_string().contains(is_unsafe));
            }
        }
        _ => {}
    }
});
