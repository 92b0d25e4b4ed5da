//! Whole policies to start from.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{
    config::Home,
    os::paths::write_whole,
    policy::{Folder, MAIN, preset, sandbox_name},
    yaml::Reader,
};

/// A file's first line, without its `#`.
pub fn description(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_start_matches("# ")
}

/// Writes `standard`, in a home that has never had a policy. One that has lost its file gets an error instead,
/// not rules that its owner never chose.
pub fn first_use(home: &Home) -> Result<()> {
    let is_new = || {
        Folder::new(&home.policies()).list("").is_empty() && crate::policy_store::last_good(home).is_none()
    };
    if is_new() {
        let _lock = home.lock("edit")?;
        if is_new() {
            write_whole(&home.policies().join(MAIN), extending("standard", "default")?.as_bytes(), 0o644)
                .context("writing the first policy")?;
        }
    }
    Ok(())
}

pub struct Applied {
    /// Within the policies folder.
    pub file: String,
    pub backup: Option<PathBuf>,
}

/// Replaces the file of a sandbox, or else main.yaml. The sandbox keeps its name, and so its private home.
pub fn apply(home: &Home, preset: &str, sandbox: Option<&str>) -> Result<Applied> {
    let folder = Folder::new(&home.policies());
    let _lock = home.lock("edit")?;
    let (file, name) = match sandbox {
        Some(name) => (file_of(&folder, name)?, Some(name.to_owned())),
        None => (MAIN.to_owned(), sandbox_in(&folder, MAIN)),
    };
    let text = extending(preset, name.as_deref().unwrap_or("default"))?;
    let backup = back_up(&folder, &file)?;
    write_whole(&folder.path.join(&file), text.as_bytes(), 0o644)?;
    Ok(Applied { file, backup })
}

/// Copies a file of the folder, if it exists, to the first free name that ends in `.N.bak`.
pub fn back_up(folder: &Folder, file: &str) -> Result<Option<PathBuf>> {
    let path = folder.path.join(file);
    Ok(match fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        old => {
            let old = old.with_context(|| format!("reading {}", path.display()))?;
            let mut names = (1..).map(|number| folder.path.join(format!("{file}.{number}.bak")));
            let unused = names.find(|name| !name.exists()).context("too many backups")?;
            write_whole(&unused, &old, 0o600).context("writing the backup")?;
            Some(unused)
        }
    })
}

/// The file that defines a sandbox, or a new one for it. The files need not be valid.
fn file_of(folder: &Folder, sandbox: &str) -> Result<String> {
    sandbox_name(sandbox).map_err(|why| anyhow!("bad sandbox name: {why}"))?;
    let files = folder.list("");
    if let Some(file) = files.iter().find(|file| sandbox_in(folder, file).as_deref() == Some(sandbox)) {
        return Ok(file.clone());
    }
    let file = format!("{sandbox}.yaml");
    ensure!(
        file != MAIN && !files.contains(&file),
        "{file} is taken, and does not define the sandbox `{sandbox}`; choose another name, or move that file"
    );
    Ok(file)
}

/// The name of the sandbox that a file defines, if it can be read.
fn sandbox_in(folder: &Folder, file: &str) -> Option<String> {
    let text = fs::read_to_string(folder.path.join(file)).ok()?;
    match Reader::default().parse(&text)?.get("sandbox") {
        Some(node) => Some(sandbox_name(node.text()?.trim()).ok()?.to_string()),
        None => (file == MAIN).then(|| "default".into()),
    }
}

/// A sandbox's file with no rules of its own.
fn extending(name: &str, sandbox: &str) -> Result<String> {
    preset(name).map_err(anyhow::Error::msg)?;
    Ok(format!(
        "# Your own rules, on top of a preset. `openshell policy show` lists them all. Saving this file applies it.
version: \"1\"
sandbox: {sandbox}
extends: {name}

network:
  allow:
"
    ))
}

#[cfg(test)]
mod tests {
    use crate::policy::{MAIN, PRESETS, tests::folder};

    #[test]
    fn each_preset_loads_without_a_warning_and_withholds_keys() {
        for (name, _) in PRESETS {
            let loaded = folder(&[(MAIN, &super::extending(name, "default").unwrap())]).load();
            assert_eq!(loaded.problems.to_string(), "", "{name}");
            assert!(!loaded.valid().unwrap().get(None).unwrap().env.passes("OPENAI_API_KEY"));
        }
    }
}
