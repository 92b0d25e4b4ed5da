//! A parent proxy: the company's proxy through which the gateway reaches the outside (`upstream_proxy`).

use std::{io, time::Duration};

use anyhow::{Result, ensure};
use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{config::Settings, net::Target};

const MAX_REPLY: usize = 16 << 10;

pub struct ParentProxy {
    pub address: Target,
    /// The value for `Proxy-Authorization`.
    pub credentials: Option<HeaderValue>,
    /// Knows the exceptions.
    matcher: Matcher,
}

impl ParentProxy {
    /// From config.yaml, or else from the gateway's environment. No error repeats the URL, which may hold a password.
    pub fn configured(settings: &Settings) -> Result<Option<Self>> {
        let variable = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).ok();
        let Some(url) = settings
            .upstream_proxy
            .clone()
            .or_else(|| variable("HTTPS_PROXY"))
            .filter(|url| !url.is_empty() && url != "none")
        else {
            return Ok(None);
        };
        let found = Matcher::builder()
            .all(url.as_str())
            .build_lossy()
            .intercept(&Uri::from_static("https://example.com"));
        let found = found.filter(|found| found.uri().scheme_str() == Some("http"));
        let proxy =
            found.as_ref().and_then(|found| Target::parse(found.uri().authority()?.as_str(), 80).ok());
        ensure!(
            proxy.is_some(),
            "the upstream proxy (upstream_proxy, or HTTPS_PROXY) must be http://[USER:PASSWORD@]HOST:PORT, or `none`"
        );
        let exceptions =
            settings.no_proxy.clone().or_else(|| variable("NO_PROXY")).unwrap_or_default().replace("*.", ".");
        let matcher = Matcher::builder().all(url).no(exceptions).build_lossy();
        Ok(proxy.map(|address| Self {
            address,
            credentials: found.and_then(|found| found.basic_auth().cloned()),
            matcher,
        }))
    }

    /// Whether `no_proxy` lists the target.
    pub fn is_bypassed_for(&self, target: &Target) -> bool {
        format!("https://{target}").parse().is_ok_and(|url| self.matcher.intercept(&url).is_none())
    }

    /// Sends CONNECT. It reads no further than the proxy's answer, since the server's greeting may come with that.
    pub async fn tunnel(&self, mut stream: TcpStream, target: &Target) -> io::Result<TcpStream> {
        let credentials = self
            .credentials
            .iter()
            .flat_map(|value| value.to_str())
            .map(|value| format!("Proxy-Authorization: {value}\r\n"));
        stream
            .write_all(
                format!(
                    "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
                    credentials.collect::<String>()
                )
                .as_bytes(),
            )
            .await?;
        let (mut reply, mut taken) = (vec![0; MAX_REPLY], 0);
        loop {
            let seen = taken
                + tokio::time::timeout(Duration::from_secs(30), stream.peek(&mut reply[taken..])).await??;
            let (end, status) = answer_in(&reply[..seen], taken)?;
            taken += stream.read_exact(&mut reply[taken..end]).await?;
            match status {
                Some(200..300) => return Ok(stream),
                Some(status) => {
                    return Err(io::Error::other(format!("the upstream proxy answered {status}")));
                }
                None => {}
            }
        }
    }
}

/// How much of `seen` is the proxy's answer, and its status once it is whole. `taken` bytes were seen before.
pub fn answer_in(seen: &[u8], taken: usize) -> io::Result<(usize, Option<u16>)> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(seen) {
        Ok(httparse::Status::Complete(length)) => Ok((length, response.code)),
        Ok(httparse::Status::Partial) if seen.len() > taken => Ok((seen.len(), None)),
        _ => Err(io::Error::other("the upstream proxy's answer is not HTTP")),
    }
}
