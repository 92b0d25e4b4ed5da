use super::network;
use crate::policy::tests::policy;

fn gained(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|rules| policy(&format!("network: {{{rules}}}")));
    network(&old, &new).into_iter().collect()
}

#[test]
fn a_narrower_rule_hides_no_gain_of_a_wider_one() {
    assert_eq!(gained("allow: [10.0.0.0/24]", "allow: [10.0.0.0/8]"), ["10.0.0.0/8:443"]);
    assert_eq!(gained("allow: [x.a.example]", "allow: ['*.a.example']"), ["*.a.example:443"]);
    assert_eq!(gained("allow: [10.0.0.0/8]", "allow: [10.0.0.0/8, 10.0.0.0/24]"), [""; 0]);
}

#[test]
fn a_block_that_starts_with_internal_addresses_is_tried_on_a_public_one() {
    assert_eq!(gained("default: allow, deny: ['0.0.0.0/0']", "default: allow"), ["0.0.0.0/0:1-65535"]);
}

#[test]
fn a_deny_that_goes_frees_the_conditional_rules_under_it() {
    for (condition, words) in [("process: /opt/git", "from /opt/git"), ("paths: /a/**", "/a/**")] {
        let allow = format!("allow: [{{host: '*.a.example', {condition}}}]");
        let found = gained(&format!("{allow}, deny: [b.a.example]"), &allow);
        assert_eq!(found, [format!("b.a.example:443, {words}")]);
    }
}

#[test]
fn each_alternative_of_a_pattern_is_tried() {
    let rule = |paths: &str| format!("allow: [{{host: a.example, paths: ['{paths}']}}]");
    for (old, new) in [("/{a,b}", "/{a,b,c}"), ("/v[12]", "/v[123]"), ("/x", "/*"), ("/a/*", "/a/**")] {
        assert_eq!(gained(&rule(old), &rule(new)), [format!("a.example:443, {new}")]);
        assert_eq!(gained(&rule(new), &rule(old)), [""; 0]);
    }
}
