//! Which of the files that an audited run missed may be offered as grants. A secret never is.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{
    config::Home,
    credentials::secrets,
    os::paths::{RealPath, entries, rebase, tidy},
    sandbox::view::View,
};

/// A path with one of these in it, ignoring case, is taken for a secret.
#[rustfmt::skip]
const SECRET_PARTS: [&str; 33] = [
    "secret", "token", "credential", "passw", "shadow", "keyring", "keychain", "keystore", "wallet", "cookie", "history",
    "private", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "/.ssh", "/.gnupg", "/.aws", "/.azure", "/.kube", "/.docker",
    "/.config/gh", "/gcloud", "/.mozilla", "chrom", "/.env", "netrc", "/.npmrc", "/.pypirc", "/.pgpass", "/auth.json",
    "/.openshell",
];
const SECRET_ENDINGS: [&str; 9] = ["key", "pem", "p12", "pfx", "jks", "kdbx", "gpg", "env", "tfstate"];
/// A folder with more in it can't be vouched for.
const MAX_EXAMINED: usize = 2000;
const EXAMINED_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize)]
pub struct MissedFile {
    /// As a policy would have it.
    pub path: String,
    pub trigger: String,
}

pub enum Offer {
    Path(String),
    /// It may hold a secret.
    Withheld,
    /// It is gone, a rule decides it, or it is too wide to offer.
    None,
}

pub fn offer(path: &Path, view: &View, home: &Home) -> Offer {
    let RealPath { end, links } = RealPath::follow(path);
    // A run can point its own symlink anywhere, later too.
    let is_plain = tidy(path) == path
        && links.iter().all(|link| link.parent().is_some_and(|up| home.writable_above(up).is_none()));
    let path = if is_plain { tidy(path) } else { end.clone() };
    let in_home = rebase(&path, &view.home, "~".as_ref());
    // Tools look for such a folder in order to make it, and a read-only grant would stop them.
    let is_tools_folder =
        end.is_dir() && in_home.as_ref().is_some_and(|path| path.to_string_lossy().starts_with("~/."));
    if !end.exists() || view.home.starts_with(&end) || is_tools_folder || view.shows(&path) {
        Offer::None
    } else if view.has_rule_on(&path)
        || end.starts_with(RealPath::follow(&home.root).end)
        || has_secret_name(&path)
        || may_hold_secret(&end)
    {
        Offer::Withheld
    } else {
        Offer::Path(in_home.unwrap_or(path).to_string_lossy().into())
    }
}

fn may_hold_secret(top: &Path) -> bool {
    let (mut pending, mut examined) = (vec![PathBuf::from(top)], 0);
    while let Some(path) = pending.pop() {
        let Ok(found) = fs::symlink_metadata(&path) else { return true };
        examined += 1;
        // What its owner lets nobody else read is private. A socket or a device is more than a file.
        let is_ordinary =
            found.mode() & 0o004 != 0 && (found.is_dir() || found.is_symlink() || found.is_file());
        if !is_ordinary
            || examined > MAX_EXAMINED
            || has_secret_name(&path)
            || (found.is_file() && has_secret_text(&path))
        {
            return true;
        }
        pending.extend(entries(&path).take(MAX_EXAMINED).filter(|_| found.is_dir()));
    }
    false
}

fn has_secret_name(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    SECRET_PARTS.iter().any(|part| text.contains(part))
        || text.rsplit_once('.').is_some_and(|(_, ending)| SECRET_ENDINGS.contains(&ending))
}

fn has_secret_text(path: &Path) -> bool {
    let (mut bytes, flags) = (Vec::new(), rustix::fs::OFlags::NONBLOCK.bits() as i32);
    let read = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .and_then(|file| file.take(EXAMINED_BYTES).read_to_end(&mut bytes));
    read.is_err() || (!bytes.contains(&0) && secrets::has_secret(&String::from_utf8_lossy(&bytes)))
}
