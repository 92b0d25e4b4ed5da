//! `provider`.

mod add;
mod login;

use std::ffi::OsString;

use add::{Add, add};
use anyhow::{Context as _, Result};
use clap::Subcommand;
use serde_json::json;

use super::{Context, local_time, policy::edited, table};
use crate::{
    credentials::{
        Agent, Profile, Registry, Supply,
        logins::{self, Login, Session},
    },
    os::text::counted,
};

#[derive(Subcommand)]
pub enum Provider {
    /// Add a key, or replace one; it is read from standard input
    Add(Box<Add>),
    /// Sign in to an agent's subscription once, for every project; runs get placeholders
    #[command(
        after_help = "Examples:\n  openshell provider login claude\n  openshell provider login codex -- --device-auth"
    )]
    Login {
        #[arg(value_parser = Agent::ALL.map(|agent| agent.name))]
        agent: String,
        /// For the agent's own command
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Name the providers that have keys
    List,
    /// Forget a key or a login
    Remove { name: String },
}

pub fn dispatch(context: &Context, command: Provider) -> Result<u8> {
    match command {
        Provider::List => list(context),
        Provider::Add(arguments) => {
            add(context, &arguments)?;
            announce(context, &arguments.name)
        }
        Provider::Login { agent, arguments } => {
            let agent = Agent::named(&agent).context("there is no such agent")?;
            login::login(context, agent, arguments)?;
            announce(context, agent.provider)
        }
        Provider::Remove { mut name } => {
            let has_key = Registry::load(&context.home)?.supply(&name).is_some();
            match Agent::of_provider(&name).or(Agent::named(&name)).filter(|_| !has_key) {
                Some(agent) if logins::remove(&context.home, agent)? => name = agent.provider.into(),
                _ => Registry::remove(&context.home, &name)?,
            }
            edited(context, &format!("removed the provider {name}"))?;
            let warning = if is_used(context, &name)? {
                "; a sandbox whose policy names it will not start"
            } else {
                ""
            };
            context
                .print(&json!({ "provider": name, "removed": true }), || format!("removed {name}{warning}"))
        }
    }
}

fn announce(context: &Context, name: &str) -> Result<u8> {
    edited(context, &format!("added the provider {name}"))?;
    let advice = format!("; to give it to a sandbox, put `providers: [{name}]` in its policy");
    let advice = if is_used(context, name)? { "" } else { &advice };
    context.print(&json!({ "provider": name, "added": true }), || format!("added {name}{advice}"))
}

/// Whether a policy names the provider. One that has errors might.
fn is_used(context: &Context, name: &str) -> Result<bool> {
    let set = context.folder()?.load().set;
    Ok(set.is_none_or(|set| {
        set.sandboxes.values().flat_map(|policy| &policy.providers).any(|item| item.name == name)
    }))
}

fn list(context: &Context) -> Result<u8> {
    let registry = Registry::load(&context.home)?;
    let entries = registry.names().filter_map(|name| {
        let source = match registry.supply(name)? {
            Supply::Stored(_) => "stored".into(),
            Supply::Env(variable) => format!("from ${variable}"),
            Supply::Command(_) => "from a command".into(),
        };
        let Profile { variables, hosts, .. } = registry.profile(name)?;
        Some((
            name,
            variables,
            hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect::<Vec<_>>(),
            source,
        ))
    });
    let logins = Agent::ALL.iter().filter_map(|agent| {
        let in_runs =
            Session::all(&context.home, agent).filter(|(_, session)| session.sandbox.is_some()).count();
        let shared =
            Login::load(&context.home, agent).map(|login| format!("signed in {}", local_time(login.time)));
        let parts: Vec<_> = shared
            .into_iter()
            .chain((in_runs > 0).then(|| counted(in_runs, "sign-in") + " made in runs"))
            .collect();
        let hosts = agent.hosts.iter().map(|host| format!("{host}:443")).collect();
        (!parts.is_empty()).then(|| (agent.provider, Vec::new(), hosts, parts.join(", ")))
    });
    let entries: Vec<_> = entries.chain(logins).collect();
    let objects = entries.iter().map(|(name, variables, hosts, source)| json!({ "name": name, "env": variables, "hosts": hosts, "source": source }));
    context.print(&objects.collect::<Vec<_>>(), || match entries.is_empty() {
        true => format!("no keys yet; `openshell provider add NAME` knows {}", Profile::known_names()),
        false => table(
            "",
            entries.iter().map(|(name, variables, hosts, source)| {
                [name.to_string(), variables.join(" "), source.clone(), hosts.join(" ")]
            }),
        ),
    })
}
