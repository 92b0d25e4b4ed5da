//! Brings the user's instructions and settings for an agent into a run, without their secrets. Nothing is written back.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::{Files, read_users, try_read_users};
use crate::{
    credentials::{Redactor, secrets::has_literal_key, settings::remove_secrets},
    os::exact::{self, Pinned},
    policy::{AgentProfile, SettingsFile},
    sandbox::view::{HostContext, View},
};

/// Claude Code keeps much besides its settings in one file.
const MAX_SETTINGS: u64 = 64 << 20;
/// In JSON with comments, whose parser has no limit on nesting.
const MAX_BRACKETS: usize = 1000;
/// How many withheld settings a note names.
const NAMED: usize = 20;

const GUIDANCE: &str = "## You are running inside OpenShell

It is a sandbox that lets you reach only the hosts and files that your user has listed. A denied request gets a 403 that
starts with \"OpenShell denied\", and a file that is not granted seems not to exist. Don't look for a way around either.

- `openshell why` lists what has been denied, and by which rule.
- `openshell request HOST[:PORT] \"reason\"` asks your user for a host, and `openshell request --path PATH [--mode rw] \"reason\"`
  for a file or a folder. It waits for their answer. If it succeeds, try again.
";

#[derive(Clone, Copy)]
enum Format {
    Json,
    Toml,
    Yaml,
}

/// A path that the policy grants or denies is left as it is.
pub fn provide(view: &mut View, profile: &AgentProfile, context: &HostContext) {
    let mut files = Files { view };
    let is_ours = |files: &Files, path: &Path| !files.view.shows(path) && !files.view.has_rule_on(path);
    let paths: Vec<_> = profile.instructions.iter().map(|path| context.expand(path)).collect();
    if let Some(path) =
        paths.iter().find(|path| path.exists()).or(paths.last()).filter(|path| is_ours(&files, path))
    {
        let own = read_users(path, context).unwrap_or_default();
        let cleaned =
            |line: &str| if has_literal_key(line) { Redactor::default().line(line) } else { line.into() };
        let own: String = without_private_keys(&own).lines().map(|line| cleaned(line) + "\n").collect();
        files.provide(path, Some(format!("{own}\n{GUIDANCE}")));
    }
    for settings in &profile.settings {
        if is_ours(&files, &context.expand(&settings.path)) {
            let note = provide_settings(&mut files, settings, context)
                .unwrap_or_else(|error| Some(format!("{} is not carried in: {error:#}", settings.path)));
            files.view.notes.extend(note);
        }
    }
}

fn without_private_keys(text: &str) -> String {
    // Each key's first and last line end so, and its body is what lies between.
    text.split("PRIVATE KEY-----").step_by(2).collect()
}

/// Returns a note if anything is withheld, whenever the user's file has changed.
fn provide_settings(
    files: &mut Files,
    settings: &SettingsFile,
    context: &HostContext,
) -> Result<Option<String>> {
    let (path, format) = (context.expand(&settings.path), Format::of(&settings.path));
    let own = try_read_users(&path, context, MAX_SETTINGS)?.map(|text| format.parse(&text)).transpose()?;
    let mut carried = chosen(own.unwrap_or_else(|| Map::new().into()), settings, context);
    let mut withheld = remove_secrets(&mut carried);
    let has_changed = match files.in_private_home(&path).zip(files.record(&path)) {
        Some((file, record)) => merge_into(&file, &record, &carried, format)?,
        None if is_empty(&carried) => false,
        None => format.write(&carried).map(|text| files.show(&path, text)).map(|()| true)?,
    };
    withheld.dedup();
    let more = if withheld.len() > NAMED { " and more" } else { "" };
    withheld.truncate(NAMED);
    Ok((has_changed && !withheld.is_empty()).then(|| {
        format!(
            "keys in {} are withheld: {}{more} → openshell provider add --help",
            settings.path,
            withheld.join(", ")
        )
    }))
}

/// The parts of the user's settings that the profile wants, with what it adds.
fn chosen(mut own: Value, settings: &SettingsFile, context: &HostContext) -> Value {
    let project = context.project.as_ref().map(|project| project.root.to_string_lossy()).unwrap_or_default();
    let parts = |key: &str| key.split('.').map(|part| part.replace("$PROJECT", &project)).collect::<Vec<_>>();
    if !settings.only.is_empty() {
        let mut kept = Value::from(Map::new());
        for parts in settings.only.iter().map(|key| parts(key)) {
            if let Some(value) = parts.iter().try_fold(&own, |value, part| value.get(part)) {
                *parts.iter().fold(&mut kept, |value, part| &mut value[part]) = value.clone();
            }
        }
        own = kept;
    }
    for mut parts in settings.omit.iter().map(|key| parts(key)) {
        let (last, around) =
            (parts.pop(), parts.iter().try_fold(&mut own, |value, part| value.get_mut(part)));
        around.and_then(Value::as_object_mut).zip(last).map(|(fields, last)| fields.remove(&last));
    }
    for key in &settings.disable {
        let switch = parts(key).into_iter().try_fold(&mut own, |value, part| {
            Some(value.as_object_mut()?.entry(part).or_insert_with(|| Map::new().into()))
        });
        switch.into_iter().for_each(|switch| *switch = false.into());
    }
    for (key, path) in &settings.append {
        let mut list = match own[key].take() {
            Value::Null => Vec::new(),
            Value::Array(list) => list,
            one => vec![one],
        };
        list.push(context.expand(path).to_string_lossy().into());
        own[key] = list.into();
    }
    own
}

/// The agent keeps state of its own in the run's copy, so only what the user has changed is changed there. `record` has
/// what was last carried. Returns whether that was anything else.
fn merge_into(file: &Path, record: &Path, carried: &Value, format: Format) -> Result<bool> {
    let last = fs::read(record)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_else(|| Value::from(Map::new()));
    let found = Pinned::find(file)?.filter(|found| found.metadata.len() > 0);
    if last == *carried && (found.is_some() || is_empty(carried)) {
        return Ok(false);
    }
    let read = |found: Pinned| format.parse(&String::from_utf8(found.read(MAX_SETTINGS)?)?);
    let mut copy = match found.map(read) {
        Some(Ok(copy)) => copy,
        // The run has spoilt its copy.
        Some(Err(_)) => exact::rename(file, file.with_added_extension("old").file_name().unwrap_or_default())
            .map(|()| Value::Null)?,
        None => Value::Null,
    };
    merge(&mut copy, &last, carried);
    exact::write(file, format.write(&copy)?.as_bytes(), 0o600)?;
    exact::write(record, carried.to_string().as_bytes(), 0o600)?;
    Ok(true)
}

/// Makes the change from `last` to `new` in `copy`.
fn merge(copy: &mut Value, last: &Value, new: &Value) {
    match (copy, new) {
        (Value::Object(copy), Value::Object(new)) => {
            copy.retain(|key, value| match last.get(key).filter(|_| !new.contains_key(key)) {
                // What the run has added beneath it stays.
                Some(last @ Value::Object(_)) if value.is_object() => {
                    merge(value, last, &Map::new().into());
                    !is_empty(value)
                }
                removed => removed.is_none(),
            });
            new.iter()
                .for_each(|(key, value)| merge(copy.entry(key).or_insert(Value::Null), &last[key], value));
        }
        (copy, new) if copy.is_null() || last != new => *copy = new.clone(),
        _ => {}
    }
}

fn is_empty(settings: &Value) -> bool {
    settings.as_object().is_some_and(Map::is_empty)
}

impl Format {
    fn of(path: &str) -> Self {
        match path.rsplit('.').next() {
            Some("toml") => Self::Toml,
            Some("yml" | "yaml") => Self::Yaml,
            _ => Self::Json,
        }
    }

    /// It gives a map. A parser's own message may quote a key, so none is passed on.
    fn parse(self, text: &str) -> Result<Value> {
        let text = text.trim_start_matches('\u{feff}');
        let value: Option<Option<Map<_, _>>> = match self {
            _ if text.trim().is_empty() => Some(None),
            Self::Json => serde_json::from_str(text).ok().or_else(|| {
                (text.matches(['[', '{']).count() <= MAX_BRACKETS).then(|| json5::from_str(text).ok())?
            }),
            Self::Toml => toml::from_str(text).ok().map(Some),
            Self::Yaml => serde_saphyr::from_str(text).ok(),
        };
        Ok(value.context("it is not valid, or is not a map of settings")?.unwrap_or_default().into())
    }

    /// JSON is YAML too.
    fn write(self, settings: &Value) -> Result<String> {
        Ok(match self {
            Self::Toml => toml::to_string(settings)?,
            Self::Json | Self::Yaml => serde_json::to_string_pretty(settings)? + "\n",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_users_changes_reach_the_copy_and_the_runs_own_stay() {
        let last = json!({"theme": "dark", "model": "a", "servers": {"old": 1, "kept": 2}});
        let new = json!({"theme": "dark", "model": "b", "servers": {"kept": 2, "new": 3}});
        let mut copy =
            json!({"theme": "light", "model": "c", "state": 7, "servers": {"old": 1, "kept": 2, "own": 4}});
        merge(&mut copy, &last, &new);
        assert_eq!(
            copy,
            json!({"theme": "light", "model": "b", "state": 7, "servers": {"kept": 2, "new": 3, "own": 4}})
        );
        merge(&mut copy, &new, &json!({}));
        assert_eq!(copy, json!({"state": 7, "servers": {"own": 4}}));
    }
}
