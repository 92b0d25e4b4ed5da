//! Keys that the sandbox uses and never sees.

use lab::Lab;

use crate::lab;

const KEY: &str = "sk-ant-api03-the-real-key";

fn with_key() -> Lab {
    let lab = lab(&[]);
    lab.openshell("provider add anthropic").input(format!("{KEY}\n")).ok();
    lab.policy(&format!(
        "{}providers: [anthropic]\n",
        lab::Install::policy_text("lab", "allow: [other.example.com]")
    ));
    lab
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_placeholder_becomes_the_key_only_at_the_providers_host() {
    let lab = with_key();
    let script = "for version in --http1.1 --http2; do for host in api.anthropic.com other.example.com; do \
        curl -fsS $version -H \"x-api-key: $ANTHROPIC_API_KEY\" https://$host/ >/dev/null; done; done; echo $ANTHROPIC_API_KEY";
    let placeholder = lab.sh(script).ok();
    assert!(placeholder.starts_with("sk-ant-") && placeholder != KEY);
    let requests = lab.internet.requests();
    let sent: Vec<_> = requests.iter().map(|request| request.header("x-api-key").unwrap()).collect();
    assert_eq!(sent, [KEY, &placeholder, KEY, &placeholder]);
}
