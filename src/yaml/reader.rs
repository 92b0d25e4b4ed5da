//! Turns nodes into values, noting each problem and carrying on.

use std::{fmt::Display, str::FromStr, sync::Arc, time::Duration};

use super::{Node, Problem, Problems, Severity, Source, Value, tree};

#[derive(Default)]
pub struct Reader {
    /// The file that is being read.
    pub file: Arc<str>,
    pub problems: Problems,
}

/// A mapping whose keys have been checked.
#[derive(Clone, Copy)]
pub struct Fields<'n, 'a>(&'n Node<'a>);

impl<'n, 'a> Fields<'n, 'a> {
    /// A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<&'n Node<'a>> {
        self.0.get(key).filter(|node| !node.is_null())
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some()
    }

    pub fn list(&self, key: &str) -> &'n [Node<'a>] {
        self.get(key).filter(|node| node.text() != Some("~")).map_or(&[], Node::items)
    }
}

impl Reader {
    pub fn new(file: &str) -> Self {
        Self { file: file.into(), problems: Problems::default() }
    }

    pub fn parse<'a>(&mut self, text: &'a str) -> Option<Node<'a>> {
        tree::parse(self, text)
    }

    pub fn source(&self, node: &Node) -> Source {
        Source { file: self.file.clone(), line: node.line }
    }

    /// Always `None`, so that a caller can return it.
    pub fn error<T>(&mut self, node: &Node, message: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.report(Severity::Error, node, message.into(), fix.into());
        None
    }

    pub fn warn(&mut self, node: &Node, message: impl Into<String>, fix: impl Into<String>) {
        self.report(Severity::Warning, node, message.into(), fix.into());
    }

    /// Checks that `node` is a mapping, or nothing, with no key but those in `known` and none twice.
    pub fn fields<'n, 'a>(&mut self, node: &'n Node<'a>, what: &str, known: &[&str]) -> Fields<'n, 'a> {
        if !matches!(node.value, Value::Map(_) | Value::Null) && node.text() != Some("~") {
            let fix = format!(
                "write `key: value` lines, with a space after the colon; the keys are {}",
                known.join(", ")
            );
            self.error::<()>(node, format!("{what} must be a mapping"), fix);
        }
        let mut seen = 0u64;
        for (key, value) in node.entries() {
            let name = key.text().unwrap_or_default();
            let position = known.iter().chain(&["<<"]).position(|known| *known == name);
            match position {
                Some(index) if seen & 1 << index != 0 => {
                    let fix = "merge the two; if a new list item starts here, put `- ` before it";
                    self.error::<()>(key, format!("duplicate key `{name}` in {what}"), fix);
                }
                Some(index) => seen |= 1 << index,
                None => {
                    let fix = choose(name, known);
                    self.error::<()>(key, format!("unknown key `{}` in {what}", name.escape_debug()), fix);
                }
            }
            if name == "<<" {
                for merged in value.items() {
                    self.fields(merged, what, known);
                }
            }
        }
        Fields(node)
    }

    pub fn text<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n str> {
        match node.text() {
            Some(text) if text.starts_with(['“', '”', '‘', '’']) && what != "`comment`" => {
                self.error(node, format!("{what} is in curly quotes"), "use straight quotes (\")")
            }
            Some(text) => Some(text),
            None => self.error(
                node,
                format!("{what} must be a single value"),
                "write one value, in quotes if need be",
            ),
        }
    }

    /// Reads anything that has `FromStr`.
    pub fn value<T: FromStr<Err: Display>>(&mut self, node: &Node, what: &str, example: &str) -> Option<T> {
        self.with(node, what, example, |text| text.parse())
    }

    pub fn with<T, E: Display>(
        &mut self,
        node: &Node,
        what: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        match parse(self.text(node, what)?.trim()) {
            Ok(value) => Some(value),
            Err(error) => {
                self.error(node, format!("bad {what}: {error}"), format!("write it like {example}"))
            }
        }
    }

    pub fn choice<T: Copy>(&mut self, node: &Node, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(node, what)?.trim();
        choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value).or_else(
            || {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                self.error(node, format!("{what} can't be {text:?}"), choose(text, &names))
            },
        )
    }

    /// False when the key is absent.
    pub fn flag(&mut self, fields: Fields, key: &str) -> bool {
        let choices =
            [("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];
        fields.get(key).and_then(|node| self.choice(node, &format!("`{key}`"), &choices)).unwrap_or(false)
    }

    /// `30s`, `2m`, or a number of seconds.
    pub fn duration(&mut self, node: &Node, what: &str) -> Option<Duration> {
        self.with(node, what, "30s or 2m", |text| {
            let duration = match text.parse::<u32>() {
                Ok(seconds) => jiff::SignedDuration::from_secs(seconds.into()),
                Err(_) => text.parse().map_err(|_| format!("{text:?} is not a length of time"))?,
            };
            let sane = duration.is_positive() && duration.as_hours() < 24;
            sane.then(|| duration.unsigned_abs())
                .ok_or("it must be more than zero and less than a day".to_owned())
        })
    }

    fn report(&mut self, severity: Severity, node: &Node, message: String, fix: String) {
        let problem = Problem::new(severity, self.source(node), message, fix);
        self.problems.push(Problem { column: node.column + 1, ..problem });
    }
}

/// The candidate that `text` is most likely a slip for.
pub fn nearest<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let text: String = text.chars().take(100).flat_map(char::to_lowercase).collect();
    let distances =
        candidates.into_iter().map(|candidate| (strsim::damerau_levenshtein(&text, candidate), candidate));
    distances
        .min()
        .filter(|(distance, candidate)| *distance <= 2.max(candidate.len() / 4))
        .map(|(_, name)| name)
}

fn choose(text: &str, names: &[&str]) -> String {
    match nearest(text, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of {}", names.join(", ")),
    }
}
