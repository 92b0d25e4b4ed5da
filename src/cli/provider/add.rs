//! `provider add`.

use std::{
    io::{self, IsTerminal, Read},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::{
    cli::{Context, note},
    config::Launcher,
    credentials::{KeyLocation, Profile, Registry, Secret, Supply, aws},
    net::Target,
    os::program,
    policy::{Action, NewRule},
};

const GH: &str = "gh auth token";

#[derive(Args)]
#[command(
    after_help = "Built in: anthropic, aws, brave, deepseek, gemini, github, groq, mistral, openai, openrouter, perplexity, slack,
slack-app, telegram, xai.

Examples:
  openshell provider add anthropic
  openshell provider add github
  openshell provider add aws --region eu-west-1 --bucket my-data --from-command 'aws configure export-credentials'
  openshell provider add work --registry https://packages.example.com/npm/
  openshell provider add acme --env ACME_KEY --host api.acme.example --header X-Api-Key < key.txt

The presets take the keys of their own hosts. Any other sandbox gets one by `providers: [NAME]` in its policy."
)]
pub struct Add {
    pub name: String,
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
    /// It is this field of a form in the body
    #[arg(long, value_name = "NAME")]
    form: Vec<String>,
    /// A private package registry, whose downloads are given the key
    #[arg(long, value_name = "URL")]
    registry: Vec<String>,
    /// The registry takes the key as this user's password, and not as a Bearer token
    #[arg(long, value_name = "NAME", requires = "registry")]
    user: Option<String>,
    /// For aws: the region of Bedrock and of the buckets [default: $AWS_REGION]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// For aws: an S3 bucket of yours
    #[arg(long, value_name = "NAME")]
    bucket: Vec<String>,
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

pub fn add(context: &Context, arguments: &Add) -> Result<()> {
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
    let profile = profile(context, arguments)?;
    let supply = match (&arguments.from_env, &arguments.from_command) {
        (Some(variable), _) => Supply::Env(
            variable
                .as_ref()
                .or(profile.variables.first())
                .context("give --from-env a variable's name")?
                .clone(),
        ),
        (_, Some(command)) => Supply::Command(command.clone()),
        _ if arguments.name == "github" && accepts_gh(context) => Supply::Command(GH.into()),
        _ if profile.signs() && io::stdin().is_terminal() => {
            Supply::Stored(aws::parse_key(&(read_key("access key id")? + &read_key("secret access key")?))?)
        }
        _ => {
            let text = read_key(&format!("key for {}", arguments.name))?;
            let other_way = if arguments.name == "github" { format!("'{GH}'") } else { "COMMAND".into() };
            ensure!(
                !text.trim().is_empty(),
                "the key is empty; give it on standard input, or use --from-command {other_way}"
            );
            Supply::Stored(if profile.signs() { aws::parse_key(&text) } else { Secret::pasted(&text) }?)
        }
    };
    let before = Registry::load(&context.home)?;
    let before = before.supply(&arguments.name).and(before.profile(&arguments.name)).unwrap_or_default();
    let dropped = before.hosts.iter().filter(|host| !profile.hosts.contains(host));
    let dropped: Vec<_> = dropped.map(|(host, _)| host.to_string()).collect();
    if let Some(error) = Registry::add(&context.home, &arguments.name, profile, supply)? {
        note(&format!(
            "the command gives no key now: {error:#}; until it does, requests that need the key fail"
        ));
    }
    if !dropped.is_empty() {
        note(&format!(
            "the key is no longer sent to {}; name all hosts and buckets in one command",
            dropped.join(", ")
        ));
    }
    Ok(())
}

/// The one that the provider has, with what the flags replace.
fn profile(context: &Context, arguments: &Add) -> Result<Profile> {
    let mut profile = Registry::load(&context.home)?.profile(&arguments.name).unwrap_or_default();
    let hosts = arguments.host.iter().map(|host| {
        NewRule::parse(Action::Allow, host).map(|rule| (rule.host, *rule.ports.ranges()[0].start()))
    });
    let mut hosts = hosts.collect::<Result<Vec<_>>>()?;
    let mut places: Vec<_> = (arguments.header.iter().map(|name| KeyLocation::Header(name.to_string())))
        .chain(arguments.basic.then_some(KeyLocation::Basic))
        .chain(arguments.query.iter().cloned().map(KeyLocation::Query))
        .chain(arguments.form.iter().cloned().map(KeyLocation::Form))
        .chain(arguments.path.iter().cloned().map(KeyLocation::Path))
        .collect();
    for url in &arguments.registry {
        let url: hyper::Uri = url.parse().context("--registry takes an https:// URL")?;
        let authority = url
            .authority()
            .filter(|authority| url.scheme_str() == Some("https") && !authority.as_str().contains('@'));
        let target = Target::parse(
            authority.context("--registry takes an https:// URL, with no user or password")?.as_str(),
            443,
        )?;
        let folder = format!("{}/", url.path().trim_end_matches('/'));
        let host = (target.host.into(), target.port);
        hosts.extend((!hosts.contains(&host)).then_some(host));
        let bearer = KeyLocation::Header("authorization".into());
        places.extend([
            KeyLocation::Registry { folder, user: arguments.user.clone() },
            bearer,
            KeyLocation::Basic,
        ]);
    }
    let has_flags = arguments.region.is_some() || !arguments.bucket.is_empty();
    if has_flags || (arguments.name == aws::NAME && profile == Profile::default()) {
        let region = arguments
            .region
            .clone()
            .or(std::env::var("AWS_REGION").or(std::env::var("AWS_DEFAULT_REGION")).ok());
        profile = Profile::aws(&region.context("an AWS key needs --region")?, &arguments.bucket)?;
        profile.hosts.append(&mut hosts);
    }
    replace(&mut profile.variables, arguments.env.clone());
    replace(&mut profile.hosts, hosts);
    replace(&mut profile.places, places);
    if profile.places.is_empty() {
        profile.places.push(KeyLocation::Header("authorization".into()));
    }
    Registry::check(&arguments.name, &profile).map(|()| profile)
}

/// At a terminal, offers the token that GitHub's CLI has, if that is installed and signed in.
fn accepts_gh(context: &Context) -> bool {
    let has_token = || {
        let mut command = Launcher::from_environment(&context.home).shell(GH).ok()?;
        Some(program::output(&mut command, &[], Duration::from_secs(10)).ok()?.status.success())
    };
    if !io::stdin().is_terminal() || has_token() != Some(true) {
        return false;
    }
    crate::cli::offer(&format!("Use the token of `{GH}`? Nothing is stored."))
}

fn replace<T>(list: &mut Vec<T>, given: Vec<T>) {
    if !given.is_empty() {
        *list = given;
    }
}

/// At a terminal, one line that is not shown.
fn read_key(prompt: &str) -> Result<String> {
    read_unseen(prompt).context("reading the key")
}

fn read_unseen(prompt: &str) -> io::Result<String> {
    let input = io::stdin();
    if !input.is_terminal() {
        return io::read_to_string(input.take(1 << 16));
    }
    let (saved, mut line) = (termios::tcgetattr(&input)?, String::new());
    let mut quiet = saved.clone();
    quiet.local_modes = (quiet.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    termios::tcsetattr(&input, OptionalActions::Now, &quiet)?;
    eprint!("{prompt}: ");
    let read = input.read_line(&mut line);
    termios::tcsetattr(&input, OptionalActions::Flush, &saved)?;
    read.map(|_| line)
}
