//! The package ecosystems that `policy add` opens, and how their programs are told from others.

use super::{Policy, Reason, command_words::base_name};
use crate::net::{Host, Target};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ecosystem {
    Npm,
    Pypi,
    Cargo,
    Go,
    Maven,
}

impl Ecosystem {
    /// In the order of the variants.
    pub const ALL: [(&str, Self); 5] = [
        ("npm", Self::Npm),
        ("pypi", Self::Pypi),
        ("cargo", Self::Cargo),
        ("go", Self::Go),
        ("maven", Self::Maven),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|(_, ecosystem)| *ecosystem)
    }

    /// The one whose package manager has this command line.
    pub fn of_command(command: &str) -> Option<Self> {
        let words: Vec<_> = command.split(' ').take(3).map(base_name).collect();
        let plain = |word: &str| word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').to_owned();
        let program = match words[..] {
            [_, "-m", module, ..] => plain(module),
            [interpreter, script, ..] if ["node", "python"].contains(&&*plain(interpreter)) => plain(script),
            ["bun", "install" | "add" | "i" | "x", ..] => "npm".into(),
            _ => plain(words[0]),
        };
        match program.trim_end_matches(".js").trim_end_matches(".cjs") {
            "npm" | "npm-cli" | "npx" | "npx-cli" | "pnpm" | "yarn" | "bunx" => Some(Self::Npm),
            "pip" | "pipx" | "uv" | "uvx" | "poetry" => Some(Self::Pypi),
            "cargo" => Some(Self::Cargo),
            "go" => Some(Self::Go),
            "java" if command.contains("maven") => Some(Self::Maven),
            _ => None,
        }
    }
}

impl Policy {
    /// For a package manager that no rule has a word for. Once its ecosystem has been added, it wants some other host.
    pub fn ecosystem_hint(&self, ecosystem: Ecosystem, target: &Target, reason: &Reason) -> Option<String> {
        let is_remote = matches!(&target.host, Host::Name(name) if !name.is_localhost());
        let is_unlisted =
            is_remote && matches!(reason, Reason::Default(..)) && self.rules_on(target).next().is_none();
        let (name, _) = Ecosystem::ALL[ecosystem as usize];
        (is_unlisted && self.provider_hint(target).is_none()).then_some(())?;
        (!self.network.lists(&format!("includes/{name}.yaml")))
            .then(|| format!("openshell policy add {name}{}", self.flags))
    }
}
