//! `provider login`: an agent's own sign-in, in a run whose gateway keeps the tokens.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
};

use anyhow::{Context as _, Result, ensure};

use crate::cli::{
    Context,
    args::{CommandLine, Run},
    note, run,
};
use crate::{
    config::{Home, Settings},
    credentials::{Agent, Profile, logins::Login},
    jailer::run_id,
    os::{
        exact::{self, Pinned},
        paths::RealPath,
    },
    policy::Folder,
    yaml::quote,
};

const SANDBOX: &str = "sign-in";
const MAX_FILE: u64 = 1 << 20;

/// The run has an empty home and no project, so it can't touch the login that the agent has on the host.
pub fn login(context: &Context, agent: &Agent, extra: Vec<OsString>) -> Result<()> {
    let words = agent.command.iter().map(OsString::from).chain(extra.iter().cloned()).collect();
    let env = agent.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let callback = agent.callback.filter(|_| !extra.iter().any(|word| word == "--device-auth"));
    let publish = callback.map(|port| port.to_string().parse()).transpose().map_err(anyhow::Error::msg)?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    ensure!(
        std::env::split_paths(&path).any(|folder| folder.join(agent.command[0]).is_file()),
        "{} is not on your PATH; install it first, since it does the signing in",
        agent.command[0]
    );
    if let Some(port) = callback {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!(
                "the sign-in needs port {port}; free it, or add `-- --device-auth` if {} has that",
                agent.name
            )
        })?;
    }
    let arguments =
        Run { publish: Vec::from_iter(publish), command: CommandLine { env, words }, ..Run::default() };
    note(&format!("open the link that {} shows in your browser", agent.name));
    let prepare = |throwaway: &Home| prepare(&context.home, throwaway, agent);
    let (_, throwaway) = run::launch(context, arguments, run_id::new(), None, Some(&prepare))?;

    let home = private_home(&throwaway.as_ref().context("the run had no home")?.0);
    let read = |name: &&str| {
        let bytes = Pinned::find(&home.join(name))
            .ok()?
            .filter(|found| found.metadata.is_file())?
            .read(MAX_FILE)
            .ok()?;
        Some((name.to_string(), String::from_utf8(bytes).ok()?))
    };
    let files: BTreeMap<_, _> =
        agent.settings_files.iter().chain([&agent.token_file]).filter_map(read).collect();
    Login::save(&context.home, agent, files)
}

/// The throwaway home gets the way out that the user's own has.
fn prepare(own: &Home, throwaway: &Home, agent: &Agent) -> Result<Folder> {
    let Settings { upstream_proxy, no_proxy, .. } = Settings::load(own)?;
    let line = |(key, value): (&str, Option<String>)| Some(format!("{key}: {}\n", quote(&value?)));
    let settings = [("upstream_proxy", upstream_proxy), ("no_proxy", no_proxy)].into_iter().filter_map(line);
    fs::write(throwaway.config(), settings.collect::<String>())?;
    if let Some((name, text)) = agent.first_file {
        exact::write(&private_home(throwaway).join(name), text.as_bytes(), 0o600)?;
    }
    let file = throwaway.root.join("sign-in.yaml");
    fs::write(&file, policy(agent))?;
    Ok(Folder::of_file(&file)?)
}

fn private_home(throwaway: &Home) -> PathBuf {
    RealPath::follow(&throwaway.state("homes")).end.join(SANDBOX)
}

fn policy(agent: &Agent) -> String {
    let hosts = agent
        .hosts
        .iter()
        .chain(agent.sign_in_hosts)
        .map(|host| format!("{{host: {host}, credentials: own}}"));
    let providers = Profile::BUILT_IN.into_iter().chain(Agent::ALL.iter().map(|agent| agent.provider));
    format!(
        "sandbox: {SANDBOX}\nextends: read-only\nfilesystem: {{project: none, home: persistent}}\nnetwork: {{allow: [{}]}}\nproviders: [{}]\n",
        hosts.collect::<Vec<_>>().join(", "),
        providers.map(|name| format!("{{name: {name}, enabled: false}}")).collect::<Vec<_>>().join(", ")
    )
}
