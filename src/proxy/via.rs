//! Reaching the outside through a company's proxy.

use std::{io, net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use hyper::{Uri, header::HeaderValue};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Services, dial};
use crate::{
    config::Settings,
    net::{Host, Target, is_internal},
};

const MAX_REPLY: usize = 16 << 10;

pub struct Via {
    proxy: Target,
    pub credentials: Option<HeaderValue>,
    /// Knows the exceptions.
    matcher: Matcher,
}

impl Via {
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
        Ok(proxy.map(|proxy| Self {
            proxy,
            credentials: found.and_then(|found| found.basic_auth().cloned()),
            matcher,
        }))
    }

    pub async fn connect(&self, services: &Services) -> io::Result<TcpStream> {
        let reached = async {
            dial::first(
                &services.addresses(&self.proxy.host).await.map_err(io::Error::other)?,
                self.proxy.port,
            )
            .await
        };
        reached
            .await
            .map(|(stream, _)| stream)
            .map_err(|error| io::Error::other(format!("the upstream proxy can't be reached: {error}")))
    }

    /// Reads no further than the proxy's answer, since the server's greeting may come with it.
    pub async fn tunnel(&self, services: &Services, target: &Target) -> io::Result<TcpStream> {
        let mut stream = self.connect(services).await?;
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

impl Services {
    /// The proxy for a target, given what the host's resolver made of it. Internal hosts are reached directly.
    pub(super) fn via(&self, target: &Target, addresses: Option<&[IpAddr]>) -> Option<&Via> {
        let via = self.via.as_ref()?;
        let inside = match (addresses, &target.host) {
            (Some(addresses), _) => {
                addresses.iter().all(|address| is_internal(*address) || self.is_own(*address))
            }
            (None, Host::Name(name)) => !name.as_str().contains('.'),
            (None, Host::Addr(_)) => false,
        };
        // The gateway may have inherited a variable that points at its own proxy port.
        let ours = via.proxy.host.is_loopback()
            && self.own_ports.get().is_some_and(|ports| ports.contains(&via.proxy.port));
        let excepted =
            format!("https://{target}").parse().is_ok_and(|url| via.matcher.intercept(&url).is_none());
        (!inside && !ours && !excepted).then_some(via)
    }

    pub(super) async fn addresses(&self, host: &Host) -> Result<Vec<IpAddr>, String> {
        match host {
            Host::Addr(address) => Ok(vec![*address]),
            Host::Name(name) => self.upstream.addresses(name).await,
        }
    }

    /// Dials a target at one of its checked addresses, which it returns, or else through the proxy.
    pub(super) async fn reach(
        &self,
        target: &Target,
        addresses: &Result<Vec<IpAddr>, String>,
    ) -> io::Result<(TcpStream, Option<IpAddr>)> {
        match (self.via(target, addresses.as_deref().ok()), addresses) {
            (Some(via), _) => Ok((Box::pin(via.tunnel(self, target)).await?, None)),
            (None, Ok(addresses)) => {
                dial::first(addresses, target.port).await.map(|(stream, address)| (stream, Some(address)))
            }
            (None, Err(why)) => Err(io::Error::other(why.clone())),
        }
    }
}
