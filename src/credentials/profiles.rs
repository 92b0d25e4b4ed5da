//! What is known of a provider: its hosts, its variable, and where its key goes.

use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Secret, aws, placeholder::Shape};
use crate::{net::Target, policy::HostPattern};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub variables: Vec<String>,
    pub hosts: Vec<(HostPattern, u16)>,
    pub places: Vec<KeyLocation>,
    /// That of its usual keys.
    pub shape: Shape,
    /// Variables that are no secret, with their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<(String, String)>,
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
    /// A field of a form that is the request's body.
    Form(String),
    /// The access key id of AWS's signature.
    Sigv4,
    /// A download from beneath this path that has no credential is given the key: as this user's password, or else as a
    /// Bearer token.
    Registry {
        folder: String,
        user: Option<String>,
    },
}

impl Profile {
    #[rustfmt::skip]
    pub const BUILT_IN: [&str; 14] = [
        "anthropic", "brave", "deepseek", "gemini", "github", "groq", "mistral", "openai", "openrouter", "perplexity", "slack",
        "slack-app", "telegram", "xai",
    ];

    pub fn built_in(name: &str) -> Option<Self> {
        let header = |name: &str| KeyLocation::Header(name.into());
        let bearer = || header("authorization");
        let slack = || vec![bearer(), KeyLocation::Form("token".into())];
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
            "openai" => ("OPENAI_API_KEY CODEX_API_KEY", "api.openai.com", vec![bearer()], ("sk-proj-", 48)),
            "deepseek" => ("DEEPSEEK_API_KEY", "api.deepseek.com", vec![bearer()], ("sk-", 32)),
            "groq" => ("GROQ_API_KEY", "api.groq.com", vec![bearer()], ("gsk_", 52)),
            "mistral" => ("MISTRAL_API_KEY", "api.mistral.ai", vec![bearer()], ("", 32)),
            "openrouter" => ("OPENROUTER_API_KEY", "openrouter.ai", vec![bearer()], ("sk-or-v1-", 64)),
            "xai" => ("XAI_API_KEY", "api.x.ai", vec![bearer()], ("xai-", 80)),
            "perplexity" => ("PERPLEXITY_API_KEY", "api.perplexity.ai", vec![bearer()], ("pplx-", 48)),
            "slack" => {
                ("SLACK_BOT_TOKEN", "slack.com files.slack.com", slack(), ("xoxb-1000000000-1000000000-", 24))
            }
            "slack-app" => ("SLACK_APP_TOKEN", "slack.com", slack(), ("xapp-1-A1000000000-1000000000-", 64)),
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
            settings: Vec::new(),
        })
    }

    /// Those that `provider add` needs no hosts for.
    pub fn known_names() -> String {
        format!("{}, {}", Self::BUILT_IN.join(", "), aws::NAME)
    }

    /// For Bedrock's models in one region, and for these buckets there. A key of the user's can write to a stranger's
    /// bucket too, so each is named.
    pub fn aws(region: &str, buckets: &[String]) -> Result<Self> {
        let number = region.rsplit_once('-').and_then(|(_, number)| number.parse::<u8>().ok());
        number.with_context(|| format!("{region:?} is not a region, such as eu-west-1"))?;
        let buckets = buckets.iter().flat_map(|name| [format!("{name}.s3.{region}"), format!("{name}.s3")]);
        let hosts = [format!("bedrock-runtime.{region}")].into_iter().chain(buckets);
        let exact = |start| Ok((HostPattern::Name(format!("{start}.amazonaws.com").parse()?), 443));
        Ok(Self {
            variables: aws::VARIABLES[..2].iter().map(ToString::to_string).collect(),
            hosts: hosts.map(exact).collect::<Result<_>>().context("bad region or bucket")?,
            places: vec![KeyLocation::Sigv4],
            shape: ("AKIA".into(), 16),
            settings: ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| (name.into(), region.into())).into(),
        })
    }

    pub fn signs(&self) -> bool {
        self.places.contains(&KeyLocation::Sigv4)
    }

    pub(super) fn key_in_environment(&self, name: &str) -> Result<Secret> {
        let value =
            std::env::var(name).ok().with_context(|| format!("the gateway was started without {name}"))?;
        if self.signs() { aws::key_from_environment() } else { Secret::new(&value) }
    }

    /// In what a command has printed. That is its first line, as `pass` has it.
    pub(super) fn key_in_output(&self, output: &str) -> Result<Secret> {
        if self.signs() {
            aws::parse_key(output)
        } else {
            Secret::new(output.lines().next().unwrap_or_default())
        }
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
            settings: Vec::new(),
        }
    }
}

impl fmt::Display for KeyLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "the header {name:.40}"),
            Self::Basic | Self::Sigv4 | Self::Registry { .. } => f.write_str("the header authorization"),
            Self::Query(name) => write!(f, "the query parameter {:.40}", name.escape_debug().to_string()),
            Self::Form(name) => write!(f, "the form field {:.40}", name.escape_debug().to_string()),
            Self::Path(start) => write!(f, "the path, after {start}"),
        }
    }
}
