//! What is known of a provider: its hosts, its variable, and where its key goes.

use serde::{Deserialize, Serialize};

use crate::{net::Target, policy::HostPattern};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub variables: Vec<String>,
    pub hosts: Vec<(HostPattern, u16)>,
    pub places: Vec<KeyLocation>,
    /// Clients check a key's look, so the placeholder has this start, and this many characters after it.
    pub shape: (String, usize),
}

/// The only places in a request where the placeholder is replaced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyLocation {
    /// The whole value, or what follows a scheme such as `Bearer`.
    Header(String),
    /// The user or the password of `Authorization: Basic`.
    Basic,
    Query(String),
    /// The rest of the segment after this start of the path.
    Path(String),
}

impl Profile {
    pub const BUILT_IN: [&str; 9] =
        ["anthropic", "brave", "gemini", "github", "openai", "perplexity", "slack", "slack-app", "telegram"];

    pub fn built_in(name: &str) -> Option<Self> {
        let header = |name: &str| KeyLocation::Header(name.into());
        let bearer = || header("authorization");
        let (variables, hosts, places, shape) = match name {
            "anthropic" => (
                "ANTHROPIC_API_KEY",
                "api.anthropic.com",
                vec![header("x-api-key"), bearer()],
                ("sk-ant-api03-", 95),
            ),
            "brave" => {
                ("BRAVE_API_KEY", "api.search.brave.com", vec![header("x-subscription-token")], ("BSA", 28))
            }
            "gemini" => (
                "GEMINI_API_KEY",
                "generativelanguage.googleapis.com",
                vec![header("x-goog-api-key"), KeyLocation::Query("key".into()), bearer()],
                ("AIza", 35),
            ),
            "github" => (
                "GITHUB_TOKEN GH_TOKEN",
                "github.com api.github.com uploads.github.com codeload.github.com raw.githubusercontent.com",
                vec![bearer(), KeyLocation::Basic],
                ("ghp_", 36),
            ),
            "openai" => ("OPENAI_API_KEY", "api.openai.com", vec![bearer()], ("sk-proj-", 48)),
            "perplexity" => ("PERPLEXITY_API_KEY", "api.perplexity.ai", vec![bearer()], ("pplx-", 48)),
            "slack" => (
                "SLACK_BOT_TOKEN",
                "slack.com files.slack.com",
                vec![bearer()],
                ("xoxb-1000000000-1000000000-", 24),
            ),
            "slack-app" => {
                ("SLACK_APP_TOKEN", "slack.com", vec![bearer()], ("xapp-1-A1000000000-1000000000-", 64))
            }
            "telegram" => (
                "TELEGRAM_BOT_TOKEN",
                "api.telegram.org",
                vec![KeyLocation::Path("/bot".into()), KeyLocation::Path("/file/bot".into())],
                ("1000000000:AA", 33),
            ),
            _ => return None,
        };
        Some(Self {
            variables: variables.split(' ').map(String::from).collect(),
            hosts: hosts.split(' ').filter_map(|host| Some((host.parse().ok()?, 443))).collect(),
            places,
            shape: (shape.0.into(), shape.1),
        })
    }

    pub fn serves(&self, target: &Target) -> bool {
        self.hosts.iter().any(|(host, port)| *port == target.port && host.matches(&target.host))
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            variables: Vec::new(),
            hosts: Vec::new(),
            places: Vec::new(),
            shape: ("openshell-".into(), 40),
        }
    }
}
