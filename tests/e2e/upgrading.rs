//! What a released OpenShell stored still opens.
//!
//! `fixtures/home-0.1` was written by 0.1.0, with its keys and tokens made up for the purpose.

use std::fs;

use crate::lab;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_home_of_the_first_release_opens_whole() {
    let lab = lab(&[]);
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/fixtures/home-0.1/.");
    lab.command("cp -r --no-preserve=mode").arg(stored).arg(lab.home_path("")).ok();
    let authority = fs::read_to_string(lab.home_path("state/authorities/default.crt")).unwrap();

    lab.openshell("logs policy --denied").exits(0).says("[DENY] denied.example.com:80");
    lab.openshell("policy check db.example.com:5432").ok();
    lab.openshell("policy check files.slack.com").ok();
    lab.run("true").exits(0).says("`home: persistent`").says("state/homes/default");
    let policy = fs::read_to_string(lab.home_path("policies/main.yaml")).unwrap();
    lab.policy(&policy.replace("filesystem:\n", "filesystem:\n  home: persistent\n"));
    let script = r#"set -e; cat ~/notes; test "$ANTHROPIC_API_KEY" = "$(cat ~/placeholder)"
        curl -fsS -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/
        curl -fsS -o /dev/null -H "x-api-key: $ACME_KEY" https://api.acme.example/"#;
    assert_eq!(lab.sh(script).ok(), "remembered");
    let requests = lab.internet.requests();
    let keys: Vec<_> = requests.iter().map(|request| request.header("x-api-key").unwrap()).collect();
    assert_eq!(keys, ["sk-ant-api03-stored-by-0.1", "acme-from-command"]);
    assert_eq!(lab.run("cat /run/openshell/ca.crt").ok(), authority.trim_end());
    lab.openshell("status").exits(0).says(":18701/");
}
