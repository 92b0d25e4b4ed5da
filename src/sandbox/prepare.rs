//! All that a run needs before it is built: its policy, its file tree, its variables and its helpers.

use std::{collections::BTreeMap, ffi::OsString, os::unix::net::UnixListener, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};

use super::{
    Options, agent,
    environment::{self, Variables},
    inside, placeholders, project,
    setup::{
        self,
        signing::{self, Signer},
        ssh_agent::AgentProxy,
    },
    trust_stores, valid_policy,
    view::{HostContext, View, tracked},
};
use crate::{
    config::Home,
    credentials::Secret,
    jailer::protocol::{Plan, Supervision},
    os::paths::remove_tree,
    policy::{AgentLayer, AgentProfile, Listed, Loaded, Policy, Setup},
    project::{guard::Session, trust::ProjectFile},
    yaml::Source,
};

pub struct Prepared {
    pub policy: Arc<Policy>,
    /// It is `None` outside a project, and for a policy that is given by `--policy`.
    pub project_file: Option<ProjectFile>,
    pub view: View,
    pub variables: Variables,
    pub plan: Plan,
    pub session: Option<Session>,
    pub signer: Option<(Signer, UnixListener)>,
    pub ssh_agent: Option<(AgentProxy, UnixListener)>,
    pub agent: Option<AgentLayer>,
    pub exported_keys: BTreeMap<String, Secret>,
    /// For `openshell why` and `openshell request`.
    pub inside: UnixListener,
}

/// The run's folder in the OpenShell home, which goes when this does.
pub struct Scratch(pub PathBuf);

pub fn prepare(
    home: &Home,
    loaded: &Loaded,
    context: &HostContext,
    options: &Options,
    profiles: &[AgentProfile],
) -> Result<Prepared> {
    let id = &*options.id;
    let (own_home, scratch) = (options.other_home.as_ref().unwrap_or(home), home.run_folder(id));
    let mut policy = valid_policy(loaded, options.sandbox.as_deref())?.clone();
    let project_file = context
        .project
        .as_ref()
        .filter(|_| !loaded.folder.alone)
        .map(|project| ProjectFile::read(home, project));
    if let Some(file) = &project_file {
        policy = file
            .apply(&policy, &loaded.folder)
            .context("the project's policy has errors, so nothing was started")?;
    }

    let mut notes = Vec::new();
    let keys = context
        .agent
        .as_ref()
        .map(|profile| agent::exported_keys(home, profile, &policy, &options.variables, &mut notes));
    let keys = keys.transpose()?.unwrap_or_default();
    let exported: Vec<_> = keys.iter().map(|key| key.provider.clone()).collect();
    let layer = |profile: &AgentProfile| AgentLayer {
        file: profile.file.clone(),
        text: profile.text.clone(),
        providers: exported.clone(),
    };
    let agent = context.agent.as_ref().map(layer);
    if let Some(layer) = &agent {
        policy = policy.with_agent(layer, &loaded.folder).into();
    }
    let mut view = View::new(&policy, context, &options.binds, id)?;
    view.add_agent_files(profiles);
    view.notes.append(&mut notes);
    view.notes.extend(
        project_file
            .iter()
            .filter_map(ProjectFile::note)
            .chain(project::new_home_note(&view, &policy))
            .collect::<Vec<_>>(),
    );
    view.notes.extend(context.project.as_ref().and_then(|found| project::enclosing_note(found, own_home)));
    let mut variables = environment::passed(&policy, &view.home, &options.account.name);
    if policy.network.inspects {
        trust_stores::provide(home, &policy, &mut view, &mut variables)?;
        placeholders::provide(home, &policy, &exported, &mut variables)?;
        setup::logins::provide(home, &mut view, &policy)?;
    }
    let exported_keys = agent::provide_keys(home, &policy, keys, &mut variables)?;
    if let Some(profile) = &context.agent {
        profile.env.iter().for_each(|(name, value)| environment::set(&mut variables, name, value));
        view.notes.extend(profile.note.clone().filter(|_| view.has_files_of(profile)));
        if context.carries(&policy, Setup::Agents) {
            setup::agent::provide(&mut view, profile, context);
        }
    }
    // Even with no guard, since a reload may bring one.
    placeholders::vouch(home, id, &variables, &options.variables)?;
    // This comes before git is run in the project, since it takes back what a crashed run has left there.
    let session = view.guard_project(context, id).context("guarding the project")?;
    setup::provide_settings(&mut view, &policy, context, &mut variables);
    if view.cover_tracked_denials(context, &scratch).context("covering the denied files that git tracks")? {
        tracked::GIT_SETTINGS
            .iter()
            .for_each(|(key, value)| environment::set_git(&mut variables, key, value));
    }
    let signer = Signer::prepare(own_home, &mut view, &policy, context, &scratch, &mut variables)?;
    let ssh_agent = AgentProxy::prepare(own_home, &mut view, &policy, &scratch, &mut variables)?;
    let inside = inside::prepare(&mut view, &scratch, &mut variables)?;
    variables.extend(options.variables.clone());

    let search_path =
        variables.get(&OsString::from("PATH")).cloned().unwrap_or(environment::DEFAULT_PATH.into());
    let helper = signer.as_ref().map(|_| Listed {
        name: signing::HELPER.into(),
        source: Source { file: policy.file.clone(), line: 0 },
    });
    view.admit_commands(&policy, &options.command[0], &search_path, helper.as_slice(), home)?;
    let (has_rules, reports_files) = (!policy.command_rules.is_empty(), options.audit);
    let supervision = (has_rules || reports_files || options.history.settings.records_commands).then(|| {
        Supervision { has_rules, reports_files, search_path: std::env::split_paths(&search_path).collect() }
    });
    let plan = Plan { supervision, ..view.plan(&policy, id, &options.account)? };
    view.writable_on_host()
        .try_for_each(|path| own_home.record_writable(path))
        .context("recording what the run can write")?;
    Ok(Prepared {
        policy,
        project_file,
        view,
        variables,
        plan,
        session,
        signer,
        ssh_agent,
        agent,
        exported_keys,
        inside,
    })
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Most runs have none, or the gateway has removed it.
        remove_tree(&self.0).ok();
    }
}
