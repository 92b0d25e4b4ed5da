//! NVIDIA's patterns for programs and request paths, in our spelling.

use percent_encoding::percent_decode_str;

pub fn is_everything(pattern: &str) -> bool {
    matches!(pattern, "**" | "/**")
}

/// A pattern that matches the same paths, or `None` if we can't be sure of one.
///
/// Their `**` needs at least one segment, where ours also takes none. Next to other characters it is a `*`.
pub fn translate(pattern: &str) -> Option<String> {
    // We would also match the decoded spelling, in which `%2A` is a wildcard.
    let specials = |text: &str| text.matches(['*', '?', '[', '{', '\\']).count();
    let decodes_to_more = specials(&percent_decode_str(pattern).decode_utf8_lossy()) > specials(pattern);
    if decodes_to_more || ["{", "}", "\\", "#", "[!", "[^"].iter().any(|odd| pattern.contains(odd)) {
        return None;
    }
    let mut segments = pattern.strip_prefix('/')?.split('/').peekable();
    let mut ours = String::new();
    while let Some(segment) = segments.next() {
        ours.push('/');
        match (segment, segments.peek()) {
            ("**", None) => ours.push_str("**/*"),
            ("**", Some(_)) => ours.push_str("*/**"),
            _ => segment.chars().for_each(|c| match c {
                '*' if ours.ends_with('*') => {}
                '?' => ours.push_str("[!/]"),
                c => ours.push(c),
            }),
        }
    }
    Some(ours)
}

/// The paths that both an endpoint's `path` and a rule's match. An empty list is every path.
pub fn within(selector: &str, pattern: &str) -> Option<Vec<String>> {
    let everywhere = selector.is_empty() || is_everything(selector);
    // Unlike a rule's, an endpoint's `/v1/**` covers `/v1`, as ours does.
    let folder = selector.strip_suffix("/**");
    let inside = |folder: &str| {
        pattern.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    match (everywhere, is_everything(pattern)) {
        (true, true) => Some(Vec::new()),
        (false, true) => Some(vec![match folder {
            Some(folder) => translate(folder)? + "/**",
            None => translate(selector)?,
        }]),
        _ if everywhere || selector == pattern || folder.is_some_and(inside) => {
            Some(vec![translate(pattern)?])
        }
        _ => None,
    }
}
