//! Reads a foreign file. A wrong shape is an error; what merely has no equal here is a note.

use std::collections::HashSet;

use super::{Effect, Note};
use crate::yaml::{Node, Problems, Reader, Source, Value};

pub struct Input {
    pub reader: Reader,
    pub notes: Vec<Note>,
}

impl Input {
    pub fn new(file: &str) -> Self {
        Self { reader: Reader::new(file), notes: Vec::new() }
    }

    pub fn note(&mut self, effect: Effect, line: u32, message: impl Into<String>) {
        let source = Source { file: self.reader.file.clone(), line };
        self.notes.push(Note { effect, source, message: message.into() });
    }

    /// Always `None`, so that a caller can return it.
    pub fn leave_out<T>(&mut self, line: u32, what: &str, why: &str) -> Option<T> {
        self.note(Effect::Narrower, line, format!("left out {what}: {why}"));
        None
    }

    /// The keys and values of a mapping, with those that `<<` merges in.
    pub fn entries<'n, 'a>(&mut self, node: &'n Node<'a>, what: &str) -> Vec<(&'n str, &'n Node<'a>)> {
        if !matches!(node.value, Value::Map(_) | Value::Null) {
            self.reader.error::<()>(node, format!("{what} must be a mapping"), "give it keys and values");
        }
        let (mut seen, mut entries) = (HashSet::new(), Vec::new());
        for (key, value) in node.entries() {
            let Some(name) = self.reader.text(key, "a key") else { continue };
            if !seen.insert(name) {
                self.reader.error::<()>(key, format!("duplicate key `{name}` in {what}"), "merge the two");
            } else if name != "<<" {
                entries.push((name, value));
            }
        }
        for merged in node.get("<<").map_or(&[][..], Node::items) {
            entries.extend(self.entries(merged, what).into_iter().filter(|(name, _)| seen.insert(name)));
        }
        entries
    }

    /// Reports each unknown key, which may be a restriction that is lost, and each of `grants` that is set.
    pub fn keys(&mut self, node: &Node, what: &str, read: &[&str], grants: &[&str]) {
        for (key, value) in self.entries(node, what) {
            let unused = value.items().is_empty() || value.text() == Some("false");
            if read.contains(&key) || unused {
                continue;
            } else if grants.contains(&key) {
                self.leave_out::<()>(value.line, &format!("`{key}`"), "it has no equal here");
            } else {
                let message = format!("left out `{key}` of {what}: any limit that it sets is not kept");
                self.note(Effect::Wider, value.line, message);
            }
        }
    }

    pub fn text<'n>(&mut self, node: &'n Node, key: &str) -> Option<&'n str> {
        self.reader.text(field(node, key)?, &format!("`{key}`")).map(str::trim)
    }

    /// Each text of a list, with its line.
    pub fn texts<'n>(&mut self, node: &'n Node, key: &str) -> Vec<(&'n str, u32)> {
        let what = format!("an item of `{key}`");
        let texts =
            list(node, key).iter().map(|item| Some((self.reader.text(item, &what)?.trim(), item.line)));
        texts.flatten().collect()
    }

    pub fn problems(mut self, text: &str) -> Problems {
        self.reader.problems.finish(|_| Some(text));
        self.reader.problems
    }
}

/// A key whose value is null counts as absent.
pub fn field<'n, 'a>(node: &'n Node<'a>, key: &str) -> Option<&'n Node<'a>> {
    node.get(key).filter(|value| !value.is_null() && value.text() != Some("~"))
}

pub fn list<'n, 'a>(node: &'n Node<'a>, key: &str) -> &'n [Node<'a>] {
    field(node, key).map_or(&[], Node::items)
}
