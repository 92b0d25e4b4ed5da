//! An agent's profile and settings, what a run says through `openshell request`, and what a package manager prints.
//! A profile writes only under /etc, a key beside any settings is removed, and a host is shown as itself.
#![no_main]

use openshell::{
    credentials::settings::remove_secrets, net::Target, policy::AgentProfile, sandbox::inside::Message,
    tools::registries::targets_in,
};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(profile) = AgentProfile::parse("fuzz", "agents/fuzz.yaml", text) {
        assert!(profile.files.iter().all(|(path, _)| path.starts_with("/etc/")));
    }
    if let Ok(others) = serde_json::from_str::<Value>(text)
        && !others.to_string().contains("S3CRET")
    {
        let mut settings = json!({"others": others, "server": {"env": {"API_KEY": "S3CRET"}}});
        remove_secrets(&mut settings);
        assert!(!settings.to_string().contains("S3CRET"));
    }
    if let Ok(Message::Host(target, _)) = serde_json::from_str(text)
        && let Ok(target) = target.parse::<Target>()
    {
        assert!(target.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
    }
    for target in targets_in(text) {
        assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
    }
});
