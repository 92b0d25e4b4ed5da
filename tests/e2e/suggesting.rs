//! Audit mode, and `policy suggest`.

use lab::address::PRIVATE;

use crate::lab;

const AGENT: &str = "for url in https://a.example.com https://a.example.com http://a.example.com \
    https://bad.example.com https://nas.example.com; do curl -fs $url >/dev/null; printf '%s ' $?; done";

#[test]
#[ignore = "needs root: cargo xtask test"]
fn audit_then_suggest_ends_in_a_tight_policy() {
    let lab = lab(&[]);
    lab.network("deny: [bad.example.com]");
    lab.internet.dns.set("nas.example.com", &[PRIVATE]);
    assert_eq!(lab.sh(AGENT).ok(), "35 35 22 35 35");
    assert_eq!(lab.sh(AGENT).flags("--audit").ok(), "0 0 0 35 35");
    assert!(
        lab.openshell("logs policy")
            .ok()
            .contains("[AUDIT] a.example.com:443 — sandbox: lab — trigger: curl")
    );

    let suggested = lab.openshell("policy suggest").ok();
    let rule = "allow:\n  - host: \"a.example.com\"\n    ports: [80, 443]\n    comment: \"asked for by curl, 6 times\"";
    assert!(suggested.ends_with(rule), "{suggested}");
    lab.openshell("policy suggest --apply").ok();
    assert_eq!(lab.sh(AGENT).ok(), "0 0 0 35 35");
    lab.run("curl -s https://b.example.com/").fails();
    lab.openshell("policy suggest --apply").ok();
    assert!(lab.openshell("policy suggest").ok().ends_with("allow: []"));
    lab.internet.assert_never_saw("bad.example.com");
    lab.internet.assert_never_saw(PRIVATE);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_programs_name_stays_text_in_a_suggestion() {
    let lab = lab(&[]);
    lab.network("mode: audit");
    lab.python(r#"import subprocess; subprocess.run(['x"\n  - host: evil.example.com #', '-s', 'https://a.example.com'], executable='curl')"#).ok();
    lab.openshell("policy suggest --apply").ok();
    assert_eq!(lab.openshell("policy show --json").json()["network"]["rules"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn applying_does_not_revive_suggestions_that_were_switched_off() {
    let lab = lab(&[]);
    lab.write_home("policies/includes/suggested.yaml", "allow: [old.example.com]\n");
    lab.run("curl -s https://new.example.com/").fails();
    lab.openshell("policy suggest --apply").exits(2).says("is not listed");
    lab.openshell("policy check old.example.com").exits(1);
}
