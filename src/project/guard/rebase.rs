//! A rebase or a cherry-pick that a run leaves unfinished, and that the user's `--continue` would carry on.

use std::{io, path::Path};

use super::contents::{Time, changed_at};
use crate::os::exact::{self, Pinned};

const MAX_SIZE: u64 = 64 << 20;

/// Turns each line that names a command into a comment, in files that have changed since `since`. Returns what to say.
pub fn disarm(git_dir: &Path, since: Time) -> io::Result<Vec<String>> {
    let is_exec: fn(&[u8]) -> bool =
        |line| matches!(line.trim_ascii_start().split(u8::is_ascii_whitespace).next(), Some(b"exec" | b"x"));
    // A merge strategy with a slash in its name is run from the work tree.
    let has_path: fn(&[u8]) -> bool = |line| line.contains(&b'/');
    let mut notes = Vec::new();
    for (name, is_command) in [
        ("rebase-merge/git-rebase-todo", is_exec),
        ("rebase-merge/strategy", has_path),
        ("sequencer/opts", has_path),
    ] {
        let path = git_dir.join(name);
        let Some(found) = Pinned::find(&path)?
            .filter(|found| found.metadata.is_file() && changed_at(&found.metadata) >= since)
        else {
            continue;
        };
        let text = found.read(MAX_SIZE)?;
        let lines = || text.split_inclusive(|byte| *byte == b'\n');
        if !lines().any(is_command) {
            continue;
        } else if name.ends_with("todo") {
            let disarmed: Vec<_> = lines()
                .map(|line| [if is_command(line) { &b"# "[..] } else { b"" }, line].concat())
                .collect();
            exact::write(&path, &disarmed.concat(), 0o644)?;
            notes.push(format!(
                "the `exec` lines of {} are now comments; `git rebase --edit-todo` shows them",
                path.display()
            ));
        } else {
            exact::rename(&path, "held".as_ref())?;
            notes.push(format!(
                "{} named a program, and is now {}",
                path.display(),
                path.with_file_name("held").display()
            ));
        }
    }
    Ok(notes)
}
