//! What a run hands to the host in its project, or to the signing and SSH proxies, and the user's settings files.
//! The first byte chooses the reader.
#![no_main]

use openshell::{
    credentials::secrets,
    project::{
        git,
        guard::harmless::{Judgement, judge},
    },
    sandbox::{
        setup::{
            signing,
            ssh_agent::{self, Verdict},
        },
        view::tracked,
    },
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input.get(1..).unwrap_or_default());
    match input {
        // With no session proven, an agent only lists its keys. The request's own bytes stand in for a known host key.
        [b'a', bytes @ ..] => {
            let host_keys: Vec<_> =
                (28..bytes.len().min(200)).filter_map(|end| Some(bytes.get(33..end)?.to_vec())).collect();
            assert!(ssh_agent::judge(bytes, &host_keys, &mut None) != Verdict::Forward || bytes == [11]);
        }
        [b'o', bytes @ ..] => assert!(
            !signing::is_commit_or_tag(bytes) || bytes.starts_with(b"tree ") || bytes.starts_with(b"object ")
        ),
        [b'l', bytes @ ..] => drop((git::read_listing(bytes), tracked::read_index_listing(bytes))),
        // No subsection and no URL makes a command harmless.
        [b'k', ..] => {
            assert_eq!(judge(&format!("remote.{text}.uploadpack"), &text), Judgement::MayExecute);
            assert_eq!(judge("remote.origin.url", &format!("ext::{text}")), Judgement::MayExecute);
        }
        // Whatever comes before it, a token's line goes.
        [b's', ..] if !text.contains("S3CRET") => {
            assert!(
                !secrets::without_secret_lines(&format!("{text}\n_authToken=S3CRET\n")).contains("S3CRET")
            );
        }
        _ => {}
    }
});
