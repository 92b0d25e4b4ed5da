//! Finds each credential that a request carries, wherever a vendor would take one. It does no I/O.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{KeyLocation, aws};
use crate::net::{
    Host,
    http::{Headers, RequestHead},
};

#[rustfmt::skip]
const HEADERS: [&str; 10] = [
    "x-api-key", "api-key", "apikey", "x-goog-api-key", "x-goog-iam-authorization-token", "x-subscription-token",
    "x-amz-security-token", "x-auth-token", "x-access-token", "private-token",
];
/// In a query or a form. Here and below, names are as `plain_name` has them.
const PARAMETERS: [&str; 6] =
    ["accesstoken", "apikey", "oauthtoken", "bearertoken", "clientsecret", "privatetoken"];
/// `$httpHeaders` sets any header, and an `upload_id` is all that an upload needs.
const GOOGLE_PARAMETERS: [&str; 3] = ["key", "httpheaders", "uploadid"];
/// Those of a presigned URL. Vendors redirect downloads to such URLs, so they count only where something is sent.
const PRESIGNED: [&str; 4] = ["xamzcredential", "awsaccesskeyid", "xgoogcredential", "googleaccessid"];
/// A browser can't set a WebSocket's headers, so OpenAI takes a key as a subprotocol.
const SUBPROTOCOL: &str = "openai-insecure-api-key.";
/// Where Slack takes a file with no token, at a URL that it has issued.
const SLACK_UPLOADS: (&str, &str) = ("files.slack.com", "/upload/");

/// How the cookies of content networks and load balancers start. They name no account.
const NEUTRAL_COOKIES: [&str; 6] = ["__cf", "_cfuvid", "cf_", "awsalb", "arraffinity", "gclb"];
/// What is in the name of one that does.
const ACCOUNT_COOKIES: [&str; 6] = ["session", "token", "auth", "key", "jwt", "sid"];

#[derive(Debug, PartialEq)]
pub struct Presented {
    pub place: KeyLocation,
    pub value: String,
}

pub struct Sent<'a> {
    pub host: &'a Host,
    pub head: &'a RequestHead,
    /// Its path, in each way that a server may read it.
    pub paths: &'a [String],
    /// Its body, if that is a form.
    pub form: &'a [u8],
    /// It changes nothing on the server.
    pub is_read: bool,
}

/// Whether a form's fields may be credentials there. `places` are those of the host's providers.
pub fn takes_forms(host: &Host, places: &[&KeyLocation]) -> bool {
    is_google(host) || places.iter().any(|place| matches!(place, KeyLocation::Form(_)))
}

/// `places` are those of the host's providers.
pub fn find(sent: &Sent, places: &[&KeyLocation]) -> Vec<Presented> {
    let mut found: Vec<_> =
        sent.head.headers.0.iter().flat_map(|(name, value)| in_header(name, value, places)).collect();
    let counts = |name: &str| {
        let name = plain_name(name);
        let is_declared = |place: &&KeyLocation| matches!(place, KeyLocation::Query(own) | KeyLocation::Form(own) if plain_name(own) == name);
        PARAMETERS.contains(&&*name)
            || (is_google(sent.host) && GOOGLE_PARAMETERS.contains(&&*name))
            || (!sent.is_read && PRESIGNED.contains(&&*name))
            || places.iter().any(is_declared)
    };
    let in_query: fn(String) -> KeyLocation = KeyLocation::Query;
    for (list, place) in [(sent.head.query().as_bytes(), in_query), (sent.form, KeyLocation::Form)] {
        // Some servers also split at `;`.
        let pairs = list.split(|byte| *byte == b';').flat_map(form_urlencoded::parse);
        let pairs = pairs.filter(|(name, _)| counts(name));
        found.extend(pairs.map(|(name, value)| Presented { place: place(name.into()), value: value.into() }));
    }
    let declared = places
        .iter()
        .filter_map(|place| if let KeyLocation::Path(start) = place { Some(&**start) } else { None });
    for start in declared.chain(sent.host.is_named(SLACK_UPLOADS.0).then_some(SLACK_UPLOADS.1)) {
        let keys = sent.paths.iter().filter_map(|path| {
            let (own, rest) = path.split_at_checked(start.len())?;
            own.eq_ignore_ascii_case(start).then(|| rest.split('/').next())?
        });
        found.extend(keys.map(|key| Presented { place: KeyLocation::Path(start.into()), value: key.into() }));
    }
    found.retain(|presented| !presented.value.is_empty());
    found.dedup();
    found
}

/// Takes out the cookies of which it can't be told whether they name an account.
pub fn drop_unknown_cookies(headers: &mut Headers) {
    headers.0.retain_mut(|(name, value)| {
        if !name.eq_ignore_ascii_case(b"cookie") {
            return true;
        }
        let text = String::from_utf8_lossy(value);
        let known = cookies(&text).filter(|(name, _)| is_neutral(name) || names_account(name));
        *value = known.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("; ").into();
        !value.is_empty()
    });
}

fn in_header(name: &[u8], value: &[u8], places: &[&KeyLocation]) -> Vec<Presented> {
    // Servers in the manner of CGI read `x_api_key` as `x-api-key`.
    let is = |known: &str| {
        let plain = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        name.len() == known.len() && name.iter().map(plain).eq(known.as_bytes().iter().map(plain))
    };
    let text = || String::from_utf8_lossy(value);
    let at = |value: &str| Presented {
        place: KeyLocation::Header(String::from_utf8_lossy(name).to_ascii_lowercase()),
        value: value.into(),
    };
    if is("authorization") {
        in_basic(&text())
            .or_else(|| in_signature(&text()))
            .unwrap_or_else(|| vec![at(without_scheme(&text()))])
    } else if is("cookie") {
        cookies(&text()).filter(|(name, _)| names_account(name)).map(|(_, value)| at(value)).collect()
    } else if is("sec-websocket-protocol") {
        text()
            .split(SUBPROTOCOL)
            .skip(1)
            .map(|rest| at(rest.split(',').next().unwrap_or(rest).trim()))
            .collect()
    } else if HEADERS.into_iter().any(is)
        || places.iter().any(|place| matches!(place, KeyLocation::Header(own) if is(own)))
    {
        vec![at(without_scheme(&text()))]
    } else {
        Vec::new()
    }
}

fn without_scheme(value: &str) -> &str {
    let is_scheme =
        |word: &str| word.len() <= 16 && word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    match value.split_once(' ') {
        Some((scheme, rest)) if is_scheme(scheme) => rest,
        None if value.eq_ignore_ascii_case("bearer") => "",
        _ => value,
    }
}

/// Either half may be the key, as on GitHub. One that looks like a user's name counts only if the other does too.
fn in_basic(value: &str) -> Option<Vec<Presented>> {
    let (_, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let is_name = |half: &str| {
        half.len() < 20
            || half.contains('@')
            || (half.len() < 40 && !half.contains(|c: char| c.is_ascii_digit()))
    };
    let keys = match pair.split_once(':')? {
        (user, "" | "x-oauth-basic" | "X" | "x") => vec![user],
        (user, password) if is_name(user) => vec![password],
        (user, password) => vec![user, password],
    };
    Some(keys.into_iter().map(|key| Presented { place: KeyLocation::Basic, value: key.into() }).collect())
}

fn in_signature(value: &str) -> Option<Vec<Presented>> {
    Some(vec![Presented { place: KeyLocation::Sigv4, value: aws::Signature::parse(value)?.key_id.into() }])
}

/// Some servers also split at a comma or a space.
fn cookies(header: &str) -> impl Iterator<Item = (&str, &str)> {
    header.split([';', ',', ' ', '\t']).filter_map(|cookie| cookie.split_once('='))
}

fn is_neutral(cookie: &str) -> bool {
    NEUTRAL_COOKIES.iter().any(|start| cookie.to_ascii_lowercase().starts_with(start))
}

/// Slack's is named `d`.
fn names_account(cookie: &str) -> bool {
    !is_neutral(cookie)
        && (cookie == "d" || ACCOUNT_COOKIES.iter().any(|part| cookie.to_ascii_lowercase().contains(part)))
}

/// Servers take `$key`, `accessToken` and `token[]` for `key`, `access_token` and `token`.
fn plain_name(name: &str) -> String {
    let start = name.trim_start_matches('[').split(['[', '\0']).next().unwrap_or_default();
    start.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn is_google(host: &Host) -> bool {
    matches!(host, Host::Name(name) if name.as_str().ends_with(".googleapis.com"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::RequestPath;

    fn values(target: &str, header: (&str, &str), form: &str) -> String {
        let headers = Headers::from_iter([(header.0.to_owned(), header.1.to_owned())]);
        let (head, path) =
            (RequestHead { path: target.into(), headers, ..Default::default() }, RequestPath::new(target));
        let host = "x.googleapis.com".parse().unwrap();
        let sent =
            Sent { host: &host, head: &head, paths: path.readings(), form: form.as_bytes(), is_read: false };
        let found = find(&sent, &[&KeyLocation::Path("/bot".into()), &KeyLocation::Form("token".into())]);
        found.into_iter().map(|presented| presented.value).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_key_is_found_in_each_place_and_spelling() {
        let none = ("accept", "K");
        for target in [
            "/?key=K",
            "/?a=1;%24key=K",
            "/?accessToken=K",
            "/?token[]=K",
            "/x/../%62otK/send",
            "/?X-Amz-Credential=K",
        ] {
            assert_eq!(values(target, none, ""), "K", "{target}");
        }
        let basic = |pair: &str| format!("basic {}", BASE64_STANDARD.encode(pair));
        for header in [
            ("X_API_KEY", "K"),
            ("authorization", "token K"),
            ("authorization", &basic("me:K")),
            ("authorization", &basic("K:x-oauth-basic")),
            ("cookie", "__cf_bm=1; theme=dark, sessionKey=K"),
            ("sec-websocket-protocol", "realtime, openai-insecure-api-key.K"),
        ] {
            assert_eq!(values("/", header, ""), "K", "{header:?}");
        }
        assert_eq!(values("/?monkey=1", none, "text=token&token=K"), "K");
        let long = "ghp_0123456789012345678901234567890123456";
        assert_eq!(values("/", ("authorization", &basic(&format!("{long}:K"))), ""), format!("{long} K"));
        assert_eq!(values("/", ("x-api-key", &format!("{long} K")), ""), format!("{long} K"));
    }

    #[test]
    fn only_cookies_that_are_understood_go_on() {
        let mut headers = Headers::from_iter([("Cookie", "a=1; __cf_bm=2"), ("cookie", "b=3")]);
        drop_unknown_cookies(&mut headers);
        assert_eq!(headers, Headers::from_iter([("Cookie", "__cf_bm=2")]));
    }
}
