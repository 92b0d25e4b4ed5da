//! Builds a tree from the parser's events, within limits.

use std::{borrow::Cow, collections::HashMap, rc::Rc};

use serde_saphyr::granit_parser::{
    Event, Marker, Options, Parser, ScalarStyle, ScanError, Span, StructureStyle,
};

use super::Reader;

const MAX_DEPTH: usize = 32;
/// Aliases count as what they stand for. 100,000 rules are about 900,000 nodes.
const MAX_NODES: usize = 2_500_000;

#[derive(Debug, Clone, Default)]
pub struct Node<'a> {
    pub value: Value<'a>,
    pub line: u32,
    /// From 0.
    pub column: u32,
    /// Byte offsets of the node's own text. A block collection ends where its last item does.
    pub start: u32,
    pub end: u32,
    /// Written in brackets or braces.
    pub flow: bool,
    /// Written as an alias, or with an anchor that an alias may use.
    pub shared: bool,
}

#[derive(Debug, Clone, Default)]
pub enum Value<'a> {
    #[default]
    Null,
    /// Every other scalar. What it means is up to whoever reads it, so `443` and `"443"` are the same.
    Text(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    /// Keys and values by turns.
    Map(Rc<[Node<'a>]>),
}

impl<'a> Node<'a> {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// The items of a list. Nothing is an empty list, and any other value a list of one.
    pub fn items(&self) -> &[Node<'a>] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Node<'a>, &Node<'a>)> {
        let nodes: &[Node<'a>] = if let Value::Map(nodes) = &self.value { nodes } else { &[] };
        nodes.as_chunks().0.iter().map(|[key, value]| (key, value))
    }

    /// The value under `key`, following `<<` merges.
    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        let own = |key| self.entries().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value);
        own(key).or_else(|| own("<<")?.items().iter().find_map(|merged| merged.get(key)))
    }
}

struct Builder<'a, 'r> {
    reader: &'r mut Reader,
    text: &'a str,
    /// The length of a byte-order mark, which the parser does not see.
    skipped: u32,
    open: Vec<Open<'a>>,
    /// Children of all the open collections.
    children: Vec<Node<'a>>,
    anchors: HashMap<usize, (Node<'a>, usize, usize)>,
    count: usize,
}

struct Open<'a> {
    node: Node<'a>,
    anchor: usize,
    first_child: usize,
    count_before: usize,
    /// How deeply its children nest, aliases included.
    height: usize,
}

pub(super) fn parse<'a>(reader: &mut Reader, whole: &'a str) -> Option<Node<'a>> {
    let text = whole.trim_start_matches('\u{feff}');
    let skipped = (whole.len() - text.len()) as u32;
    let mut builder = Builder {
        reader,
        text,
        skipped,
        open: Vec::new(),
        children: Vec::new(),
        anchors: HashMap::new(),
        count: 0,
    };
    let mut options = Options::default();
    options.emit_unresolved_aliases = true;
    options.set_emit_comments(false);
    for event in Parser::new_from_str_with_options(text, options) {
        match event {
            Ok((event, span)) => builder.take(event, &span)?,
            Err(error) => return builder.syntax_error(&error),
        }
    }
    let mut documents = builder.children.into_iter().filter(|document| !document.is_null());
    let first = documents.next().unwrap_or_default();
    if let Some(second) = documents.next() {
        return reader.error(
            &second,
            "a second YAML document starts here",
            "remove the `---` above, and merge the two",
        );
    }
    Some(first)
}

impl<'a> Builder<'a, '_> {
    fn take(&mut self, event: Event<'a>, span: &Span) -> Option<()> {
        let mut node = self.node_at(&span.start, &span.end);
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
                    self.reader.error::<()>(
                        &node,
                        "YAML tags (`!name`) mean nothing here",
                        "quote the value",
                    );
                }
                let null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                // A lone `~` is the home folder to most people. Only a value left out is written as nothing.
                if !null || (value == "~" && node.end > node.start) {
                    node.value = Value::Text(value);
                }
                self.add(node, anchor_id, 1, 0)
            }
            Event::SequenceStart { style, anchor_id, .. } | Event::MappingStart { style, anchor_id, .. } => {
                node.flow = style == StructureStyle::Flow;
                let (first_child, count_before) = (self.children.len(), self.count);
                self.open.push(Open { node, anchor: anchor_id, first_child, count_before, height: 0 });
                Some(())
            }
            Event::SequenceEnd { .. } => self.close(Value::List, node.end),
            Event::MappingEnd { .. } => self.close(Value::Map, node.end),
            Event::Alias { anchor_id, .. } => {
                let Some((target, weight, height)) = self.anchors.get(&anchor_id).cloned() else {
                    return self.reader.error(
                        &node,
                        "this alias is inside what it stands for",
                        "write the value out",
                    );
                };
                self.add(Node { value: target.value, shared: true, ..node }, 0, weight, height)
            }
            Event::UnresolvedAlias { name, .. } => {
                let message = "a value that starts with `*` is a YAML alias, and there is no such anchor";
                self.reader.error::<()>(&node, message, format!("put it in quotes: \"*{name}\""));
                self.add(Node { value: Value::Text(format!("*{name}").into()), ..node }, 0, 1, 0)
            }
            _ => Some(()),
        }
    }

    fn close(&mut self, wrap: fn(Rc<[Node<'a>]>) -> Value<'a>, end: u32) -> Option<()> {
        let Open { mut node, anchor, first_child, count_before, height } = self.open.pop()?;
        let written = self.children[first_child..].iter().rfind(|child| child.end > child.start);
        node.end = if node.flow { end } else { written.map_or(node.end, |last| last.end) };
        node.value = wrap(self.children.drain(first_child..).collect());
        let weight = self.count - count_before + 1;
        self.count = count_before;
        self.add(node, anchor, weight, height + 1)
    }

    fn add(&mut self, mut node: Node<'a>, anchor: usize, weight: usize, height: usize) -> Option<()> {
        // Long text weighs more, so that aliases can't multiply it either.
        let weight = weight + node.text().map_or(0, |text| text.len() / 64);
        self.count += weight;
        if self.count > MAX_NODES {
            let message = format!("the file holds more than {MAX_NODES} values, with aliases written out");
            return self.reader.error(&node, message, "use wildcards, or fewer aliases");
        }
        if self.open.len() + height > MAX_DEPTH {
            return self.reader.error(
                &node,
                format!("nested more than {MAX_DEPTH} levels deep"),
                "flatten it",
            );
        }
        if let Some(parent) = self.open.last_mut() {
            parent.height = parent.height.max(height);
        }
        if anchor != 0 {
            node.shared = true;
            self.anchors.insert(anchor, (node.clone(), weight, height));
        }
        self.children.push(node);
        Some(())
    }

    fn node_at(&self, start: &Marker, end: &Marker) -> Node<'a> {
        let offset = |marker: &Marker| marker.byte_offset().unwrap_or(0) as u32 + self.skipped;
        Node {
            line: start.line() as u32,
            column: start.col() as u32,
            start: offset(start),
            end: offset(end),
            ..Node::default()
        }
    }

    /// Text copied from a web page has them. The parser trips only on a later line.
    fn no_break_space_near(&self, line: u32) -> Option<u32> {
        let lines = (1..=line).zip(self.text.lines()).filter(|(_, text)| {
            let code = text.split(['#', '"', '\'']).next().unwrap_or_default();
            code.contains(":\u{a0}") || code.contains("-\u{a0}")
        });
        lines.map(|(number, _)| number).next()
    }

    fn syntax_error(&mut self, error: &ScanError) -> Option<Node<'a>> {
        let node = self.node_at(error.marker(), error.marker());
        let line = self.text.lines().nth((node.line as usize).saturating_sub(1)).unwrap_or_default();
        let indent = &line[..line.len() - line.trim_start().len()];
        let (message, fix) = if indent.contains('\t') {
            ("a tab is used to indent".into(), "indent with spaces")
        } else if indent.contains('\u{a0}') {
            ("a no-break space is used to indent".into(), "retype the indentation with ordinary spaces")
        } else if line.trim_start().starts_with("```") {
            ("this line is a Markdown code fence, not YAML".into(), "remove it, and its partner")
        } else if let Some(number) = self.no_break_space_near(node.line) {
            let fix = "retype it as an ordinary space";
            return self.reader.error(
                &Node { line: number, ..Node::default() },
                "a no-break space follows `:` or `-`",
                fix,
            );
        } else if line.contains(": *") || line.contains("- *") {
            (error.info(), "put a value that starts with `*` in quotes")
        } else {
            (error.info(), "check the indentation, quotes and brackets on this line and the one above")
        };
        self.reader.error(&node, message, fix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_pasted_from_a_page_is_refused_with_its_cause() {
        for (text, expected) in [
            ("```yaml\na: 1\n```\n", "f:1: this line is a Markdown code fence"),
            ("a:\u{a0}1\nb: 2\n", "f:1: a no-break space"),
            ("a: 1\nb:\u{a0}2\nc: 3\n", "f:2: a no-break space"),
        ] {
            let mut reader = Reader::new("f");
            assert!(reader.parse(text).is_none());
            let summary = reader.problems.first_error().unwrap().summary();
            assert!(summary.contains(expected), "{summary}");
        }
    }
}
