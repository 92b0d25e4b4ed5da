//! git's smart HTTP protocol (gitprotocol-http, gitprotocol-pack), and Git LFS's batch API.

use super::{Call, Effect, Head, Kind, Unreadable, github, json};

const PUSH: &str = "/git-receive-pack";
const BATCH: &str = "/info/lfs/objects/batch";
const PUSH_TYPE: &str = "application/x-git-receive-pack-request";
const LFS_TYPE: &str = "application/vnd.git-lfs+json";
/// How a path goes on after its repository, what a POST there does, and the media type of that.
const ENDPOINTS: [(&str, Effect, &str); 7] = [
    ("/info/refs", Effect::Other, ""),
    ("/git-upload-pack", Effect::Read, "application/x-git-upload-pack-request"),
    (PUSH, Effect::Write, PUSH_TYPE),
    (BATCH, Effect::Write, LFS_TYPE),
    ("/info/lfs/locks/verify", Effect::Read, LFS_TYPE),
    ("/info/lfs/locks", Effect::Write, LFS_TYPE),
    ("/unlock", Effect::Write, LFS_TYPE),
];
const MAX_REPOSITORY: usize = 512;
const MAX_REFS: usize = 20_000;
const INVALID: Unreadable = Unreadable("it is not a plain list of git's ref updates");

pub fn is_push(head: &Head) -> bool {
    ends_with(head, PUSH) || head.headers.has_media_type(PUSH_TYPE)
}

/// What git or Git LFS would send to this path.
pub fn media_type_for(path: &str) -> Option<&'static str> {
    ENDPOINTS.iter().find(|(end, ..)| path.ends_with(end)).map(|(.., media_type)| *media_type)
}

pub fn is_lfs_batch(head: &Head) -> bool {
    ends_with(head, BATCH)
}

/// Whether the start of a push is enough to tell what its commands are, or that they are not valid. `reached` is how far
/// the whole pkt-lines go, and is kept between calls, so that each is looked at once.
pub fn has_push_commands(bytes: &[u8], reached: &mut usize) -> bool {
    while let Some(prefix) = bytes.get(*reached..*reached + 4) {
        match line_length(prefix) {
            Some(length @ 5..) if *reached + length <= bytes.len() => *reached += length,
            Some(5..) => break,
            _ => return true,
        }
    }
    false
}

/// What a request is by its path, for each reading of that. With `reads_push`, the body starts with any push's commands.
pub fn calls(head: &Head, body: &[u8], reads_push: bool) -> Result<Vec<Call>, Unreadable> {
    let mut by_path: Vec<_> = head.paths.iter().map(|path| by_path(head, path)).collect();
    by_path.dedup();
    if head.has_body && is_lfs_batch(head) {
        let batch = json::of_body(head.headers, body)?;
        if json::field(&batch, "operation")?.is_some_and(|operation| operation == "download") {
            let is_batch = |call: &&mut Call| call.kind == Kind::Git && call.effect == Effect::Write;
            by_path.iter_mut().filter(is_batch).for_each(|call| call.effect = Effect::Read);
        }
    }
    if !(reads_push && head.has_body && is_push(head)) {
        return Ok(by_path);
    } else if head.headers.is_encoded() {
        return Err(Unreadable("its body is compressed"));
    }
    let [push @ Call { kind: Kind::Git, effect: Effect::Write, .. }] = &by_path[..] else {
        return Err(Unreadable("its path does not name one repository, or its Content-Type is not git's"));
    };
    let updates = updates(body)?;
    // git sends an empty list ahead of a large push, to see whether it is signed in.
    if updates.is_empty() {
        return Ok(vec![Call { effect: Effect::Read, ..push.clone() }]);
    }
    let update = |(name, effect)| Call { kind: Kind::Ref(name), effect, ..push.clone() };
    Ok(updates.into_iter().map(update).collect())
}

fn ends_with(head: &Head, end: &str) -> bool {
    head.paths.iter().any(|path| path.trim_end_matches('/').to_ascii_lowercase().ends_with(end))
}

fn by_path(head: &Head, path: &str) -> Call {
    let path = path.trim_end_matches('/').to_ascii_lowercase();
    let endpoint = ENDPOINTS.iter().find_map(|(end, effect, media_type)| {
        let start = path.strip_suffix(end)?;
        let start = if *end == "/unlock" { start.rsplit_once("/info/lfs/locks/")?.0 } else { start };
        let repository = start.trim_start_matches('/').trim_end_matches(".git");
        // An API that writes files may have one that is named like an endpoint, but takes neither of these.
        let is_from_git = head.effect() == Effect::Read
            || (head.query.is_empty() && head.headers.media_types().eq([media_type.as_bytes()]));
        (is_from_git && repository.len() <= MAX_REPOSITORY && github::may_serve_git(head.host, repository))
            .then_some((repository, *effect))
    });
    match endpoint {
        Some((repository, effect)) => {
            let effect = if head.methods == ["POST"] { effect } else { head.effect() };
            Call { repository: Some(repository.into()), ..Call::new(Kind::Git, effect) }
        }
        None => github::by_path(head, &path),
    }
}

/// Each ref that is named before the first flush-pkt, and whether it is deleted.
fn updates(mut bytes: &[u8]) -> Result<Vec<(String, Effect)>, Unreadable> {
    let is_id = |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut updates = Vec::new();
    loop {
        let line = match bytes.get(..4).and_then(line_length).ok_or(INVALID)? {
            0 => return Ok(updates),
            _ if updates.len() >= MAX_REFS => return Err(Unreadable("it updates more than 20,000 refs")),
            length => bytes.split_off(..length).and_then(|line| line.get(4..)).ok_or(INVALID)?,
        };
        // The client's capabilities follow a NUL.
        let line = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == 0).next();
        let line = line.and_then(|line| str::from_utf8(line).ok()).ok_or(INVALID)?;
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            ["push-cert"] => return Err(Unreadable("the refs of a signed push can't be checked")),
            [old, new, name] if is_id(old) && is_id(new) && is_ref(name) => {
                let is_deletion = new.bytes().all(|digit| digit == b'0');
                updates.push((name.into(), if is_deletion { Effect::Delete } else { Effect::Write }));
            }
            _ => return Err(INVALID),
        }
    }
}

fn is_ref(name: &str) -> bool {
    name.starts_with("refs/")
        && !name.contains(char::is_control)
        && !name.split('/').any(|part| part.is_empty() || part.starts_with('.'))
}

fn line_length(prefix: &[u8]) -> Option<usize> {
    prefix.iter().try_fold(0, |length, digit| Some(length * 16 + char::from(*digit).to_digit(16)? as usize))
}
