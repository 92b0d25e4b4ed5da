//! OpenClaw's gateway, with its port published.

use serde_json::json;

use crate::{PATIENCE, machine, models, run};

/// OpenClaw's own guard refuses the documentation ranges. Like those, this address is routed only inside the lab.
pub fn give_public_addresses(lab: &lab::Lab) {
    const PUBLIC: &str = "29.0.0.10";
    lab.internet.machine.ip(&format!("route add local {PUBLIC}/32 dev lo"));
    for name in ["api.anthropic.com", "good.example.com", "bad.example.com"] {
        lab.internet.dns.set(name, &[PUBLIC]);
    }
}

#[test]
fn its_gateway_fetches_the_allowed_page_and_not_the_denied_one() {
    let lab = machine("openclaw");
    give_public_addresses(&lab);
    let main = std::fs::read_to_string(lab.home_path("policies/main.yaml")).unwrap();
    lab.write_home("policies/main.yaml", main + "    - host: good.example.com\n");
    let fetch = |host| {
        ("tool_call", json!({"id": "web_fetch", "args": {"url": format!("https://{host}.example.com/")}}))
    };
    models::anthropic(&lab, vec![fetch("good"), fetch("bad")]);
    let settings = json!({
        "gateway": {"mode": "local", "auth": {"mode": "token", "token": "a-token-for-the-lab"}},
        "agents": {"defaults": {"model": {"primary": "anthropic/claude-sonnet-4-6"}}},
    });
    lab.write(lab.home.join(".openclaw/openclaw.json"), settings.to_string());

    let flags = "--publish 18789 --env ANTHROPIC_API_KEY=sk-ant-stand-in";
    let mut gateway = run(&lab, "openclaw gateway").flags(flags).spawn();
    gateway.expect("[gateway] ready");
    lab.command("curl -fsS --retry 20 --retry-all-errors --retry-delay 1 http://127.0.0.1:18789/")
        .timeout(PATIENCE)
        .exits(0)
        .says("OpenClaw");

    let output =
        lab.openshell("exec -- openclaw agent --agent main --message fetch").timeout(PATIENCE).exits(0);
    output.says("hello from good.example.com").says("OpenShell denied bad.example.com:443");
    assert_eq!(lab.allowed("good.example.com", 443)["trigger"], "openclaw-gateway");
    assert_eq!(lab.denied("bad.example.com", 443)["trigger"], "openclaw-gateway");
    lab.internet.assert_never_saw("bad.example.com");
    gateway.signal(lab::Signal::SIGTERM);
    gateway.wait().ok();
}
