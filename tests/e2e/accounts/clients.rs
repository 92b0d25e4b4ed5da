//! Inspection is the default, so clients that keep their own roots have to trust the sandbox's authority unasked.

use lab::internet::Response;

use super::Developer;

const CHROMIUM: &str = "chromium --headless --disable-gpu --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --user-data-dir=/tmp/fresh --dump-dom https://github.com/page";

fn with_page() -> Developer {
    let developer = Developer::new();
    developer
        .internet
        .route("/page", |_| Response::new("<title>loaded</title>").header("content-type", "text/html"));
    developer
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn chromium_trusts_it_by_policy_and_by_its_database() {
    let developer = with_page();
    developer
        .inside(&format!("rm -rf ~/.pki; {CHROMIUM}; rm -rf ~/.pki ~/.local/share/pki"))
        .exits(0)
        .says("<title>loaded");

    // A rule on the folder keeps our policy out, as if this were a build that reads none.
    developer.policy("extends: standard\nfilesystem: {allow: [/etc/chromium]}");
    developer.make_folder(&developer.home.join(".cache/ms-playwright"));
    developer
        .inside(&format!("! ls /etc/chromium/policies/managed/openshell.json; {CHROMIUM}"))
        .exits(0)
        .says("<title>loaded");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn firefox_trusts_it_in_a_fresh_profile() {
    let developer = with_page();
    let firefox = "mkdir /tmp/fresh; firefox-esr --headless --profile /tmp/fresh --screenshot /tmp/page.png https://github.com/page";
    developer.inside(firefox).timeout(lab::PATIENCE * 6).ok();
    assert!(developer.arrived().contains(&"GET github.com/page".into()));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn both_sides_get_a_post_quantum_key_exchange() {
    let developer = with_page();
    developer.inside(&CHROMIUM.replace("--dump-dom", "--log-net-log=net.json --dump-dom")).ok();
    // X25519MLKEM768 is group 4588.
    assert!(developer.read("net.json").contains("\"key_exchange_group\":4588"));
    let groups = developer.internet.authority.first_groups();
    assert!(!groups.is_empty() && groups.iter().all(|group| *group == 4588), "{groups:?}");
}
