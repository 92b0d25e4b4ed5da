//! A request's path, read in each of the ways that servers read one.

use percent_encoding::percent_decode_str;

use super::Globs;

/// Servers disagree about `%2F`, `\`, `;x` and `//`. An allow must match every reading, and a deny any one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RequestPath {
    /// As it was sent, without the query.
    pub sent: String,
    readings: Vec<String>,
}

impl RequestPath {
    pub fn new(target: &str) -> Self {
        let sent = target.split(['?', '#']).next().unwrap_or_default();
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut readings = vec![sent.to_owned()];
        if sent.contains(['%', '\\', ';']) || sent.contains("//") || sent.contains("/.") {
            let by_segment =
                sent.split('/').map(|segment| decode(segment).replace('/', "%2F")).collect::<Vec<_>>();
            readings = vec![by_segment.join("/"), decode(sent), decode(&decode(sent))];
            // Some resolve dots first, and so take `%2e%2e` for a name.
            readings.extend([false, true].map(|merge| decode(&remove_dots(sent, merge))));
            let variations: [fn(&str) -> String; 4] = [
                |path| path.replace('\\', "/"),
                |path| {
                    path.split('/')
                        .map(|part| part.split([';', '\0']).next().unwrap_or(part))
                        .collect::<Vec<_>>()
                        .join("/")
                },
                |path| remove_dots(path, false),
                |path| remove_dots(path, true),
            ];
            for vary in variations {
                readings.extend(readings.iter().map(|path| vary(path)).collect::<Vec<_>>());
                readings.sort();
                readings.dedup();
            }
        }
        Self { sent: sent.into(), readings }
    }

    pub fn readings(&self) -> &[String] {
        &self.readings
    }

    /// The patterns that an allow rule needs for this path, and no other. Patterns are decoded, and `%2A` must not become `*`.
    pub(super) fn patterns(&self) -> Vec<String> {
        self.readings
            .iter()
            .map(|path| globset::escape(path).replace('%', "[%]").replace('\\', "\\\\"))
            // Nor may a literal look like a parameter or a list, which the parser refuses.
            .map(|pattern| {
                pattern.replace("/:", "/[:]").replace('<', "[<]").replace(',', "[,]").replace(" /", "[ ]/")
            })
            .collect()
    }

    pub(super) fn matches(&self, globs: &Globs, any: bool) -> bool {
        if any {
            let mut spellings = self.readings.iter().flat_map(|path| [path, path.trim_end_matches('/')]);
            spellings.any(|path| globs.matches(path) != Some(false))
        } else {
            self.readings.iter().all(|path| globs.matches(path) == Some(true))
        }
    }
}

fn remove_dots(path: &str, merge_slashes: bool) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            ".." => drop(kept.pop()),
            "." => {}
            "" if merge_slashes => {}
            segment => kept.push(segment),
        }
    }
    if merge_slashes && path.ends_with('/') {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}
