//! JSON that every parser reads in the same way.

use std::{cell::Cell, fmt};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::Unreadable;
use crate::net::http::Headers;

/// With the limit on a body's size, this bounds the memory of its tree. serde_json bounds the depth, at 128.
const MAX_VALUES: usize = 100_000;
/// How much a question shows of one text, and of all the arguments of a call.
const SHOWN_TEXT: usize = 1000;
const SHOWN: usize = 8000;

pub fn of_body(headers: &Headers, body: &[u8]) -> Result<Value, Unreadable> {
    let is_other_charset = |value: &[u8]| {
        let value = String::from_utf8_lossy(value).to_ascii_lowercase().replace(['"', ' '], "");
        value.split(';').any(|part| part.contains("charset") && part != "charset=utf-8")
    };
    let kinds: Vec<_> = headers.media_types().map(<[u8]>::to_ascii_lowercase).collect();
    let is_json = !kinds.is_empty() && kinds.iter().all(|kind| kind.ends_with(b"json"));
    if headers.is_encoded() {
        Err(Unreadable("its body is compressed"))
    } else if headers.get_all("content-type").any(is_other_charset) {
        Err(Unreadable("its body is not in UTF-8"))
    } else if !is_json && (body.contains(&b'=') || kinds.iter().any(|kind| kind.starts_with(b"multipart/"))) {
        // `{"query": "{a}", "x": "&query=mutation{b}"}` is also a form. With no `=`, as `curl -d` often sends, it is none.
        Err(Unreadable("its Content-Type is not JSON"))
    } else {
        parse(body)
    }
}

/// Refuses a key that an object has twice, since parsers disagree on which counts.
pub fn parse(bytes: &[u8]) -> Result<Value, Unreadable> {
    let (mut input, left) = (serde_json::Deserializer::from_slice(bytes), Cell::new(MAX_VALUES));
    let value = Strict(&left).deserialize(&mut input).and_then(|value| input.end().map(|()| value));
    value.map_err(|error| match error.is_data() {
        true if left.get() == 0 => Unreadable("its JSON has more than 100,000 values"),
        true => Unreadable("its JSON has a key twice"),
        false => Unreadable("its body is not valid JSON, or is nested more than 128 deep"),
    })
}

/// The value of a key. Go's parser would also take `Name`, `NAME` or `paramſ` for it, so those are refused.
pub fn field<'v>(value: &'v Value, key: &str) -> Result<Option<&'v Value>, Unreadable> {
    let mut keys = value.as_object().into_iter().flat_map(Map::keys);
    if keys.any(|other| other != key && is_alike(other, key)) {
        return Err(Unreadable("its JSON has a key in an unusual spelling"));
    }
    Ok(value.get(key))
}

/// Whether a lenient server may take the text for this word.
pub fn is_alike(text: &str, word: &str) -> bool {
    let start = text.split('\0').next().unwrap_or_default().trim();
    start.len() <= 3 * word.len() && start.to_uppercase().to_lowercase() == word.to_lowercase()
}

/// For a person. Each long text is cut by itself, so that it can't push the other arguments out of sight.
pub fn shown(value: &Value) -> String {
    cut(&with_texts_cut(value).to_string(), SHOWN)
}

fn with_texts_cut(value: &Value) -> Value {
    match value {
        Value::String(text) => cut(text, SHOWN_TEXT).into(),
        Value::Array(items) => items.iter().map(with_texts_cut).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), with_texts_cut(value))).collect()
        }
        other => other.clone(),
    }
}

fn cut(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}… ({} more bytes are not shown)", &text[..end], text.len() - end),
        None => text.into(),
    }
}

/// Holds how many more values there may be.
#[derive(Clone, Copy)]
struct Strict<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        self.0.set(self.0.get().checked_sub(1).ok_or_else(|| Error::custom("too many values"))?);
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if object.insert(key, entries.next_value_seed(self)?).is_some() {
                return Err(Error::custom("a key is repeated"));
            }
        }
        Ok(object.into())
    }
}
