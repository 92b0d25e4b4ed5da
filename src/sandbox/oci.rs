//! Has a container attached before its program starts: an OCI hook, and a runtime wrapper that adds it.

use std::{
    ffi::OsString,
    fs,
    io::Read,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Container, root::vetting};
use crate::os::{
    mounts::{self, Mount},
    paths::{Trail, read_small, write_whole},
};

/// What a runtime gives a hook on standard input.
#[derive(Deserialize)]
struct State {
    id: String,
    pid: i32,
    bundle: PathBuf,
}

/// The container that a hook is called for, if its settings let it be held.
pub fn from_state(input: impl Read, home: &Path) -> Result<Container> {
    let state: State = serde_json::from_reader(input)
        .context("standard input is not a container's state; a runtime calls this")?;
    let config = settings(&state.bundle)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mounts = list(&config["mounts"]);
    let table = fs::read("/proc/self/mountinfo")?;
    let cgroup_mounts: Vec<_> =
        mounts::parse(&table).filter(|mount| mount.kind.starts_with("cgroup")).collect();
    let vet = || {
        let sets = config["process"]["capabilities"]
            .as_object()
            .into_iter()
            .flat_map(|sets| sets.values())
            .flat_map(list)
            .collect::<Vec<_>>();
        vetting::check_sight(state.pid as u32)?;
        vetting::check_capabilities(|_, name| sets.contains(&json!(format!("CAP_{name}"))), false)?;
        mounts.iter().try_for_each(|mount| {
            let source = PathBuf::from(mount["source"].as_str().unwrap_or_default());
            let source = if source.is_absolute() { Trail::follow(&source).end } else { source };
            let own_namespace =
                list(&config["linux"]["namespaces"]).iter().any(|namespace| namespace["type"] == "cgroup");
            let options = list(&mount["options"]);
            let has = |option| options.contains(&json!(option));
            let is_fresh_tree = (mount["type"] == "cgroup" || mount["type"] == "cgroup2") && !own_namespace;
            // `ro` covers only the top mount of a recursive bind.
            let exposes = |tree: &Mount| match source.starts_with(&tree.point) {
                true => !has("ro") && !has("rro"),
                false => tree.point.starts_with(&source) && tree.writable && has("rbind") && !has("rro"),
            };
            let writable = (is_fresh_tree && !has("ro")) || cgroup_mounts.iter().any(exposes);
            ensure!(
                !writable,
                "it can write the cgroup tree through {}, and so leave its cgroup",
                source.display()
            );
            if source.is_absolute() { vetting::check_mount(&source, &source, home) } else { Ok(()) }
        })
    };
    let name: String = state.id.chars().take(12).collect();
    vet().with_context(|| format!("{name} can't be attached"))?;
    let resolver = mounts
        .iter()
        .find(|mount| mount["destination"] == "/etc/resolv.conf")
        .and_then(|mount| read_small(mount["source"].as_str()?.as_ref(), 1 << 14).ok());
    let mut container =
        Container { name, resolver: Some(resolver.unwrap_or_default()), ..Container::of_process(state.pid) };
    container.attachment.at_start = true;
    Ok(container)
}

/// Becomes `runtime`. If that is to make a container, first adds `openshell hook OPTIONS` to its settings.
pub fn wrap(runtime: &Path, arguments: &[OsString], options: &[String]) -> Result<std::convert::Infallible> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let takes_value = |flag: &str| {
        ["--root", "--log", "--log-format", "--criu", "--rootless", "--cgroup-manager", "--log-level"]
            .contains(&flag)
    };
    let is_value = |index: usize| index > 0 && takes_value(&words[index - 1]);
    let verb = (0..words.len()).find(|index| !words[*index].starts_with('-') && !is_value(*index));
    if verb.is_some_and(|verb| ["create", "run", "restore"].contains(&&*words[verb])) {
        let separate =
            words.windows(2).find(|pair| pair[0] == "--bundle" || pair[0] == "-b").map(|pair| &*pair[1]);
        let bundle = Path::new(
            separate.or(words.iter().find_map(|word| word.strip_prefix("--bundle="))).unwrap_or("."),
        );
        let mut config = settings(bundle)?;
        let hook = json!({ "path": std::env::current_exe()?, "args": ([&["openshell".to_owned(), "hook".into()], options].concat()) });
        // This stage follows `prestart`, in which Docker sets up the network.
        let hooks = &mut config["hooks"]["createRuntime"];
        *hooks = hooks
            .as_array()
            .into_iter()
            .flatten()
            .filter(|other| **other != hook)
            .chain([&hook])
            .cloned()
            .collect();
        write_whole(&bundle.join("config.json"), &serde_json::to_vec(&config)?, 0o600)?;
    }
    Err(Command::new(runtime).args(arguments).exec())
        .with_context(|| format!("starting {}", runtime.display()))
}

fn settings(bundle: &Path) -> Result<Value> {
    let path = bundle.join("config.json");
    let config: Value =
        serde_json::from_slice(&fs::read(&path).with_context(|| format!("reading {}", path.display()))?)?;
    ensure!(
        config.is_object() && (config["hooks"].is_null() || config["hooks"].is_object()),
        "{} is not a container's settings",
        path.display()
    );
    Ok(config)
}
