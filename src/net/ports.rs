//! Sets of TCP ports.

use std::{fmt, ops::RangeInclusive};

use super::Invalid;

/// Ports from 1 to 65535, as sorted ranges that neither overlap nor touch.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct PortSet(Vec<RangeInclusive<u16>>);

impl PortSet {
    pub fn all() -> Self {
        Self::from_range(1..=u16::MAX)
    }

    pub fn single(port: u16) -> Self {
        Self::from_range(port..=port)
    }

    fn from_range(range: RangeInclusive<u16>) -> Self {
        Self(vec![range])
    }

    /// Reads `443` or `8000-8100`.
    pub fn parse_range(text: &str) -> Result<RangeInclusive<u16>, Invalid> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let range = parse_port(low.trim())?..=parse_port(high.trim())?;
        if range.is_empty() {
            return Err(Invalid(format!("the range {text:?} runs backwards")));
        }
        Ok(range)
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0
            .get(self.0.partition_point(|range| *range.end() < port))
            .is_some_and(|range| range.contains(&port))
    }

    pub fn without(&self, other: &Self) -> Self {
        let kept = |range: &RangeInclusive<u16>| {
            range.clone().filter(|port| !other.contains(*port)).map(|port| port..=port)
        };
        self.0.iter().flat_map(kept).collect()
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.0.iter().chain(&other.0).cloned().collect::<Self>() == *self
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|ours| {
            other.0.iter().any(|theirs| ours.start() <= theirs.end() && theirs.start() <= ours.end())
        })
    }

    pub fn ranges(&self) -> &[RangeInclusive<u16>] {
        &self.0
    }
}

impl FromIterator<RangeInclusive<u16>> for PortSet {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u16>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end().saturating_add(1);
            if touches {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            touches
        });
        Self(ranges)
    }
}

impl fmt::Display for PortSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, range.start())?;
            if range.start() != range.end() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

pub(super) fn parse_port(text: &str) -> Result<u16, Invalid> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| Invalid(format!("{text:?} is not a port from 1 to 65535")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_holds_exactly_the_ports_of_its_ranges() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let ranges: Vec<_> =
                (0..rng.usize(..6)).map(|_| rng.u16(1..50)).map(|low| low..=low + low % 7).collect();
            let set: PortSet = ranges.iter().cloned().collect();
            for port in 1..60 {
                assert_eq!(set.contains(port), ranges.iter().any(|range| range.contains(&port)), "{set}");
            }
        }
    }
}
