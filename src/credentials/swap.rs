//! Replaces a placeholder with its key, in the provider's declared places and nowhere else.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{KeyLocation, Secret};
use crate::net::http::{Headers, RequestHead};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b':');

pub struct Swap {
    placeholder: String,
    secret: Secret,
    /// Basic credentials as we sent them, and as the client did.
    encoded: Vec<(String, String)>,
}

impl Swap {
    pub fn new(placeholder: String, secret: Secret) -> Self {
        Self { placeholder, secret, encoded: Vec::new() }
    }

    /// A `Secret` holds only visible ASCII, so it can't break out of a header.
    pub fn apply(&mut self, request: &mut RequestHead, places: &[KeyLocation]) {
        for place in places {
            if let Some(name) = header_of(place) {
                request.headers.get_all_mut(name).for_each(|value| self.apply_to_header(place, value));
            } else if let Some(path) = in_target(place, &request.path, &self.placeholder, &self.secret.0) {
                request.path = path;
            }
        }
    }

    pub fn apply_to_form(&self, form: &mut Bytes, place: &KeyLocation) {
        if let (KeyLocation::Form(name), Ok(text)) = (place, str::from_utf8(form))
            && let Some(swapped) = in_pairs(text, name, &self.placeholder, &self.secret.0)
        {
            *form = swapped.into();
        }
    }

    /// Puts the placeholder back where a reply's headers repeat the key, as a redirect may.
    pub fn undo(&self, headers: &mut Headers) {
        let key = &self.secret.0;
        let escaped = utf8_percent_encode(key, ESCAPED).to_string();
        let spellings = [key, &escaped, &escaped.replace(':', "%3A")];
        let pairs = || {
            let encoded = self.encoded.iter().map(|(sent, given)| (sent, given));
            spellings.into_iter().map(|spelling| (spelling, &self.placeholder)).chain(encoded)
        };
        // So short a key would be found in dates and lengths.
        for (_, value) in headers.0.iter_mut().filter(|(_, value)| key.len() >= 8 && value.len() >= key.len())
        {
            let text = String::from_utf8_lossy(value);
            if pairs().any(|(sent, _)| text.contains(sent)) {
                *value =
                    pairs().fold(text.into_owned(), |text, (sent, given)| text.replace(sent, given)).into();
            }
        }
    }

    fn apply_to_header(&mut self, place: &KeyLocation, value: &mut Bytes) {
        let Some(swapped) = in_header(place, value, &self.placeholder, &self.secret.0) else { return };
        if *place == KeyLocation::Basic {
            let bare = |text: &str| text.rsplit(' ').next().unwrap_or(text).trim_end_matches('=').to_owned();
            self.encoded.push((bare(&swapped), bare(&String::from_utf8_lossy(value))));
        }
        *value = swapped.into();
    }
}

fn header_of(place: &KeyLocation) -> Option<&str> {
    match place {
        KeyLocation::Header(name) => Some(name),
        KeyLocation::Basic => Some("authorization"),
        _ => None,
    }
}

fn in_header(place: &KeyLocation, value: &[u8], old: &str, new: &str) -> Option<String> {
    let text = str::from_utf8(value).ok()?;
    let (scheme, credentials) = text.split_at(text.find(' ').map_or(0, |space| space + 1));
    if *place != KeyLocation::Basic {
        return (credentials == old).then(|| format!("{scheme}{new}"));
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic "))?;
    let pair = match pair.split_once(':')? {
        (user, password) if password == old => format!("{user}:{new}"),
        (user, password) if user == old => format!("{new}:{password}"),
        _ => return None,
    };
    Some(format!("{scheme}{}", BASE64_STANDARD.encode(pair)))
}

fn in_target(place: &KeyLocation, target: &str, old: &str, new: &str) -> Option<String> {
    match place {
        KeyLocation::Query(name) => {
            let (path, query) = target.split_once('?')?;
            Some(format!("{path}?{}", in_pairs(query, name, old, new)?))
        }
        KeyLocation::Path(start) => {
            let rest = target.strip_prefix(start)?;
            let (segment, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            percent_decode_str(segment)
                .eq(old.bytes())
                .then(|| format!("{start}{}{rest}", utf8_percent_encode(new, ESCAPED)))
        }
        _ => None,
    }
}

/// In a query or a form.
fn in_pairs(text: &str, name: &str, old: &str, new: &str) -> Option<String> {
    let is_it = |pair: &str| {
        pair.split_once('=')
            .is_some_and(|(key, value)| key == name && percent_decode_str(value).eq(old.bytes()))
    };
    let (mut pairs, new) =
        (text.split('&').collect::<Vec<_>>(), format!("{name}={}", utf8_percent_encode(new, ESCAPED)));
    *pairs.iter_mut().find(|pair| is_it(pair))? = &new;
    Some(pairs.join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn swapped(target: &str, headers: &[(&str, &str)]) -> String {
        let places = [
            KeyLocation::Header("authorization".into()),
            KeyLocation::Basic,
            KeyLocation::Query("key".into()),
            KeyLocation::Path("/bot".into()),
        ];
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut request = RequestHead { path: target.into(), headers, ..RequestHead::default() };
        Swap::new("PH".into(), Secret("k/y".into())).apply(&mut request, &places);
        let values = request.headers.0.iter().map(|(_, value)| String::from_utf8_lossy(value));
        values.fold(request.path.clone(), |text, value| format!("{text} {value}"))
    }

    #[test]
    fn a_header_that_is_not_ascii_loses_only_the_key() {
        let mut headers = Headers::from_iter([("location", "/café?key=12345678")]);
        Swap::new("PH".into(), Secret("12345678".into())).undo(&mut headers);
        assert_eq!(headers.get("location"), Some("/café?key=PH".as_bytes()));
    }

    #[test]
    fn only_the_whole_placeholder_in_a_declared_place_is_replaced() {
        assert_eq!(
            swapped("/botPH/PH?q=PH&key=PH", &[("authorization", "Bearer PH"), ("x", "PH")]),
            "/botk%2Fy/PH?q=PH&key=k%2Fy Bearer k/y PH"
        );
        let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
        assert_eq!(swapped("/", &[("authorization", &basic("me:PH"))]), format!("/ {}", basic("me:k/y")));
        for (target, value) in
            [("/x/botPH?monkey=PH", "Bearer mine"), ("/botPHx?key=PH2", "Bearer x PH"), ("/", "PHPH")]
        {
            assert_eq!(swapped(target, &[("authorization", value)]), format!("{target} {value}"));
        }
    }
}
