//! The line that tells a person, as a run starts, what it can write and reach.

use std::path::Path;

use super::view::View;
use crate::{
    config::Home,
    os::{Traced, paths::rebase},
    policy::{Action, Policy},
};

/// How many paths, and how many hosts, the line names.
const NAMED: usize = 2;
const FIRST_RUN: &str = "`openshell policy show` lists all of it, `openshell changes` shows what a run did, and `openshell dashboard` its traffic";

/// A second line follows, the first time that a home has one.
pub fn lines(view: &View, policy: &Policy, is_audited: bool, own_home: &Home) -> Vec<String> {
    let short =
        |path: &Path| rebase(path, &view.home, "~".as_ref()).unwrap_or(path.into()).display().to_string();
    let paths = view.writable_grants(&Default::default()).into_iter().map(|root| short(&root.path));
    let mut seen = std::collections::HashSet::new();
    // Later layers first, since the user's own rules say the most.
    let mut allows: Vec<_> = policy
        .network
        .rules
        .iter()
        .filter(|rule| rule.action == Action::Allow && seen.insert(&rule.host))
        .collect();
    let denies =
        policy.network.rules.iter().filter(|rule| rule.action == Action::Deny && !rule.filters_requests());
    let denied: std::collections::HashSet<_> = denies.map(|rule| &rule.host).collect();
    allows.retain(|rule| !denied.contains(&rule.host));
    allows.sort_by_key(|rule| std::cmp::Reverse(rule.layer));
    let hosts = match is_audited || policy.network.audit || policy.network.default == Action::Allow {
        true => "any public host".into(),
        false => some(allows.iter().map(|rule| rule.host.to_string()), "no host"),
    };
    let line = format!("this run can write {}, and reach {hosts}", some(paths, "none of your files"));
    let marker = own_home.state("introduced");
    let is_first = !marker.exists() && std::fs::write(marker, "").traced("noting the first run").is_some();
    [line].into_iter().chain(is_first.then(|| FIRST_RUN.into())).collect()
}

fn some(items: impl ExactSizeIterator<Item = String>, none: &str) -> String {
    let (count, named) = (items.len(), items.take(NAMED).collect::<Vec<_>>());
    match count {
        0 => none.into(),
        1..=NAMED => named.join(" and "),
        _ => format!("{} and {} more", named.join(", "), count - NAMED),
    }
}
