//! Subscription logins, in `state/logins/`: the tokens that the gateway keeps, and the files that runs get.
//!
//! Each sign-in makes a *session*. Its placeholders all end in the session's random tag, so every run that holds one
//! gets the newest tokens, whichever run has refreshed them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{Agent, Secret, TokenRequest, placeholder::start_of};
use crate::{
    calls::parse_json,
    config::Home,
    os::{
        Traced,
        paths::{entries, write_whole},
        text::{is_hex, random_hex, short_hash},
    },
};

const VERSION: u32 = 1;
const TAG_BYTES: usize = 20;
const TOKENS: [&str; 3] = ["access_token", "refresh_token", "id_token"];
/// A refresh that comes this soon after another gets the same answer, so runs that wake together rotate the token once.
const FRESH: SignedDuration = SignedDuration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Session {
    version: u32,
    pub agent: String,
    /// Where it was begun, by an ordinary run. That of `provider login` has none.
    pub sandbox: Option<String>,
    tag: String,
    tokens: BTreeMap<String, Secret>,
    /// The server's last answer, with placeholders.
    answer: Map<String, Value>,
    obtained: Timestamp,
}

/// What `provider login` leaves for every project.
#[derive(Serialize, Deserialize)]
pub struct Login {
    version: u32,
    pub time: Timestamp,
    /// As the agent wrote them, and so with placeholders, by their path in its home.
    pub files: BTreeMap<String, String>,
}

pub fn folder(home: &Home) -> PathBuf {
    home.state("logins")
}

/// Forgets an agent's login and its sessions. Returns whether there were any.
pub fn remove(home: &Home, agent: &Agent) -> Result<bool> {
    let sessions = Session::all(home, agent).map(|(path, _)| path);
    let files: Vec<_> =
        Some(Login::path(home, agent)).filter(|path| path.exists()).into_iter().chain(sessions).collect();
    files.iter().try_for_each(fs::remove_file).context("removing the login")?;
    Ok(!files.is_empty())
}

impl Session {
    pub fn new(agent: &Agent, sandbox: Option<String>) -> Self {
        let (tokens, answer, obtained) = Default::default();
        Self {
            version: VERSION,
            agent: agent.name.into(),
            sandbox,
            tag: random_hex(TAG_BYTES),
            tokens,
            answer,
            obtained,
        }
    }

    /// Where the session of a placeholder would be. `None` if the text can't be a placeholder.
    pub fn path_for(home: &Home, placeholder: &str) -> Option<PathBuf> {
        // Else a server might find another token in it.
        placeholder
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            .then_some(())?;
        let tag = placeholder
            .get(placeholder.len().checked_sub(2 * TAG_BYTES)?..)
            .filter(|tag| is_hex(tag, TAG_BYTES))?;
        Some(folder(home).join(format!("session-{}.json", short_hash(tag.as_bytes()))))
    }

    pub fn read(path: &Path) -> Option<Self> {
        read(path).filter(|session: &Self| session.version == VERSION)
    }

    pub fn all(home: &Home, agent: &Agent) -> impl Iterator<Item = (PathBuf, Self)> {
        let is_session = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"session-"))
        };
        let sessions = entries(&folder(home))
            .filter(is_session)
            .filter_map(|path| Some((path.clone(), Self::read(&path)?)));
        sessions.filter(|(_, session)| session.agent == agent.name)
    }

    /// Held through a refresh. A run with `--policy` has a gateway of its own, so it is a file's.
    pub fn lock(home: &Home, agent: &Agent) -> std::io::Result<File> {
        Home::make_private(&folder(home))?;
        let file = File::create(folder(home).join(format!("{}.lock", agent.name)))?;
        file.lock().map(|()| file)
    }

    pub(super) fn access_token(&self) -> Option<&Secret> {
        self.tokens.get("access_token")
    }

    /// The answer for a refresh that need not be sent.
    pub fn fresh_answer(&self) -> Option<Vec<u8>> {
        (Timestamp::now().duration_since(self.obtained).abs() < FRESH)
            .then(|| Value::from(self.answer.clone()).to_string().into())
    }

    /// The body to send for a client's request.
    pub fn request(&self, request: TokenRequest) -> Vec<u8> {
        request.with_refresh_token(self.tokens.get("refresh_token").map(|token| &*token.0))
    }

    /// Stores the tokens of the server's answer, and returns that answer with placeholders.
    pub fn keep(mut self, home: &Home, answer: &[u8]) -> Result<Vec<u8>> {
        let answer = parse_json(answer).ok().filter(|answer| answer["access_token"].is_string());
        self.answer = serde_json::from_value(answer.context("the server's answer has no access token")?)?;
        for name in TOKENS {
            if let Some(Value::String(token)) = self.answer.get_mut(name) {
                self.tokens.insert(name.into(), Secret::new(token).context("the server's token is unusual")?);
                *token = placeholder(name, token, &self.tag);
            }
        }
        self.obtained = Timestamp::now();
        write(&Self::path_for(home, &self.tag).context("the session is damaged")?, &self)?;
        Ok(Value::from(self.answer).to_string().into())
    }

    /// For an error that may repeat a token.
    pub fn without_tokens(&self, answer: &[u8]) -> Vec<u8> {
        let hide = |text: String, token: &Secret| text.replace(&token.0, "[hidden]");
        self.tokens.values().fold(String::from_utf8_lossy(answer).into_owned(), hide).into()
    }
}

impl Login {
    pub fn path(home: &Home, agent: &Agent) -> PathBuf {
        folder(home).join(format!("{}.json", agent.name))
    }

    pub fn load(home: &Home, agent: &Agent) -> Option<Self> {
        read(&Self::path(home, agent)).filter(|login: &Self| login.version == VERSION)
    }

    pub fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.time.as_duration().unsigned_abs()
    }

    /// Takes the place of any earlier one. `files` are those that the agent's sign-in has written.
    pub fn save(home: &Home, agent: &Agent, files: BTreeMap<String, String>) -> Result<()> {
        let tokens = files.get(agent.token_file).map_or("", String::as_str);
        let shared = Session::all(home, agent).filter(|(_, session)| session.sandbox.is_none());
        let (own, others): (Vec<_>, Vec<_>) = shared.partition(|(_, session)| tokens.contains(&session.tag));
        anyhow::ensure!(!own.is_empty(), "{} did not finish signing in, so nothing has changed", agent.name);
        write(&Self::path(home, agent), &Self { version: VERSION, time: Timestamp::now(), files })?;
        others.iter().try_for_each(|(path, _)| fs::remove_file(path)).context("removing the earlier login")
    }
}

/// A JWT keeps its claims, from which a client reads the account and the expiry, and loses its signature.
fn placeholder(name: &str, token: &str, tag: &str) -> String {
    match token.rsplit_once('.') {
        Some((claims, _)) if token.starts_with("eyJ") && claims.matches('.').count() == 1 => {
            format!("{claims}.{tag}")
        }
        _ => {
            let start = start_of(token);
            format!(
                "{start}{}{tag}",
                name[..1].repeat(token.len().saturating_sub(start.len() + tag.len()).max(1))
            )
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    // The parser's own message may quote a token.
    serde_json::from_slice(&fs::read(path).ok()?)
        .map_err(|_| format!("{} is damaged", path.display()))
        .traced("reading a login")
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    write_whole(path, &serde_json::to_vec_pretty(value)?, 0o600).context("saving the login")
}
