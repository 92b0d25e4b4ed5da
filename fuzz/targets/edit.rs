//! An edit of a valid policy is refused, or adds its rule and changes nothing else.
#![no_main]

use openshell::{
    policy::{Action, Folder, MAIN, NewRule},
    yaml::edit::{append, remove},
};

fn rules(text: &str) -> Option<Vec<NewRule>> {
    let folder = Folder {
        texts: [(MAIN.into(), text.into())].into(),
        frozen: true,
        ..Folder::new("/nowhere".as_ref())
    };
    Some(folder.load().set?.get(None).ok()?.network.rules.iter().map(|rule| NewRule::from(&**rule)).collect())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(before) = rules(text) else { return };
    let new = NewRule::parse(Action::Allow, "added.by.the.fuzzer.example").unwrap();
    remove(text, &["network", "allow"], |_| true);
    // An edit that does not load, or lacks the rule, is caught before it is written.
    let after = append(text, &["network", "allow"], &[new.item()]).and_then(|edited| rules(&edited));
    if let Some(mut after) = after.filter(|after| after.contains(&new)) {
        after.retain(|rule| *rule != new);
        let meaning = |rules: Vec<NewRule>| {
            rules.into_iter().map(|rule| NewRule { comment: None, ..rule }).collect::<Vec<_>>()
        };
        assert_eq!(meaning(after), meaning(before));
    }
});
