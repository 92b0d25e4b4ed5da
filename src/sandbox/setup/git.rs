//! git's settings for the system and the user, as the host resolves them.

use std::path::{Path, PathBuf};

use super::{Files, read_users};
use crate::{
    os::{fingerprint, paths::tidy},
    project::{
        git::{Setting, setting_text, without_secret},
        guard::harmless::LISTS,
    },
    sandbox::view::HostContext,
};

/// For the files of conditional includes, which git inside has to weigh for each repository.
const INCLUDES: &str = "/run/openshell/git";

pub fn provide(files: &mut Files, context: &HostContext) {
    let (system, user): (Vec<_>, Vec<_>) =
        context.git_settings().iter().partition(|setting| setting.is_system);
    if let Some(first) = system.first() {
        let text = text_of(&system, files);
        // Where the variable chose the file, git inside does not have it.
        let path = if std::env::var_os("GIT_CONFIG_SYSTEM").is_some() {
            "/etc/gitconfig".as_ref()
        } else {
            &*first.origin
        };
        files.provide(path, Some(text));
    }
    let in_home = |name: &str| context.expand_from(name, "/".as_ref());
    let text = Some(text_of(&user, files)).filter(|text| !text.is_empty());
    files.provide(&in_home("~/.gitconfig"), text);
    // Its settings are in the other file already. This covers it where a wider grant shows it.
    let other = in_home("~/.config/git/config");
    if other.exists() && files.view.check(&other).shared {
        files.provide(&other, Some(String::new()));
    }
    let attributes = in_home("~/.config/git/attributes");
    files.provide(&attributes, read_users(&attributes, context));
}

/// The user's ignore files, if `carried`, and with them the folders that stay the host's inside a cover. Those are mount
/// points, on which `git clean` and `git stash -u` would otherwise fail.
pub fn provide_ignores(files: &mut Files, context: &HostContext, carried: bool) {
    let settings = Setting::flattened(if carried { context.git_settings() } else { &[] });
    let named = settings.into_iter().filter(|setting| setting.key == "core.excludesfile");
    let named = named
        .filter_map(|setting| Some(context.git()?.path(&setting.value, "".as_ref())))
        .filter(|path| path.is_absolute());
    let in_use = LISTS.ordinary.iter().filter(|_| context.project.is_some());
    let ours: String = in_use.map(|folder| format!("\n**/{}/\n", folder.display())).collect();
    for path in named.chain([context.expand_from("~/.config/git/ignore", "/".as_ref())]) {
        let text = carried.then(|| read_users(&path, context)).flatten().unwrap_or_default() + &ours;
        // What a wider grant shows of the host's is not hidden for the sake of our lines alone.
        if carried || !files.view.check(&path).shared {
            files.provide(&path, Some(text).filter(|text| !text.is_empty()));
        }
    }
}

fn text_of(settings: &[&Setting], files: &mut Files) -> String {
    let mut text = String::new();
    for setting in settings {
        let (key, included) = (&setting.key, Vec::from_iter(&setting.included));
        if key == "include.path" {
            text += &text_of(&included, files);
        } else if key.starts_with("includeif.") {
            let inner = text_of(&included, files);
            let file = PathBuf::from(format!("{INCLUDES}/{:016x}", fingerprint(&inner)));
            files.view.tree.show_text(&file, inner, "written for the run");
            text += &setting_text(&with_full_path(key, &setting.origin), file.as_os_str());
        } else if let Some(value) = without_secret(key, &setting.value).filter(|_| !is_for_the_host(key)) {
            text += &setting_text(key, &value);
        }
    }
    text
}

/// The gateway finds the way out by itself, and these files are not inside.
fn is_for_the_host(key: &str) -> bool {
    key.starts_with("http.")
        && [".proxy", ".sslcert", ".sslcainfo", ".sslcapath"].iter().any(|name| key.ends_with(name))
}

/// `gitdir:./` starts from the folder of the file that has it.
fn with_full_path(key: &str, origin: &Path) -> String {
    let folder = tidy(&crate::os::paths::RealPath::follow(origin).end.with_file_name(""));
    key.replacen(":./", &format!(":{}/", folder.display()), 1)
}
