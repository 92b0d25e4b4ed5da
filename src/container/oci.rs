//! Has a container attached before its program starts: an OCI hook, and a runtime wrapper that adds it.

use std::{ffi::OsString, fs, io::Read, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{HookBuilder, State};
use serde_json::Value;

use super::Container;
use crate::{jailer::protocol::Stage, os::paths::write_whole};

/// The container that a hook is called for, from the state that its runtime gives on standard input.
pub fn from_state(input: impl Read) -> Result<Container> {
    const NO_STATE: &str = "standard input is not a container's state; a runtime calls this";
    let state: State = serde_json::from_reader(input).context(NO_STATE)?;
    let stage = Stage::Created { bundle: std::path::absolute(state.bundle()).context(NO_STATE)? };
    Ok(Container { name: state.id().chars().take(12).collect(), pid: state.pid().context(NO_STATE)?, stage })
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
        let arguments = [&["openshell".to_owned(), "hook".into()], options].concat();
        let hook = serde_json::to_value(
            HookBuilder::default().path(std::env::current_exe()?).args(arguments).build()?,
        )?;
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

/// As plain JSON, so that settings which we don't know are written back unchanged.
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
