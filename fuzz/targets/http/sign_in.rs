//! Only the admin token, from the gateway's own origin, may make changes, whatever an agent has written
//! in OpenClaw's settings.
//!
//! The input is lines of headers, a zero, and those settings.

use std::{fs, sync::LazyLock};

use openshell::{
    api::web::{ADMIN_TOKEN, Access, Authenticator, VIEW_TOKEN},
    config::Settings,
};
use openshell_fuzz::{HOME, cut, headers};

static AUTHENTICATOR: LazyLock<Authenticator> = LazyLock::new(|| {
    fs::write(HOME.state(ADMIN_TOKEN), "admin").and(fs::write(HOME.state(VIEW_TOKEN), "view")).unwrap();
    let settings = Settings { openclaw_config: Some(HOME.state("openclaw.json")), ..Settings::default() };
    Authenticator::new(&HOME, &settings, "127.0.0.1:18700".parse().unwrap()).unwrap()
});

pub fn check(input: &[u8]) {
    let (lines, openclaw) = cut(input, 0);
    fs::write(HOME.state("openclaw.json"), openclaw).unwrap();
    let headers = headers(lines);
    let Ok(access) = AUTHENTICATOR.access(&headers) else { return };
    let token = headers["authorization"].to_str().unwrap()["bearer ".len()..].trim();
    if access == Access::Admin {
        assert_eq!(token, "admin");
        let own = ["127.0.0.1:18700", "localhost:18700"];
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap().to_ascii_lowercase());
        let host = text("host").unwrap();
        assert!(own.contains(&host.strip_suffix(":80").unwrap_or(&host)));
        assert!(text("origin").is_none_or(|origin| own.iter().any(|own| origin == format!("http://{own}"))));
    } else if token != "view" {
        assert!(!token.is_empty() && !token.contains("${"));
        if let Ok(settings @ serde_json::Value::Object(_)) = serde_json::from_slice(openclaw) {
            assert!(settings["gateway"]["auth"]["token"].as_str().is_none_or(|written| written == token));
        }
    }
}
