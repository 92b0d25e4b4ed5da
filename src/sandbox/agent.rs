//! Which agent a run is for, and how that agent signs in.

use std::{collections::BTreeMap, env, ffi::OsStr, path::Path};

use anyhow::{Context, Result, ensure};

use super::{
    environment::{Variables, set},
    view::{HostContext, Private},
};
use crate::{
    config::Home,
    credentials::{Agent, Placeholder, Profile, Registry, Secret, aws},
    net::Target,
    os::paths::{entries, read_small},
    policy::{AGENTS, Access, AgentProfile, Policy, Setup},
};

const MAX_PROFILE: u64 = 1 << 20;
/// With one of these among its arguments, an agent needs no login, or is about to make its own.
const NEED_NO_LOGIN: [&str; 8] = ["--version", "-v", "-V", "--help", "-h", "login", "auth", "mcp"];

/// A key that the user has exported, and that the gateway is to hold for one run.
pub struct ExportedKey {
    pub provider: String,
    variable: String,
    profile: Profile,
    secret: Secret,
}

/// The user's own, from `policies/agents`, and then the built-in ones that they don't replace.
pub fn profiles(home: &Home) -> Result<Vec<AgentProfile>> {
    let mut files: Vec<_> = entries(&home.policies().join("agents")).collect();
    files.sort();
    let mut all = Vec::new();
    for path in files.iter().filter(|path| path.extension().is_some_and(|end| end == "yaml" || end == "yml"))
    {
        let [name, file] =
            [path.file_stem(), path.file_name()].map(|part| part.unwrap_or_default().to_string_lossy());
        let text = read_small(path, MAX_PROFILE).with_context(|| format!("reading {}", path.display()))?;
        let profile = AgentProfile::parse(&name, &format!("agents/{file}"), &text)?;
        ensure!(
            profile.login.as_deref().is_none_or(|login| Agent::named(login).is_some()),
            "{}: `login` is one of {}",
            profile.file,
            Agent::ALL.map(|agent| agent.name).join(", ")
        );
        all.push(profile);
    }
    for (name, text) in AGENTS {
        if all.iter().all(|own| own.name != *name) {
            all.push(AgentProfile::parse(name, &format!("agent:{name}"), text)?);
        }
    }
    Ok(all)
}

/// The one that is named, or else that of the command.
pub fn choose(
    profiles: &[AgentProfile],
    name: Option<&str>,
    command: &OsStr,
) -> Result<Option<AgentProfile>> {
    let Some(name) = name else {
        let is_its =
            |profile: &&AgentProfile| profile.commands.iter().any(|own| Path::new(command).ends_with(own));
        return Ok(profiles.iter().find(is_its).cloned());
    };
    let names = || profiles.iter().map(|profile| &*profile.name).collect::<Vec<_>>().join(", ");
    let found = profiles.iter().find(|profile| profile.name == name).cloned();
    found.map(Some).with_context(|| format!("there is no agent {name:?}; there are {}", names()))
}

/// At most one for each provider. A provider that has a key, and a variable that the run is given anyway, come first.
pub fn exported_keys(
    home: &Home,
    profile: &AgentProfile,
    policy: &Policy,
    given: &Variables,
    notes: &mut Vec<String>,
) -> Result<Vec<ExportedKey>> {
    let mut keys = Vec::<ExportedKey>::new();
    for (variable, provider) in &profile.keys {
        let Some(value) = env::var(variable).ok().filter(|value| !value.trim().is_empty()) else { continue };
        let has_key = policy.providers.iter().any(|listed| listed.name == *provider)
            || keys.iter().any(|key| key.provider == *provider);
        if has_key || policy.env.passes(variable) || given.contains_key(OsStr::new(variable)) {
            continue;
        }
        let known = Registry::load(home)?.profile(provider);
        let known = known.with_context(|| format!("{}: there is no provider `{provider}` → openshell provider add {provider} --env {variable} --host HOST", profile.file))?;
        let hosts =
            known.hosts.iter().filter_map(|(host, port)| Some(Target { host: host.exact()?, port: *port }));
        match (other_server(provider, &known), Secret::pasted(&value)) {
            (Some(setting), _) => notes.push(format!(
                "{variable} is withheld, since {setting} says that it is for another server → openshell provider add --help"
            )),
            _ if !policy.admits_provider(provider, hosts) => {
                notes.push(format!("{variable} is withheld, since the policy does not take the provider {provider}"))
            }
            (_, Err(error)) => notes.push(format!("{variable} is withheld: {error:#}")),
            (_, Ok(secret)) => keys.push(ExportedKey { provider: provider.clone(), variable: variable.clone(), profile: known, secret }),
        }
    }
    Ok(keys)
}

/// The variable by which the user has pointed a vendor's clients elsewhere. Their key must then not go to the vendor.
fn other_server(provider: &str, known: &Profile) -> Option<String> {
    let vendor = provider.to_ascii_uppercase();
    let names =
        [format!("{vendor}_BASE_URL"), format!("{vendor}_API_BASE"), format!("GOOGLE_{vendor}_BASE_URL")];
    let is_vendors = |url: &str| {
        known.hosts.iter().any(|(host, _)| format!("{url}/").starts_with(&format!("https://{host}/")))
    };
    names.into_iter().find(|name| env::var(name).is_ok_and(|url| !url.is_empty() && !is_vendors(&url)))
}

/// Sets the placeholders. Returns what the gateway needs.
pub fn provide_keys(
    home: &Home,
    policy: &Policy,
    keys: Vec<ExportedKey>,
    variables: &mut Variables,
) -> Result<BTreeMap<String, Secret>> {
    let provide = |ExportedKey { provider, variable, profile, secret }| {
        let placeholder =
            Placeholder::new(home, &policy.name, &provider, &profile)?.text(&secret.shape(&profile));
        let names = if profile.variables.contains(&variable) { profile.variables } else { vec![variable] };
        names.iter().for_each(|name| set(variables, name, &placeholder));
        Ok((provider, secret))
    };
    keys.into_iter().map(provide).collect()
}

/// The run's agent, if it has neither a key nor a login and `provider login` would give it one.
pub fn lacks_login(
    context: &HostContext,
    policy: &Policy,
    given: &Variables,
    words: &[std::ffi::OsString],
) -> Option<&'static Agent> {
    let profile = context.agent.as_ref().filter(|_| context.carries(policy, Setup::Agents))?;
    let agent = Agent::named(profile.login.as_deref()?)?;
    let is_for_it = |name: &str| {
        [agent.provider, aws::NAME].contains(&name)
            || profile.keys.iter().any(|(_, provider)| provider == name)
    };
    let is_set = |name: &String| {
        given.contains_key(OsStr::new(name)) || env::var_os(name).is_some_and(|value| !value.is_empty())
    };
    let has_key = policy.providers.iter().any(|provider| is_for_it(&provider.name))
        || profile.keys.iter().any(|(name, _)| is_set(name));

    let hosts_own = context.expand(&format!("~/{}", agent.token_file));
    let mut grants =
        policy.filesystem.rules.iter().filter(|rule| rule.access != Access::Deny && !rule.is_relative());
    let has_login = grants.any(|rule| hosts_own.starts_with(context.expand(&rule.path)))
        || Private::of(policy, context).is_some_and(|private| private.home.join(agent.token_file).exists());
    let needs_none = words.iter().any(|word| NEED_NO_LOGIN.iter().any(|known| word == known));
    (!has_key && !has_login && !needs_none && policy.admits_provider(agent.provider, std::iter::empty()))
        .then_some(agent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_built_in_profile_loads_and_names_providers_that_exist() {
        let all = profiles(&Home { root: "/nowhere".into() }).unwrap();
        assert_eq!(all.len(), 6);
        for profile in all {
            assert!(
                profile.keys.iter().all(|(_, provider)| Profile::built_in(provider).is_some()),
                "{}",
                profile.name
            );
            assert!(profile.login.is_none_or(|login| Agent::named(&login).is_some()));
        }
    }
}
