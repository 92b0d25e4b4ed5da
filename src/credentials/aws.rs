//! AWS's keys, which sign a request (SigV4) and are never sent. A client signs with a placeholder, and we sign again.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    },
    sign::v4::SigningParams,
};

use super::Secret;
use crate::net::http::RequestHead;

pub const NAME: &str = "aws";
pub const VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// The most that is read of a body that has to be hashed. Bedrock takes 25 MB.
pub const MAX_BODY: usize = 32 << 20;
const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// What a client's `Authorization` header says.
pub struct Signature<'a> {
    pub key_id: &'a str,
    region: &'a str,
    service: &'a str,
    signed_headers: &'a str,
}

impl<'a> Signature<'a> {
    pub fn parse(header: &'a str) -> Option<Self> {
        let fields: Vec<_> = header.strip_prefix("AWS4-HMAC-SHA256 ")?.split(',').map(str::trim).collect();
        let [credential, signed_headers, signature] = fields[..] else { return None };
        signature.strip_prefix("Signature=")?.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
        let scope: Vec<_> = credential.strip_prefix("Credential=")?.split('/').collect();
        let [key_id, _, region, service, "aws4_request"] = scope[..] else { return None };
        Some(Self { key_id, region, service, signed_headers: signed_headers.strip_prefix("SignedHeaders=")? })
    }

    pub fn of(request: &'a RequestHead) -> Option<Self> {
        Self::parse(str::from_utf8(request.headers.get("authorization")?).ok()?)
    }
}

/// S3's clients say what a body's hash is, or that it is not signed, so their uploads can be streamed.
pub fn needs_body(request: &RequestHead) -> bool {
    request.headers.get(PAYLOAD_HASH).is_none()
}

/// Joins the key's id, its secret and any session token by colons. The text has them as `aws configure
/// export-credentials` prints them, as lines of a shell or of `~/.aws/credentials`, or bare.
pub fn parse_key(text: &str) -> Result<Secret> {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || "\u{feff}\"',:{}".contains(c)).collect();
    let mut words = words.into_iter().flat_map(|word| match word.split_once('=') {
        Some((name, value)) if name.to_ascii_lowercase().starts_with("aws_") => [name, value],
        _ => [word, ""],
    });
    let words: Vec<_> = words.by_ref().filter(|word| !["", "="].contains(word)).collect();
    let after = |label: &'static str| {
        let is_label =
            move |word: &str| word.to_ascii_lowercase().replace('_', "").trim_start_matches("aws") == label;
        words.windows(2).filter(move |pair| is_label(pair[0])).map(|pair| pair[1]).collect::<Vec<_>>()
    };
    let [ids, secrets, tokens] = ["accesskeyid", "secretaccesskey", "sessiontoken"].map(after);
    ensure!(ids.len() <= 1, "there are several AWS keys; give one, as by `aws configure export-credentials`");
    let parts = if ids.is_empty() { words.clone() } else { [ids, secrets, tokens].concat() };
    ensure!(
        (2..=3).contains(&parts.len())
            && parts[0].bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()),
        "an AWS key is an access key id and a secret access key, with a session token if it has one"
    );
    Secret::new(&parts.join(":"))
}

pub fn key_from_environment() -> Result<Secret> {
    parse_key(&VARIABLES.iter().filter_map(|name| std::env::var(name).ok()).collect::<Vec<_>>().join(" "))
}

/// Replaces the client's signature by one with the real key, over the same headers. `body` is whole if it is needed.
pub(super) fn sign(request: &mut RequestHead, body: &[u8], key: &Secret) -> Result<()> {
    let Signature { region, service, signed_headers, .. } =
        Signature::of(request).context("it is not signed")?;
    let mut parts = key.0.splitn(3, ':');
    let (id, secret) = parts.next().zip(parts.next()).context("it is not an AWS key")?;
    let identity = Credentials::new(id, secret, parts.next().map(Into::into), None, "OpenShell").into();

    let mut settings = SigningSettings::default();
    if service.starts_with("s3") {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    let payload = match request.headers.get(PAYLOAD_HASH).map(String::from_utf8_lossy) {
        Some(hash) => {
            ensure!(
                !hash.starts_with("STREAMING-AWS4"),
                "each chunk of this upload is signed; turn chunk signing off in the client"
            );
            SignableBody::Precomputed(hash.into())
        }
        None => SignableBody::Bytes(body),
    };
    let ours = ["authorization", "x-amz-date", "x-amz-security-token"];
    let names = signed_headers.split(';').filter(|name| !ours.contains(name));
    let headers = names
        .flat_map(|name| request.headers.get_all(name).map(move |value| Ok((name, str::from_utf8(value)?))));
    let host = request
        .headers
        .get("host")
        .map(String::from_utf8_lossy)
        .or(request.authority.as_ref().map(Into::into));
    let url = format!("https://{}{}", host.context("it names no host")?, request.path);
    let signable = SignableRequest::new(
        &request.method,
        url,
        headers.collect::<Result<Vec<_>>>()?.into_iter(),
        payload,
    )?;
    let params =
        SigningParams::builder().identity(&identity).region(region).name(service).time(SystemTime::now());
    let (signed, _) =
        aws_sigv4::http_request::sign(signable, &params.settings(settings).build()?.into())?.into_parts();

    ours.iter().for_each(|name| request.headers.remove(name));
    request
        .headers
        .0
        .extend(signed.headers().map(|(name, value)| (name.to_owned().into(), value.to_owned().into())));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_in_each_form_that_people_have_it() {
        for text in [
            "AKIA1\ns/k+\nt0==\n",
            "AKIA1:s/k+:t0==",
            "{\"Version\": 1, \"AccessKeyId\": \"AKIA1\",\n\"SecretAccessKey\": \"s/k+\", \"SessionToken\": \"t0==\", \"Expiration\": \"12:00\"}",
            "export AWS_SECRET_ACCESS_KEY='s/k+'\r\nexport AWS_ACCESS_KEY_ID=AKIA1\r\nexport AWS_SESSION_TOKEN=t0==",
            "\u{feff}[default]\naws_access_key_id = AKIA1\naws_secret_access_key=s/k+\naws_session_token = t0==\n",
        ] {
            assert_eq!(parse_key(text).unwrap().0, "AKIA1:s/k+:t0==", "{text}");
        }
        for text in ["AKIA1", "s/k+ AKIA1", "aws_access_key_id=A aws_access_key_id=B aws_secret_access_key=s"]
        {
            assert!(parse_key(text).is_err(), "{text}");
        }
    }
}
