//! Which repository a request to GitHub is for, and whether it is everyday work there.
//!
//! Only what is listed here is everyday work, so an endpoint that GitHub adds later raises a question.

use serde_json::{Value, json};

use super::{Call, Effect, Head, Kind};
use crate::net::Host;

const WEB: [&str; 4] = ["github.com", "codeload.github.com", "raw.githubusercontent.com", "lfs.github.com"];
const API: [&str; 2] = ["api.github.com", "uploads.github.com"];
/// As many as one `nodes` query takes.
const MAX_NODES: usize = 100;
/// Of `owner/name`. GitHub allows 140 bytes.
const MAX_NAME: usize = 512;

#[rustfmt::skip]
const EVERYDAY_MUTATIONS: [&str; 37] = [
    "createPullRequest", "updatePullRequest", "updatePullRequestBranch", "closePullRequest", "reopenPullRequest",
    "mergePullRequest", "markPullRequestReadyForReview", "convertPullRequestToDraft", "enablePullRequestAutoMerge",
    "disablePullRequestAutoMerge", "enqueuePullRequest", "requestReviews", "requestReviewsByLogin",
    "addPullRequestReview", "addPullRequestReviewComment", "addPullRequestReviewThread",
    "addPullRequestReviewThreadReply", "submitPullRequestReview", "updatePullRequestReview",
    "updatePullRequestReviewComment", "resolveReviewThread", "unresolveReviewThread",
    "createIssue", "updateIssue", "closeIssue", "reopenIssue", "createLinkedBranch", "addSubIssue",
    "addComment", "updateIssueComment", "addReaction", "removeReaction", "addLabelsToLabelable",
    "removeLabelsFromLabelable", "addAssigneesToAssignable", "removeAssigneesFromAssignable",
    "replaceActorsForAssignable",
];

const LOOKUP: &str = "query OpenShellRepositories($ids: [ID!]!) { nodes(ids: $ids) { __typename \
    ... on Repository { nameWithOwner } ... on RepositoryNode { repository { nameWithOwner } } \
    ... on Label { repository { nameWithOwner } } ... on Milestone { repository { nameWithOwner } } \
    ... on PullRequestReviewThread { repository { nameWithOwner } } } }";

/// The host that a repository's remote names, for a host that serves that repository.
pub fn forge(host: &str) -> &str {
    if WEB.contains(&host) || API.contains(&host) || host == "ssh.github.com" { WEB[0] } else { host }
}

/// The body of a request that asks GitHub where these objects are. An id is opaque, so only GitHub can tell.
pub fn lookup(nodes: &[&String]) -> Option<Vec<u8>> {
    let body = json!({ "query": LOOKUP, "variables": { "ids": nodes } });
    (1..=MAX_NODES).contains(&nodes.len()).then(|| body.to_string().into())
}

/// The one repository that holds all of these items of the lookup's answer. People and teams are in none, and don't count.
pub fn repository_of<'v>(found: impl Iterator<Item = &'v Value>) -> Option<String> {
    let is_person =
        |node: &Value| ["User", "Bot", "Mannequin", "Team"].iter().any(|kind| node["__typename"] == *kind);
    let mut names = found.filter(|node| !is_person(node)).map(|node| {
        node["nameWithOwner"]
            .as_str()
            .or(node["repository"]["nameWithOwner"].as_str())
            .map(str::to_ascii_lowercase)
    });
    let first = names.next()??;
    names.all(|name| name.as_ref() == Some(&first)).then_some(first)
}

pub fn mutation_effect(field: &str) -> Effect {
    if EVERYDAY_MUTATIONS.contains(&field) {
        Effect::Write
    } else if field.starts_with("delete") {
        Effect::Delete
    } else {
        Effect::Other
    }
}

pub(super) fn is_github(host: &Host) -> bool {
    is_among(host, &WEB) || is_among(host, &API)
}

pub(super) fn is_graphql(head: &Head) -> bool {
    is_among(head.host, &API[..1]) && head.paths == ["/graphql"]
}

/// On GitHub's other paths, a file or a branch may be named like one of git's endpoints.
pub(super) fn may_serve_git(host: &Host, repository: &str) -> bool {
    !is_github(host) || (is_among(host, &WEB[..1]) && repository.split('/').count() == 2)
}

/// `path` is in lower case.
pub(super) fn by_path(head: &Head, path: &str) -> Call {
    let (segments, effect) = (path.split('/').skip(1).collect::<Vec<_>>(), head.effect());
    let (repository, effect) = match segments[..] {
        ["repos", owner, name, ref rest @ ..] if is_among(head.host, &API) => {
            (Some(format!("{owner}/{name}")), effect_in_repository(effect, rest))
        }
        ["markdown"] | ["markdown", "raw"] if is_among(head.host, &API) => (None, Effect::Read),
        [owner, name, ..] if is_among(head.host, &WEB) => {
            (Some(format!("{owner}/{}", name.trim_end_matches(".git"))), effect)
        }
        _ => (None, effect),
    };
    Call { repository: repository.filter(|name| name.len() <= MAX_NAME), ..Call::new(Kind::Http, effect) }
}

/// The values of the arguments that are named like `id`, `subjectId` and `labelIds`, at any depth.
pub(super) fn node_ids(arguments: &Value) -> Vec<String> {
    let is_id =
        |key: &str| (key == "id" || key.ends_with("Id") || key.ends_with("Ids")) && key != "clientMutationId";
    let ids = |value: &Value| match value {
        Value::Null => None,
        Value::String(id) => Some(id.clone()),
        other => Some(other.to_string()),
    };
    match arguments {
        Value::Array(items) => items.iter().flat_map(node_ids).collect(),
        Value::Object(fields) => {
            let named = fields.iter().flat_map(|(key, value)| match value {
                Value::Array(items) if is_id(key) => items.iter().filter_map(ids).collect(),
                _ if is_id(key) || key == "inReplyTo" => Vec::from_iter(ids(value)),
                _ => node_ids(value),
            });
            named.collect()
        }
        _ => Vec::new(),
    }
}

/// Writing a file or a ref through the API is left out, since it would be a push that no rule on `refs` sees.
fn effect_in_repository(by_method: Effect, segments: &[&str]) -> Effect {
    match (by_method, segments) {
        (Effect::Delete, ["issues", _, "labels" | "assignees" | "reactions", ..])
        | (Effect::Delete, ["pulls", _, "requested_reviewers"])
        | (Effect::Other, ["issues" | "pulls" | "releases" | "labels" | "milestones" | "comments", ..])
        | (Effect::Other, ["statuses" | "check-runs", ..] | ["commits", _, "comments"])
        | (Effect::Other, ["actions", "runs" | "jobs", _, "rerun" | "rerun-failed-jobs" | "cancel"])
        | (Effect::Other, ["actions", "workflows", _, "dispatches"]) => Effect::Write,
        _ => by_method,
    }
}

fn is_among(host: &Host, names: &[&str]) -> bool {
    names.iter().any(|name| host.is_named(name))
}
