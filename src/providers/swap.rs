//! Replaces a placeholder with its key, in the provider's declared places and nowhere else.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    HeaderMap, Request, Uri,
    header::{AUTHORIZATION, HeaderValue},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Place, Secret};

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

    pub fn is_wanted<B>(request: &Request<B>, places: &[Place], placeholder: &str) -> bool {
        let in_headers = |place: &Place| {
            let values = header_of(place).into_iter().flat_map(|name| request.headers().get_all(name));
            values.into_iter().any(|value| in_header(place, value, placeholder, "").is_some())
        };
        places
            .iter()
            .any(|place| in_headers(place) || in_target(place, request.uri(), placeholder, "").is_some())
    }

    pub fn apply<B>(&mut self, request: &mut Request<B>, places: &[Place]) -> Result<(), hyper::http::Error> {
        for place in places {
            for (_, value) in
                request.headers_mut().iter_mut().filter(|(name, _)| header_of(place) == Some(name.as_str()))
            {
                if let Some(swapped) = in_header(place, value, &self.placeholder, &self.secret.0) {
                    if *place == Place::Basic {
                        let bare = |text: &str| {
                            text.rsplit(' ').next().unwrap_or(text).trim_end_matches('=').to_owned()
                        };
                        self.encoded.push((bare(&swapped), bare(value.to_str().unwrap_or_default())));
                    }
                    *value = swapped.try_into()?;
                    value.set_sensitive(true);
                }
            }
            if let Some(target) = in_target(place, request.uri(), &self.placeholder, &self.secret.0) {
                let mut parts = request.uri().clone().into_parts();
                parts.path_and_query = Some(target.try_into()?);
                *request.uri_mut() = Uri::from_parts(parts)?;
            }
        }
        Ok(())
    }

    /// Puts the placeholder back where a reply's headers repeat the key, as a redirect may.
    pub fn undo(&self, headers: &mut HeaderMap) {
        let key = &self.secret.0;
        let escaped = utf8_percent_encode(key, ESCAPED).to_string();
        let spellings = [key, &escaped, &escaped.replace(':', "%3A")];
        let pairs = || {
            let encoded = self.encoded.iter().map(|(sent, given)| (sent, given));
            spellings.into_iter().map(|spelling| (spelling, &self.placeholder)).chain(encoded)
        };
        // So short a key would be found in dates and lengths.
        for value in headers.values_mut().filter(|value| key.len() >= 8 && value.len() >= key.len()) {
            let text = String::from_utf8_lossy(value.as_bytes());
            if pairs().any(|(sent, _)| text.contains(sent)) {
                let clean = pairs().fold(text.into_owned(), |text, (sent, given)| text.replace(sent, given));
                *value = clean.into_bytes().try_into().unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}

fn header_of(place: &Place) -> Option<&str> {
    match place {
        Place::Header(name) => Some(name),
        Place::Basic => Some(AUTHORIZATION.as_str()),
        _ => None,
    }
}

fn in_header(place: &Place, value: &HeaderValue, old: &str, new: &str) -> Option<String> {
    let text = value.to_str().ok()?;
    let (scheme, credentials) = text.split_at(text.find(' ').map_or(0, |space| space + 1));
    if *place != Place::Basic {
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

fn in_target(place: &Place, uri: &Uri, old: &str, new: &str) -> Option<String> {
    let (is_old, new) =
        (|text: &str| percent_decode_str(text).eq(old.bytes()), utf8_percent_encode(new, ESCAPED));
    match place {
        Place::Query(name) => {
            let mut pairs: Vec<_> = uri.query()?.split('&').map(String::from).collect();
            *pairs.iter_mut().find(|pair| {
                pair.split_once('=').is_some_and(|(key, value)| key == name && is_old(value))
            })? = format!("{name}={new}");
            Some(format!("{}?{}", uri.path(), pairs.join("&")))
        }
        Place::Path(start) => {
            let rest = uri.path_and_query()?.as_str().strip_prefix(start)?;
            let (segment, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            is_old(segment).then(|| format!("{start}{new}{rest}"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn swapped(target: &str, headers: &[(&str, &str)]) -> String {
        let places = [
            Place::Header("authorization".into()),
            Place::Basic,
            Place::Query("key".into()),
            Place::Path("/bot".into()),
        ];
        let builder =
            headers.iter().fold(Request::get(target), |builder, (name, value)| builder.header(*name, *value));
        let mut request = builder.body(()).unwrap();
        Swap::new("PH".into(), Secret("k/y".into())).apply(&mut request, &places).unwrap();
        request
            .headers()
            .values()
            .fold(request.uri().to_string(), |text, value| format!("{text} {}", value.to_str().unwrap()))
    }

    #[test]
    fn a_header_that_is_not_ascii_loses_only_the_key() {
        let mut headers = HeaderMap::new();
        headers.insert("location", HeaderValue::from_bytes("/café?key=12345678".as_bytes()).unwrap());
        Swap::new("PH".into(), Secret("12345678".into())).undo(&mut headers);
        assert_eq!(headers["location"].as_bytes(), "/café?key=PH".as_bytes());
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
