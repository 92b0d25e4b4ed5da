//! Picks events out of the log. All the conditions must hold.

use std::{io, ops::ControlFlow};

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;

use super::{Event, Reader};
use crate::policy::Outcome;

#[derive(Debug, Default, Clone, Deserialize)]
pub struct Filter {
    pub decision: Option<Outcome>,
    /// Part of the host.
    pub host: Option<String>,
    /// Part of the trigger or the executable.
    pub program: Option<String>,
    pub sandbox: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Ids, both exclusive.
    pub before: Option<u64>,
    pub after: Option<u64>,
    /// Only decisions, and what went wrong.
    #[serde(skip)]
    pub brief: bool,
}

impl Filter {
    pub fn accepts(&self, event: &Event) -> bool {
        let attempt = event.attempt();
        let is_program = |part: &String| {
            attempt.is_some_and(|attempt| attempt.trigger.contains(part) || attempt.exe.contains(part))
        };
        (!self.brief || event.outcome().is_some() || !event.error().is_empty())
            && self.decision.is_none_or(|wanted| event.outcome() == Some(wanted))
            && self.host.as_ref().is_none_or(|part| {
                attempt.map_or("", |attempt| &attempt.host).contains(&part.to_ascii_lowercase())
            })
            && self.program.as_ref().is_none_or(|part| part.is_empty() || is_program(part))
            && self.sandbox.as_ref().is_none_or(|name| event.sandbox == *name)
            && self.since.is_none_or(|time| event.time >= time)
            && self.until.is_none_or(|time| event.time <= time)
            && self.before.is_none_or(|id| event.id < id)
            && self.after.is_none_or(|id| event.id > id)
    }

    /// The last `limit` events that it accepts, oldest first.
    pub fn search(&self, reader: &Reader, limit: usize) -> io::Result<Vec<Event>> {
        self.search_while(reader, limit, || true)
    }

    /// As `search`, but gives up as soon as `wanted` is false.
    pub fn search_while(
        &self,
        reader: &Reader,
        limit: usize,
        wanted: impl Fn() -> bool,
    ) -> io::Result<Vec<Event>> {
        let prefilter = self.prefilter();
        let prefilter = |line: &[u8]| if wanted() { prefilter(line) } else { ControlFlow::Break(()) };
        reader.last(limit, prefilter, |event| self.accepts(event))
    }

    /// Passes on the same events. With no limit, it holds none of them in memory.
    pub fn replay(
        &self,
        reader: &Reader,
        limit: usize,
        mut each: impl FnMut(Event) -> io::Result<()>,
    ) -> io::Result<()> {
        if limit < usize::MAX {
            return self.search(reader, limit)?.into_iter().try_for_each(each);
        }
        let prefilter = self.prefilter();
        reader.forwards(|line| {
            let event = (prefilter(line) == ControlFlow::Continue(true))
                .then(|| serde_json::from_slice(line).ok())
                .flatten();
            event.filter(|event| self.accepts(event)).map_or(Ok(()), &mut each)
        })
    }

    /// Spares the parsing of lines that can't match. `Break` means that no earlier line can.
    fn prefilter(&self) -> impl Fn(&[u8]) -> ControlFlow<(), bool> {
        let decision =
            self.decision.map(|outcome| format!("\"decision\":\"{}\"", outcome.to_string().to_lowercase()));
        let words = [
            self.host.as_ref().map(|host| host.to_ascii_lowercase()),
            self.program.clone(),
            self.sandbox.clone(),
        ];
        let unescaped = words.iter().flatten().filter(|word| !word.contains(['"', '\\']));
        let finders: Vec<_> = unescaped.chain(&decision).map(|word| Finder::new(word).into_owned()).collect();
        move |line: &[u8]| {
            let (id, time) = id_and_time(line).unzip();
            let time = time.filter(|_| self.since.or(self.until).is_some()).and_then(parse_time);
            // Events are only nearly in the order of their times.
            let too_old =
                time.zip(self.since).is_some_and(|(time, since)| since.duration_since(time).as_secs() > 60);
            if too_old || id.zip(self.after).is_some_and(|(id, after)| id <= after) {
                return ControlFlow::Break(());
            }
            let too_new = id.zip(self.before).is_some_and(|(id, before)| id >= before)
                || time.zip(self.until).is_some_and(|(time, until)| time > until);
            ControlFlow::Continue(!too_new && finders.iter().all(|finder| finder.find(line).is_some()))
        }
    }
}

/// From the start of a line as we write it.
fn id_and_time(line: &[u8]) -> Option<(u64, &[u8])> {
    let mut fields = line.strip_prefix(b"{\"id\":")?.split(|byte| *byte == b',');
    let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    Some((id, fields.next()?.strip_prefix(b"\"time\":\"")?.strip_suffix(b"\"")?))
}

fn parse_time(text: &[u8]) -> Option<Timestamp> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_search_that_nobody_wants_reads_no_further() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("policy.jsonl"), "{\"id\":1}\n".repeat(1000)).unwrap();
        let lines = Cell::new(0);
        let wanted = || lines.replace(lines.get() + 1) < 10;
        let found = Filter::default().search_while(&Reader::open(folder.path()).unwrap(), 1000, wanted);
        assert_eq!((found.unwrap().len(), lines.get()), (9, 11));
    }
}
