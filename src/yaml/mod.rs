//! YAML as a tree that remembers where everything stood, and a reader that collects every problem in it.
//!
//! This is the only module that names the YAML library.

pub mod edit;
mod problem;
mod reader;
mod tree;

pub use problem::{Problem, Problems, Severity, Source};
pub use reader::{Fields, Reader, nearest};
pub use tree::{Node, Value};

/// A string as a YAML scalar that means exactly that string. JSON's escapes are a subset of YAML's.
pub fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if crate::os::text::is_unsafe(c) => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
