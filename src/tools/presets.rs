//! Whole policies to start from.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use crate::{
    config::Home,
    os::paths::write_whole,
    policy::{Folder, MAIN},
    yaml::Reader,
};

pub const ALL: &[(&str, &str)] =
    embed!["policies/presets", ".yaml": "strict" "read-only" "standard" "openclaw" "full"];

/// A file's first line, without its `#`.
pub fn description(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_start_matches("# ")
}

/// Writes `standard`, in a home that has never had a policy. One that has lost its file gets an error instead,
/// not rules that its owner never chose.
pub fn first_use(home: &Home) -> Result<()> {
    let is_new =
        || Folder::new(&home.policies()).list("").is_empty() && crate::runtime::last_good(home).is_none();
    if is_new() {
        let _lock = home.lock("edit")?;
        if is_new() {
            write_whole(&home.policies().join(MAIN), text("standard")?.as_bytes(), 0o644)
                .context("writing the first policy")?;
        }
    }
    Ok(())
}

/// Replaces main.yaml, keeping its sandbox's name and so its private home. Returns the backup.
pub fn apply(home: &Home, name: &str) -> Result<Option<PathBuf>> {
    let (mut text, path) = (text(name)?.to_owned(), home.policies().join(MAIN));
    let _lock = home.lock("edit")?;
    let old = match fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        old => Some(old.with_context(|| format!("reading {}", path.display()))?),
    };
    let mut backup = None;
    if let Some(old) = old {
        let old_text = String::from_utf8_lossy(&old);
        let root = Reader::default().parse(&old_text).unwrap_or_default();
        if let Some(sandbox) =
            root.get("sandbox").and_then(|node| crate::policy::sandbox_name(node.text()?).ok())
        {
            text = text.replacen("sandbox: default", &format!("sandbox: {sandbox}"), 1);
        }
        let mut names = (1..).map(|number| home.policies().join(format!("{MAIN}.{number}.bak")));
        let unused = backup.insert(names.find(|name| !name.exists()).context("too many backups")?);
        write_whole(unused, &old, 0o600).context("writing the backup")?;
    }
    write_whole(&path, text.as_bytes(), 0o644)?;
    Ok(backup)
}

fn text(name: &str) -> Result<&'static str> {
    let names = || ALL.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    ALL.iter()
        .find(|(known, _)| *known == name)
        .map(|(_, text)| *text)
        .with_context(|| format!("there is no preset {name:?}; there are {}", names()))
}

#[cfg(test)]
mod tests {
    use crate::policy::{MAIN, tests::folder};

    #[test]
    fn each_preset_loads_without_a_warning_and_withholds_keys() {
        for (name, text) in super::ALL {
            let loaded = folder(&[(MAIN, text)]).load();
            assert_eq!(loaded.problems.to_string(), "", "{name}");
            assert!(!loaded.valid().unwrap().get(None).unwrap().env.passes("OPENAI_API_KEY"));
        }
    }
}
