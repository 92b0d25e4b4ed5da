mod deciding;
mod editing;
mod hints;
mod parsing;

use std::sync::Arc;

use super::*;

pub fn folder(files: &[(&str, &str)]) -> Folder {
    let texts = files.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    Folder { texts, frozen: true, ..Folder::new("/nowhere".as_ref()) }
}

pub fn policy(text: &str) -> Arc<Policy> {
    let loaded = folder(&[(MAIN, text)]).load();
    loaded.valid().unwrap_or_else(|problems| panic!("{problems}\n{text}")).get(None).unwrap().clone()
}

pub fn probe(target: &str) -> Probe {
    Probe::new(target.parse().unwrap())
}

pub fn outcome(policy: &Policy, target: &str) -> Outcome {
    policy.network.probe(&probe(target), false).outcome
}
