use super::*;
use crate::yaml::edit::{append, remove};

const LAYOUTS: &[&str] = &[
    "# only a comment\n",
    "version: 1 # one",
    "network:\n",
    "network: ~ # none\nenv: {}\n",
    "network: {}\n",
    "{version: 1, network: {default: deny}}\n",
    "network: {allow: [], deny: [z.example]} # flow\n",
    "network:\n  allow: [] # empty\n  deny: [z.example]\n",
    "network:\n  allow: # emptied\n    # - host: old.example\n\nenv: {allow: [HOME]}\n",
    "network:\n  allow: old.example # one\n",
    "network:\n  allow: [old.example, # first\n    other.example,\n  ]\n",
    "---\nnetwork:\n    allow:\n    - host: old.example   # kept\n      comment: |\n        two\n        lines\n    # next\n    deny:\n    -\n      host: z.example\n...\n",
    "network:\n  default: deny\n\n# Files\nfilesystem:\n  allow:\n    - path: é\n",
];

#[test]
fn any_run_of_edits_keeps_comments_and_changes_only_its_rule() {
    let mut rng = fastrand::Rng::with_seed(11);
    for layout in
        LAYOUTS.iter().flat_map(|text| [text.to_string(), format!("\u{feff}{}", text.replace('\n', "\r\n"))])
    {
        let rules = |text: &str| {
            policy(text)
                .network
                .rules
                .iter()
                .map(|rule| NewRule::from(&**rule))
                .collect::<std::collections::HashSet<_>>()
        };
        for _ in 0..4 {
            let (mut text, mut ours) = (layout.clone(), Vec::<NewRule>::new());
            for step in 0..8 {
                let mut expected = rules(&text);
                let edited = if ours.is_empty() || rng.u8(..3) > 0 {
                    let rule = NewRule::parse(
                        Action::ALL[rng.usize(..3)].1,
                        &format!("*.h{step}.example:{}", rng.u16(1..)),
                    )
                    .unwrap();
                    ours.push(NewRule {
                        comment: rng.bool().then(|| "a \"b\": #c\n- d\u{85}".into()),
                        ..rule.clone()
                    });
                    expected.extend(ours.last().cloned());
                    append(&text, &["network", &rule.action.to_string()], &[ours.last().unwrap().item()])
                } else {
                    let rule = ours.swap_remove(rng.usize(..ours.len()));
                    expected.remove(&rule);
                    remove(&text, &["network", &rule.action.to_string()], |item| {
                        item.get("host").and_then(|host| host.text()) == Some(&rule.host.to_string())
                    })
                };
                text = edited.unwrap_or_else(|| panic!("refused:\n{text}"));
                assert_eq!(rules(&text), expected, "{text}");
                assert!(
                    layout
                        .lines()
                        .filter_map(|line| line.split_once("# "))
                        .all(|(_, comment)| text.contains(comment)),
                    "{text}"
                );
                assert!(!layout.contains('\r') || !text.replace("\r\n", "").contains('\n'), "{text:?}");
            }
        }
    }
}

#[test]
fn a_list_that_is_shared_through_an_anchor_is_left_alone() {
    let item = [NewRule::parse(Action::Allow, "a.example").unwrap().item()];
    assert_eq!(
        append("network:\n  ask: &both [b.example]\n  allow: *both\n", &["network", "allow"], &item),
        None
    );
    assert_eq!(append("network:\n  <<: {allow: [b.example]}\n", &["network", "allow"], &item), None);
}

#[test]
fn a_rule_that_can_never_win_is_shown_the_rival_on_its_own_ports() {
    let text = "network:\n  allow: [a.example]\n  deny:\n    - a.example:22\n    - a.example:443\n";
    assert!(folder(&[(MAIN, text)]).load().problems.to_string().contains("at main.yaml:5 covers it"));
}
