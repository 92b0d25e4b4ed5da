//! What a rule's `host` may be.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::{IpNet, Ipv4Net};

use crate::net::{Host, Invalid, Name, serde_as_text};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HostPattern {
    Name(Name),
    /// A name with `*` in it, in the spelling of a `Name`.
    Wildcard(Box<str>),
    /// A block, or one address.
    Net(IpNet),
    /// A lone `*`: every name and address.
    Any,
}

/// How much of the internet a wildcard hands over.
#[derive(Debug, PartialEq)]
pub enum Breadth {
    OneOwner,
    SharedHosting,
    PublicSuffix,
}

impl HostPattern {
    /// The higher rank wins: exact, then the longer wildcard or prefix.
    pub fn rank(&self) -> u16 {
        match self {
            Self::Name(_) => u16::MAX,
            Self::Net(net) if net.prefix_len() == net.max_prefix_len() => u16::MAX,
            Self::Net(net) => 1 + u16::from(net.prefix_len()),
            Self::Wildcard(pattern) => pattern.bytes().filter(|byte| *byte != b'*').count() as u16,
            Self::Any => 0,
        }
    }

    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::Name(own), Host::Name(name)) => own == name,
            (Self::Net(net), Host::Addr(address)) => net.contains(address),
            (Self::Wildcard(pattern), Host::Name(name)) => wildcard_matches(pattern, name.as_str()),
            _ => false,
        }
    }

    /// The one host that this matches, if there is only one.
    pub fn exact(&self) -> Option<Host> {
        match self {
            Self::Name(name) => Some(Host::Name(name.clone())),
            Self::Net(net) if self.rank() == u16::MAX => Some(net.addr().into()),
            _ => None,
        }
    }

    pub fn breadth(&self) -> Breadth {
        let pattern = match self {
            Self::Any => return Breadth::PublicSuffix,
            Self::Wildcard(pattern) => pattern,
            _ => return Breadth::OneOwner,
        };
        // Whoever registers a name chooses the labels that the `*` is in, and everything to their left.
        let after_star = pattern.rsplit('*').next().unwrap_or_default();
        let Some((_, fixed)) = after_star.split_once('.') else { return Breadth::PublicSuffix };
        let sample = format!("x.{fixed}");
        match psl::suffix(sample.as_bytes())
            .filter(|suffix| suffix.as_bytes().len() >= fixed.len())
            .and_then(|s| s.typ())
        {
            Some(psl::Type::Icann) => Breadth::PublicSuffix,
            Some(psl::Type::Private) => Breadth::SharedHosting,
            None => Breadth::OneOwner,
        }
    }
}

impl From<Host> for HostPattern {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) => Self::Name(name),
            Host::Addr(address) => Self::Net(address.into()),
        }
    }
}

impl FromStr for HostPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == "*" {
            Ok(Self::Any)
        } else if text.contains('/') {
            parse_block(text)
        } else if text.contains('*') {
            parse_wildcard(text)
        } else {
            text.parse::<Host>().map(Self::from)
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Wildcard(pattern) => f.pad(pattern),
            Self::Net(net) if self.rank() == u16::MAX => net.addr().fmt(f),
            Self::Net(net) => net.fmt(f),
            Self::Any => f.pad("*"),
        }
    }
}

serde_as_text!(HostPattern);

fn parse_block(text: &str) -> Result<HostPattern, Invalid> {
    let net: IpNet = text.parse().map_err(|_| Invalid(format!("{text:?} is not a host or a CIDR block")))?;
    if net != net.trunc() {
        return Err(Invalid(format!(
            "{text:?} could mean the block {} or the address {}",
            net.trunc(),
            net.addr()
        )));
    }
    Ok(HostPattern::Net(match (net, net.addr().to_canonical()) {
        (IpNet::V6(v6), IpAddr::V4(v4)) => Ipv4Net::new_assert(v4, v6.prefix_len() - 96).into(),
        _ => net,
    }))
}

fn parse_wildcard(text: &str) -> Result<HostPattern, Invalid> {
    if text.contains("**") {
        return Err(Invalid(format!("{text:?} has `**`; a leading `*.` already matches at any depth")));
    }
    let labels: Vec<_> = text.strip_suffix('.').unwrap_or(text).split('.').collect();
    if labels.iter().all(|label| label.chars().all(|c| c == '*' || c.is_ascii_digit())) {
        return Err(Invalid(format!(
            "{text:?} looks like a range of addresses, which is written as a CIDR block"
        )));
    }
    if labels.iter().any(|label| label.contains('*') && !label.is_ascii()) {
        return Err(Invalid(format!("{text:?} has a `*` inside an international label")));
    }
    let sample: Name =
        text.replace('*', "x").parse().map_err(|_| Invalid(format!("{text:?} is not a host pattern")))?;
    if sample.as_str().split('.').count() != labels.len() {
        return Err(Invalid(format!("{text:?} has a dot that is not an ASCII full stop")));
    }
    let spelled = labels.iter().zip(sample.as_str().split('.')).map(|(label, plain)| {
        if label.contains('*') { label.to_ascii_lowercase() } else { plain.to_owned() }
    });
    Ok(HostPattern::Wildcard(spelled.collect::<Vec<_>>().join(".").into()))
}

fn wildcard_matches(pattern: &str, name: &str) -> bool {
    let (any_depth, pattern) = pattern.strip_prefix("*.").map_or((false, pattern), |rest| (true, rest));
    let mut labels = name.rsplit('.');
    pattern.rsplit('.').all(|pattern| labels.next().is_some_and(|label| label_matches(pattern, label)))
        && labels.next().is_some() == any_depth
}

fn label_matches(pattern: &str, label: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| label.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces
        .try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
        .is_some_and(|rest| rest.ends_with(last))
}
