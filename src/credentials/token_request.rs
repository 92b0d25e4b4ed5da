//! A request to an OAuth token endpoint (RFC 6749, 4.1.3 and 6), as a form or as JSON.

use serde_json::{Map, Value};

use crate::{
    calls::{Unreadable, parse_json},
    net::http::RequestHead,
};

#[derive(Clone)]
pub struct TokenRequest {
    parameters: Map<String, Value>,
    is_json: bool,
}

#[derive(Debug, PartialEq)]
pub enum Grant<'a> {
    /// The last step of a sign-in.
    Code,
    /// With the refresh token.
    Refresh(&'a str),
    /// Such as the exchange of an ID token for an API key.
    Other,
}

impl TokenRequest {
    pub fn parse(head: &RequestHead, body: &[u8]) -> Result<Self, Unreadable> {
        let invalid = Unreadable("it is not a plain request for an OAuth token");
        let is_json = head.headers.has_media_type("application/json");
        let mut parameters = Map::new();
        if !head.query().is_empty() || head.headers.is_encoded() || head.method != "POST" {
            return Err(invalid);
        } else if is_json {
            parameters = serde_json::from_value(parse_json(body)?).map_err(|_| invalid)?;
        } else {
            for (name, value) in form_urlencoded::parse(body) {
                parameters.insert(name.into(), value.into()).map_or(Ok(()), |_| Err(invalid))?;
            }
        }
        Ok(Self { parameters, is_json })
    }

    pub fn grant(&self) -> Grant<'_> {
        let text = |name| self.parameters.get(name).and_then(Value::as_str);
        match (text("grant_type"), text("refresh_token")) {
            (Some("refresh_token"), Some(token)) => Grant::Refresh(token),
            (Some("authorization_code" | "urn:ietf:params:oauth:grant-type:device_code"), None) => {
                Grant::Code
            }
            _ => Grant::Other,
        }
    }

    /// Its body, with this refresh token in place of its own.
    pub(super) fn with_refresh_token(mut self, token: Option<&str>) -> Vec<u8> {
        self.parameters.extend(token.map(|token| ("refresh_token".into(), token.into())));
        if self.is_json {
            return Value::from(self.parameters).to_string().into();
        }
        let pairs = self.parameters.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into()
    }
}
