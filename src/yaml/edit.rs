//! Adds items to a list and removes them, by changing only the text that must change.

use super::{Node, Reader, Value};

/// A list item, already in YAML.
#[derive(Debug, Clone)]
pub enum Item {
    Scalar(String),
    Fields(Vec<(&'static str, String)>),
}

impl Item {
    /// As lines of a block list whose dashes stand at `indent`.
    pub fn block(&self, indent: usize) -> String {
        let margin = " ".repeat(indent);
        format!("{margin}- {}\n", self.join(&format!("\n{margin}  ")))
    }

    fn flow(&self) -> String {
        if let Self::Scalar(text) = self { text.clone() } else { format!("{{ {} }}", self.join(", ")) }
    }

    fn join(&self, separator: &str) -> String {
        match self {
            Self::Scalar(text) => text.clone(),
            Self::Fields(fields) => fields
                .iter()
                .map(|(key, value)| format!("{key}: {value}"))
                .collect::<Vec<_>>()
                .join(separator),
        }
    }
}

/// Appends to the list under `keys`, making the keys that are missing. `None` if the text is not YAML,
/// or if the list is shared through an anchor.
pub fn append(text: &str, keys: &[&str], items: &[Item]) -> Option<String> {
    let root = Reader::default().parse(text)?;
    let (mut node, mut key, mut keys, mut in_flow) = (&root, None::<&Node>, keys, false);
    while let Some((next, value)) =
        keys.first().and_then(|name| node.entries().find(|(key, _)| key.text() == Some(name)))
    {
        in_flow |= node.flow;
        (node, key, keys) = (unshared(value)?, Some(next), &keys[1..]);
    }
    if keys.first().is_some_and(|name| node.get(name).is_some()) {
        return None;
    }
    let flow_items = items.iter().map(Item::flow).collect::<Vec<_>>().join(", ");
    let flow_entry = |keys: &[&str]| {
        keys.iter().rev().fold(format!("[{flow_items}]"), |inner, key| format!("{{{key}: {inner}}}"))
    };
    let block = |indent: usize| {
        let heads =
            keys.iter().enumerate().map(|(depth, key)| format!("{}{key}:\n", " ".repeat(indent + 2 * depth)));
        heads.chain(items.iter().map(|item| item.block(indent + 2 * keys.len()))).collect::<String>()
    };
    let (start, end) = (node.start as usize, node.end as usize);
    let children =
        if let Value::List(children) | Value::Map(children) = &node.value { &children[..] } else { &[] };
    let is_empty = node.is_null() || node.text() == Some("~") || (node.flow && children.is_empty());
    Some(match (&node.value, key) {
        (Value::Null, None) => after_line(text, text.len(), &block(0)),
        (_, Some(key)) if is_empty && !in_flow => {
            // The parser may put a value that was left out anywhere.
            let is_written = node.flow || ["~", "null"].contains(&&*text[start..end].to_lowercase());
            let written = is_written.then_some(start..end);
            let text = written.map_or(text.into(), |range| {
                [text[..range.start].trim_end_matches(' '), &text[range.end..]].concat()
            });
            after_line(&text, key.end as usize, &block(key.column as usize + 2))
        }
        (Value::Null, _) => return None,
        _ if is_empty => [&text[..start], &flow_entry(keys), &text[end..]].concat(),
        (Value::List(_), _) if keys.is_empty() && !node.flow => {
            after_line(text, end, &block(dash(text, &children[0])?.1))
        }
        (Value::Map(_), _) if !keys.is_empty() && !node.flow => {
            after_line(text, end, &block(children[0].column as usize))
        }
        (Value::List(_) | Value::Map(_), _)
            if node.flow && keys.is_empty() == matches!(node.value, Value::List(_)) =>
        {
            let added = keys
                .split_first()
                .map_or(flow_items.clone(), |(first, rest)| format!("{first}: {}", flow_entry(rest)));
            let last = children.last().filter(|last| !last.is_null())?.end as usize;
            [&text[..last], ", ", &added, &text[last..]].concat()
        }
        // One item, written without its list.
        _ if keys.is_empty() && (node.flow || node.text().is_some()) => {
            format!("{}[{}, {flow_items}]{}", &text[..start], &text[start..end], &text[end..])
        }
        _ => return None,
    })
}

/// Removes the first item that `matches`, from the list under `keys`. Comments on other lines stay.
pub fn remove(text: &str, keys: &[&str], matches: impl Fn(&Node) -> bool) -> Option<String> {
    let root = Reader::default().parse(text)?;
    let list = keys.iter().try_fold(&root, |node, key| unshared(node.get(key)?))?;
    let index = list.items().iter().position(matches)?;
    let (items, item) = (list.items(), unshared(&list.items()[index])?);
    let (start, end) = (item.start as usize, item.end as usize);
    Some(match &list.value {
        Value::List(_) if !list.flow => {
            let (dash, column) = dash(text, item)?;
            [&text[..dash - column], &text[line_end(text, end)..]].concat()
        }
        Value::List(_) => {
            let rest = text[end..].trim_start().strip_prefix(',').map(|rest| rest.trim_start_matches(' '));
            let before = &text[..start];
            let before = before
                .trim_end()
                .strip_suffix(',')
                .filter(|_| rest.is_none() && index + 1 == items.len())
                .unwrap_or(before);
            [before, rest.unwrap_or(&text[end..])].concat()
        }
        _ if item.flow || item.text().is_some() => [&text[..start], "[]", &text[end..]].concat(),
        _ => return None,
    })
}

fn unshared<'n, 'a>(node: &'n Node<'a>) -> Option<&'n Node<'a>> {
    (!node.shared).then_some(node)
}

/// The offset and the column of the dash that starts an item.
fn dash(text: &str, item: &Node) -> Option<(usize, usize)> {
    let mut end = line_end(text, item.start as usize + 1);
    text[..end].split_inclusive('\n').rev().find_map(|line| {
        end -= line.len();
        let content = line.trim_start_matches([' ', '\u{feff}']);
        content.starts_with('-').then(|| {
            (end + line.len() - content.len(), line.trim_start_matches('\u{feff}').len() - content.len())
        })
    })
}

/// Just past the line that holds the byte before `offset`.
fn line_end(text: &str, offset: usize) -> usize {
    let from = offset.saturating_sub(1).min(text.len());
    memchr::memchr(b'\n', &text.as_bytes()[from..]).map_or(text.len(), |newline| from + newline + 1)
}

/// Inserts whole lines, with the line ending that the file uses.
fn after_line(text: &str, offset: usize, lines: &str) -> String {
    let (before, after) = text.split_at(line_end(text, offset));
    let lines = format!("{}{lines}", if before.is_empty() || before.ends_with('\n') { "" } else { "\n" });
    [before, &if text.contains("\r\n") { lines.replace('\n', "\r\n") } else { lines }, after].concat()
}
