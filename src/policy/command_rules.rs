//! The rules on what a run executes: `deny`, `ask`, `approved` and `rate` of the `commands` section.

use std::{fmt, str::FromStr, time::Duration};

use serde::Serialize;

use super::{
    Action, Layer,
    command_pattern::CommandPattern,
    command_words::{base_name, command_words},
    model::as_text,
};
use crate::yaml::Source;

/// Their first argument says which program they are to be.
const MULTI_CALL: [&str; 3] = ["busybox", "toybox", "coreutils"];

#[derive(Debug, Clone, Default, Serialize)]
pub struct CommandRules {
    pub rules: Vec<CommandRule>,
    /// Commands, word for word, that no ask rule holds. "Always" writes them.
    pub approved: Vec<Vec<String>>,
    /// At most one from each layer. All of them hold.
    pub rates: Vec<Rate>,
}

#[derive(Debug, Clone, Serialize)]
pub struct CommandRule {
    pub action: Action,
    #[serde(serialize_with = "as_text")]
    pub pattern: CommandPattern,
    pub layer: Layer,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub count: usize,
    pub period: Duration,
}

/// A command that is about to be executed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Invocation {
    /// The name that it was called by, and then its arguments.
    pub words: Vec<String>,
    /// The program's other names.
    pub aliases: Vec<String>,
}

impl CommandRules {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.rates.is_empty()
    }

    /// The rule that denies it or asks about it. A deny comes first.
    pub fn decide(&self, command: &Invocation) -> Option<&CommandRule> {
        let readings = command.readings();
        let is_approved = self.approved.contains(&command.words);
        let in_force = self.rules.iter().filter(|rule| rule.action == Action::Deny || !is_approved);
        let matching = in_force
            .filter(|rule| readings.iter().any(|(name, arguments)| rule.pattern.matches(name, arguments)));
        matching.min_by_key(|rule| rule.action)
    }
}

impl CommandRule {
    /// What the log calls it.
    pub fn label(&self) -> String {
        format!("commands.{}={}", self.action, self.pattern)
    }
}

impl Invocation {
    /// `paths` are those that the program is known by. The first is the one that was called.
    pub fn new<'p>(paths: impl IntoIterator<Item = &'p str>, arguments: &[String]) -> Self {
        let mut names: Vec<_> = paths.into_iter().map(|path| base_name(path).to_owned()).collect();
        names.dedup();
        let aliases = names.split_off(names.len().min(1));
        Self { words: [&names, arguments].concat(), aliases }
    }

    /// Each name and list of arguments that it amounts to.
    fn readings(&self) -> Vec<(&str, Vec<String>)> {
        let Some((called, arguments)) = self.words.split_first() else { return Vec::new() };
        let mut readings = vec![(called.as_str(), arguments.to_vec())];
        for name in &self.aliases {
            // `git-push` is git, which takes its subcommand from its name.
            let subcommand =
                called.strip_prefix(name).and_then(|rest| rest.strip_prefix('-')).map(String::from);
            readings.push((name, [subcommand.as_slice(), arguments].concat()));
        }
        if let Some((name, rest)) = arguments.split_first().filter(|_| MULTI_CALL.contains(&called.as_str()))
        {
            readings.push((name, rest.into()));
        }
        readings
    }
}

impl FromStr for Invocation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        command_words(text).map(|words| Self::new([&*words[0]], &words[1..]))
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::os::text::shell_line(&self.words))
    }
}

impl Rate {
    pub fn label(&self) -> String {
        format!("commands.rate={self}")
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (count, unit) =
            text.split_once('/').ok_or("it is a number of commands, a slash, and s, m or h")?;
        let seconds = match &*unit.trim().to_ascii_lowercase() {
            "s" | "sec" | "second" => 1,
            "m" | "min" | "minute" => 60,
            "h" | "hr" | "hour" => 3600,
            _ => return Err("the unit is s, m or h"),
        };
        let count = count.trim().parse().ok().filter(|count| (1..=1_000_000).contains(count));
        Ok(Self {
            count: count.ok_or("the number is from 1 to 1000000")?,
            period: Duration::from_secs(seconds),
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.period.as_secs() {
            1 => 's',
            60 => 'm',
            _ => 'h',
        };
        write!(f, "{}/{unit}", self.count)
    }
}

impl Serialize for Rate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(self, serializer)
    }
}
