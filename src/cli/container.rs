//! `attach`, `detach`, `hook` and `runtime`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;

use super::Context;
use crate::{
    config::{Home, Launcher},
    container::{self, Container, oci},
    credentials::Authority,
    sandbox,
};

#[derive(Args)]
pub struct Which {
    /// A Docker or Podman container, by name or id
    #[arg(long, value_name = "ID", group = "which")]
    container: Option<String>,
    /// A process of it
    #[arg(long, group = "which")]
    pid: Option<i32>,
}

#[derive(Args)]
pub struct Terms {
    /// The sandbox, if not that of main.yaml
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// Let through, and log, what only the default would deny
    #[arg(long)]
    audit: bool,
}

#[derive(Args)]
#[command(after_help = "Example:
  docker run -d --name agent --cap-drop NET_RAW my-agent
  openshell attach --container agent

Only the policy's network section applies to a container.")]
pub struct Attach {
    #[command(flatten)]
    which: Which,
    /// A UDP port on which it may answer, besides those that its engine publishes
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..65535))]
    udp: Vec<u16>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
pub struct Hook {
    /// The OpenShell home, since a runtime passes on no variables
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
#[command(after_help = "Example, in Docker's daemon.json:
  \"runtimes\": {\"openshell\": {\"path\": \"/usr/bin/openshell\", \"runtimeArgs\": [\"runtime\", \"--\"]}}")]
pub struct Runtime {
    #[command(flatten)]
    hook: Hook,
    /// The runtime that does the work
    #[arg(long, value_name = "PATH", default_value = "runc")]
    runtime: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub fn attach(context: &Context, arguments: &Attach) -> Result<u8> {
    let container = arguments.which.find(&context.home)?.context("give --container or --pid")?;
    confine(context, container.publishing(&arguments.udp), &arguments.terms)
}

pub fn detach(context: &Context, which: &Which) -> Result<u8> {
    let container = which.find(&context.home)?;
    let name = container::detach(&context.home, container, context.enter_with_jailer()?)?;
    context
        .print(&json!({ "detached": name }), || format!("{name} is detached, and has its own network back"))
}

pub fn hook(context: Context, arguments: Hook) -> Result<u8> {
    let home =
        arguments.home.map(std::path::absolute).transpose()?.map_or(context.home, |root| Home { root });
    let container = oci::from_state(std::io::stdin())?;
    confine(&Context { home, ..context }, container, &arguments.terms)
}

pub fn runtime(context: &Context, arguments: &Runtime) -> Result<u8> {
    let Hook { home, terms } = &arguments.hook;
    let home = home.clone().map_or(context.home.clone(), |root| Home { root });
    let options = [
        Some(format!("--home={}", home.root.display())),
        terms.sandbox.as_ref().map(|name| format!("--sandbox={name}")),
        terms.audit.then(|| "--audit".into()),
    ];
    match oci::wrap(
        &Launcher::from_environment(&home).find(&arguments.runtime)?,
        &arguments.arguments,
        &options.into_iter().flatten().collect::<Vec<_>>(),
    )? {}
}

fn confine(context: &Context, container: Container, terms: &Terms) -> Result<u8> {
    let jailer = context.enter_with_jailer()?;
    let loaded = context.folder()?.load();
    let policy = sandbox::valid_policy(&loaded, terms.sandbox.as_deref())?;
    sandbox::check_programs_are_visible(policy, crate::jailer::protocol::Backend::Ebpf)?;
    let authority =
        policy.network.inspects_guests().then(|| Authority::open(&context.home, &policy.name)).transpose()?;

    let attached = container::attach(
        &context.home,
        policy,
        loaded.folder.fingerprint(),
        container,
        terms.audit,
        jailer()?,
    )?;
    context.print(&attached, || {
        let certificate = Authority::certificate_path(&context.home, &policy.name);
        let trust = authority.map(|_| format!("\nInspected hosts work only if the container trusts {}.", certificate.display()));
        let limits = "Only the network section applies: files, variables, commands and limits are the container's own.\n\
            This ends when the container does. To cover each start, use `openshell hook` or `openshell runtime`.";
        format!("{} is under the network policy of sandbox {}.\n{limits}{}", attached.name, attached.sandbox, trust.unwrap_or_default())
    })
}

impl Which {
    fn find(&self, home: &Home) -> Result<Option<Container>> {
        Ok(self
            .container
            .as_deref()
            .map(|name| Container::find(home, name))
            .transpose()?
            .or(self.pid.map(Container::of_process)))
    }
}
