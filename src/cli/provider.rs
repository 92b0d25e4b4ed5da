//! `provider`.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use rustix::termios::{self, LocalModes, OptionalActions};
use serde_json::json;

use super::{Context, policy::edited, table};
use crate::{
    credentials::{KeyLocation, Profile, Registry, Secret, Supply},
    policy::{Action, NewRule},
};

#[derive(Subcommand)]
pub enum Provider {
    /// Add a key, or replace one; it is read from standard input
    Add(Box<Add>),
    /// Name the providers that have keys
    List,
    /// Forget a key
    Remove { name: String },
}

#[derive(Args)]
#[command(
    after_help = "Built in: anthropic, brave, gemini, github, openai, perplexity, slack, slack-app, telegram.

Examples:
  openshell provider add anthropic
  openshell provider add github --from-command 'gh auth token'
  openshell provider add acme --env ACME_KEY --host api.acme.example --header X-Api-Key < key.txt

A sandbox gets it by `providers: [anthropic]` in its policy."
)]
pub struct Add {
    name: String,
    /// The variable that holds the placeholder inside
    #[arg(long, value_name = "VAR")]
    env: Vec<String>,
    /// A host that is sent the key
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Vec<String>,
    /// The header that carries it [default: Authorization]
    #[arg(long, value_name = "NAME")]
    header: Vec<hyper::header::HeaderName>,
    /// It is the user or the password of Basic authentication
    #[arg(long)]
    basic: bool,
    /// It is this value of the query
    #[arg(long, value_name = "NAME")]
    query: Vec<String>,
    /// It follows this start of the path
    #[arg(long, value_name = "START")]
    path: Vec<String>,
    /// Store nothing: take it from the gateway's environment
    #[arg(long, value_name = "VAR", num_args = 0..=1, conflicts_with = "from_command")]
    from_env: Option<Option<String>>,
    /// Store nothing: take the first line that this shell command prints
    #[arg(long, value_name = "COMMAND")]
    from_command: Option<String>,
    /// Caught, so that no usage message repeats it.
    #[arg(hide = true)]
    stray: Vec<String>,
}

pub fn dispatch(context: &Context, command: Provider) -> Result<u8> {
    match command {
        Provider::List => list(context),
        Provider::Add(arguments) => {
            add(context, &arguments)?;
            let name = &arguments.name;
            edited(context, &format!("added the provider {name}"))?;
            let advice = format!("; to give it to a sandbox, put `providers: [{name}]` in its policy");
            let advice = if is_used(context, name)? { "" } else { &advice };
            context.print(&json!({ "provider": name, "added": true }), || format!("added {name}{advice}"))
        }
        Provider::Remove { name } => {
            Registry::remove(&context.home, &name)?;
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

/// Whether a policy names the provider. One that has errors might.
fn is_used(context: &Context, name: &str) -> Result<bool> {
    let set = context.folder()?.load().set;
    Ok(set.is_none_or(|set| {
        set.sandboxes.values().flat_map(|policy| &policy.providers).any(|item| item.name == name)
    }))
}

fn add(context: &Context, arguments: &Add) -> Result<()> {
    ensure!(
        arguments.stray.is_empty(),
        "give the key on standard input: other users can read a command line"
    );
    ensure!(
        arguments.path.iter().all(|start| start.starts_with('/')),
        "--path takes the start of a path, such as /bot"
    );
    // After `--from-env $KEY` the key would be listed, and named in errors that the sandbox reads.
    let is_name = |name: &String| {
        let usual = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        (name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(usual))
            || std::env::var_os(name).is_some()
    };
    ensure!(
        arguments.from_env.iter().flatten().all(is_name),
        "--from-env takes a variable's name, not its value"
    );
    let mut profile = Registry::load(&context.home)?.profile(&arguments.name).unwrap_or_default();
    let hosts = arguments.host.iter().map(|host| {
        NewRule::parse(Action::Allow, host).map(|rule| (rule.host, *rule.ports.ranges()[0].start()))
    });
    let places = (arguments.header.iter().map(|name| KeyLocation::Header(name.to_string())))
        .chain(arguments.basic.then_some(KeyLocation::Basic))
        .chain(arguments.query.iter().cloned().map(KeyLocation::Query))
        .chain(arguments.path.iter().cloned().map(KeyLocation::Path));
    replace(&mut profile.variables, arguments.env.clone());
    replace(&mut profile.hosts, hosts.collect::<Result<_>>()?);
    replace(&mut profile.places, places.collect());
    if profile.places.is_empty() {
        profile.places.push(KeyLocation::Header("authorization".into()));
    }
    Registry::check(&arguments.name, &profile)?;
    let supply = match (&arguments.from_env, &arguments.from_command) {
        (Some(variable), _) => Supply::Env(variable.clone().unwrap_or(profile.variables[0].clone())),
        (_, Some(command)) => Supply::Command(command.clone()),
        _ => Supply::Stored(Secret::pasted(&read_key(&arguments.name).context("reading the key")?)?),
    };
    Registry::add(&context.home, &arguments.name, profile, supply)
}

fn replace<T>(list: &mut Vec<T>, given: Vec<T>) {
    if !given.is_empty() {
        *list = given;
    }
}

/// At a terminal, one line that is not shown.
fn read_key(name: &str) -> io::Result<String> {
    let input = io::stdin();
    if !input.is_terminal() {
        return io::read_to_string(input.take(1 << 16));
    }
    let (saved, mut line) = (termios::tcgetattr(&input)?, String::new());
    let mut quiet = saved.clone();
    quiet.local_modes = (quiet.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    termios::tcsetattr(&input, OptionalActions::Now, &quiet)?;
    eprint!("key for {name}: ");
    let read = input.read_line(&mut line);
    termios::tcsetattr(&input, OptionalActions::Flush, &saved)?;
    read.map(|_| line)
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
    let entries: Vec<_> = entries.collect();
    let objects = entries.iter().map(|(name, variables, hosts, source)| json!({ "name": name, "env": variables, "hosts": hosts, "source": source }));
    context.print(&objects.collect::<Vec<_>>(), || match entries.is_empty() {
        true => format!("no keys yet; `openshell provider add NAME` knows {}", Profile::BUILT_IN.join(", ")),
        false => table(
            "",
            entries.iter().map(|(name, variables, hosts, source)| {
                [name.to_string(), variables.join(" "), source.clone(), hosts.join(" ")]
            }),
        ),
    })
}
