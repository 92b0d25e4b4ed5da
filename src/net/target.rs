//! Where a connection is headed.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
};

use super::{Invalid, Name, ports::parse_port, serde_as_text};

/// A name or an address. `From<IpAddr>` and parsing turn `::ffff:a.b.c.d` into IPv4.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(Name),
    Addr(IpAddr),
}

/// A host and a port. Parsed without a port, it is 443.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Host {
    /// `wanted` is in lower case, with no final dot.
    pub fn is_named(&self, wanted: &str) -> bool {
        matches!(self, Self::Name(name) if name.as_str() == wanted)
    }

    /// Whether this is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.is_localhost(),
            Self::Addr(address) => address.is_loopback(),
        }
    }
}

impl Target {
    /// Splits `HOST[:PORT]`. An IPv6 address needs brackets only when a port follows.
    pub fn split(text: &str) -> Result<(&str, Option<u16>), Invalid> {
        if text.contains("://") {
            return Err(Invalid(format!("{text:?} is a URL; give HOST or HOST:PORT")));
        }
        match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                Ok((host, Some(parse_port(port)?)))
            }
            _ => Ok((text, None)),
        }
    }

    pub fn parse(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let (host, port) = Self::split(text)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default_port) })
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Addr(address.to_canonical())
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bracketed =
            text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok());
        match bracketed.map(IpAddr::V6).or_else(|| text.parse().ok()) {
            Some(address) => Ok(address.into()),
            None => text.parse().map(Self::Name),
        }
    }
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, 443)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Addr(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Addr(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

serde_as_text!(Host);
serde_as_text!(Target);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, expected) in [
            ("Example.com.", "example.com:443"),
            ("example.com:22", "example.com:22"),
            ("2001:db8::1", "[2001:db8::1]:443"),
            ("[2001:db8::1]:80", "[2001:db8::1]:80"),
            ("[::ffff:192.0.2.1]", "192.0.2.1:443"),
        ] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), expected);
        }
        for text in ["a.com:0", "a.com:65536", "a.com:", "https://a.com", "[192.0.2.1]", "u:p@a.com"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
