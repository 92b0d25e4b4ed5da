//! How each agent signs in to a subscription.

use crate::net::Target;

#[derive(Debug)]
pub struct Agent {
    pub name: &'static str,
    /// What a policy's `providers` calls its login.
    pub provider: &'static str,
    /// Those that take its tokens, on port 443.
    pub hosts: &'static [&'static str],
    /// Those that take its access token during the sign-in alone.
    pub sign_in_hosts: &'static [&'static str],
    /// The host and path of each of its OAuth token endpoints.
    token_endpoints: &'static [(&'static str, &'static str)],
    /// Paths at which its token would get a run a key that can be read. It is not sent there.
    key_endpoints: &'static [&'static str],
    /// What signs it in, with the variables that it needs where there is no browser.
    pub command: &'static [&'static str],
    pub variables: &'static [(&'static str, &'static str)],
    /// A file that its home starts with, and the text of that.
    pub first_file: Option<(&'static str, &'static str)>,
    /// The port on which it waits for the browser.
    pub callback: Option<u16>,
    /// Where in its home it keeps its tokens.
    pub token_file: &'static str,
    /// The other files that its sign-in writes, without which it would ask again.
    pub settings_files: &'static [&'static str],
}

impl Agent {
    pub const ALL: [Self; 3] = [
        Self {
            name: "claude",
            provider: "claude-login",
            hosts: &["api.anthropic.com", "platform.claude.com", "console.anthropic.com", "claude.ai"],
            sign_in_hosts: &[],
            token_endpoints: &[
                ("platform.claude.com", "/v1/oauth/token"),
                ("console.anthropic.com", "/v1/oauth/token"),
                ("api.anthropic.com", "/v1/oauth/token"),
            ],
            key_endpoints: &["/api/oauth/claude_cli/create_api_key"],
            command: &["claude", "auth", "login"],
            variables: &[],
            // Its first steps would ask for a login again, in each project.
            first_file: Some((".claude.json", r#"{"hasCompletedOnboarding": true}"#)),
            callback: None,
            token_file: ".claude/.credentials.json",
            settings_files: &[".claude.json"],
        },
        Self {
            name: "codex",
            provider: "codex-login",
            hosts: &["chatgpt.com", "auth.openai.com"],
            sign_in_hosts: &[],
            token_endpoints: &[("auth.openai.com", "/oauth/token")],
            key_endpoints: &[],
            command: &["codex", "login"],
            variables: &[],
            first_file: None,
            callback: Some(1455),
            token_file: ".codex/auth.json",
            settings_files: &[],
        },
        Self {
            name: "gemini",
            provider: "gemini-login",
            hosts: &["cloudcode-pa.googleapis.com", "oauth2.googleapis.com"],
            // The token is good for all of Google Cloud, much of which this host serves too.
            sign_in_hosts: &["www.googleapis.com"],
            token_endpoints: &[("oauth2.googleapis.com", "/token")],
            key_endpoints: &[],
            // It has no command for this, but signs in before any other.
            command: &["gemini", "--list-extensions"],
            variables: &[("NO_BROWSER", "true")],
            first_file: Some((
                ".gemini/settings.json",
                r#"{"security": {"auth": {"selectedType": "oauth-personal"}}}"#,
            )),
            callback: None,
            token_file: ".gemini/oauth_creds.json",
            settings_files: &[".gemini/settings.json", ".gemini/google_accounts.json"],
        },
    ];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|agent| agent.name == name)
    }

    pub fn of_provider(provider: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|agent| agent.provider == provider)
    }

    /// `paths` are the readings of a request's path.
    pub fn of_token_endpoint(target: &Target, paths: &[String]) -> Option<&'static Self> {
        let is_it = |(host, path): &(&str, &str)| is_at(target, host) && may_be(paths, path);
        Self::ALL.iter().find(|agent| agent.token_endpoints.iter().any(is_it))
    }

    pub(super) fn serves(&self, target: &Target, paths: &[String], is_signing_in: bool) -> bool {
        !self.key_endpoints.iter().any(|endpoint| may_be(paths, endpoint))
            && self
                .hosts
                .iter()
                .chain(self.sign_in_hosts.iter().filter(|_| is_signing_in))
                .any(|host| is_at(target, host))
    }
}

fn is_at(target: &Target, host: &str) -> bool {
    target.port == 443 && target.host.is_named(host)
}

/// Whether a lenient server would take any of these readings of a path for the endpoint.
fn may_be(paths: &[String], endpoint: &str) -> bool {
    paths.iter().any(|path| {
        path.split_at_checked(endpoint.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(endpoint) && !rest.starts_with(char::is_alphanumeric)
        })
    })
}
