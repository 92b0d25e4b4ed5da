//! Arguments and printing, and nothing else.

mod approvals;
mod args;
mod changes;
mod container;
mod ecosystems;
mod edit;
mod flags;
mod gateway;
mod import;
mod inside;
mod logs;
mod pager;
mod policy;
mod project;
mod provider;
mod rules;
mod run;
mod runs;
mod show;
mod undo;
mod upkeep;
mod watch;

use std::{
    ffi::{OsStr, OsString},
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context as _, Result, ensure};
use args::Command;
pub use args::{Cli, CommandLine};
use clap::{CommandFactory, Parser};
use serde::Serialize;

use crate::{
    config::{Home, Settings},
    history::History,
    jailer::{self, Jailer},
    os::{
        logging,
        privilege::{Account, is_root},
        text::printable,
    },
    policy::Folder,
    policy_store::with_providers,
    sandbox::{Refused, setup::signing},
    tools::presets,
    yaml::Problems,
};

/// Like `println!`, but a closed pipe is an error and not a panic.
macro_rules! say {
    ($($argument:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($argument)*)))?
    };
}

use say;

struct Context {
    home: Home,
    json: bool,
    /// `--policy`.
    policy_file: Option<std::path::PathBuf>,
}

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let failure = || failure_status(&words);
    let result = match &words[..] {
        [name, arguments @ ..] if name == signing::HELPER => signing::helper(arguments).map(|()| 0),
        [_, flag, address] if flag == "__jailer" => {
            jailer::root::main(&address.to_string_lossy()).map(|()| 0)
        }
        [_, flag] if flag == "__rootless-jailer" => jailer::root::rootless_main().map(|()| 0),
        [_, flag] if flag == jailer::mount_source::FLAG => jailer::mount_source::main().map(|()| 0),
        [_, flag, allowed, denied] if flag == "__probe" => probe(allowed, denied),
        _ => match Cli::try_parse_from(&words) {
            Ok(cli) => dispatch(cli),
            Err(error) => {
                error.print().map(|()| if error.use_stderr() { failure() } else { 0 }).map_err(Into::into)
            }
        },
    };
    ExitCode::from(result.unwrap_or_else(|error| report(&error).unwrap_or_else(failure)))
}

/// As `env` does, `run` and `exec` keep the low statuses for the command.
fn failure_status(words: &[OsString]) -> u8 {
    let parsed = Cli::command().ignore_errors(true).try_get_matches_from(words).unwrap_or_default();
    if matches!(parsed.subcommand_name(), Some("run" | "exec")) { 125 } else { 2 }
}

fn probe(allowed: &OsStr, denied: &OsStr) -> Result<u8> {
    crate::tools::doctor::probe(allowed.to_string_lossy().parse()?, denied.to_string_lossy().parse()?)
        .map(|()| 0)
}

fn dispatch(cli: Cli) -> Result<u8> {
    flags::check(&cli)?;
    let usual_level = matches!(cli.command, Command::Serve(_)).then_some(tracing::Level::INFO);
    logging::wanted_level()?.or(usual_level).into_iter().for_each(logging::start);
    if crate::sandbox::inside::is_inside() || matches!(cli.command, Command::Why | Command::Request(_)) {
        // These use no home, and a run may have no HOME.
        let context = Context { home: Home { root: Default::default() }, json: cli.json, policy_file: None };
        return inside::dispatch(&context, cli.command);
    }
    let context = Context { home: Home::locate()?, json: cli.json, policy_file: cli.policy };
    // The others need no home, or have a jailer to start before they may give up root.
    use Command::{Attach, Cleanup, Completions, Detach, Hook, Run, Runtime};
    if !matches!(
        cli.command,
        Command::Provider(provider::Provider::Login { .. })
            | Run(_)
            | Attach(_)
            | Detach(_)
            | Hook(_)
            | Runtime(_)
            | Cleanup { .. }
            | Completions { .. }
    ) {
        context.enter()?;
    }
    match cli.command {
        Command::Run(arguments) => run::run(&context, arguments),
        Command::Exec(arguments) => run::exec(&context, arguments),
        Command::Publish { port, which } => run::publish(&context, port, &which),
        Command::Unpublish { port, which } => run::unpublish(&context, port, &which),
        Command::Runs { last } => runs::list(&context, last),
        Command::Kill { run } => runs::kill(&context, &run),
        Command::Changes(arguments) => changes::show(&context, &arguments),
        Command::Undo(arguments) => undo::undo(&context, &arguments),
        Command::Attach(arguments) => container::attach(&context, &arguments),
        Command::Detach(which) => container::detach(&context, &which),
        Command::Hook(arguments) => container::hook(context, arguments),
        Command::Runtime(arguments) => container::runtime(&context, &arguments),
        Command::Serve(arguments) => gateway::serve(&context, arguments),
        Command::Status => gateway::status(&context),
        Command::Stop { force } => gateway::stop(&context, force),
        Command::Dashboard { view } => gateway::dashboard(&context, view),
        Command::Policy { sandbox, command } => policy::dispatch(&context, sandbox.as_deref(), command),
        Command::Trust { yes } => project::trust(&context, yes),
        Command::Accept(arguments) => project::accept(&context, &arguments),
        Command::Approvals(command) => approvals::dispatch(&context, command),
        command @ (Command::Why | Command::Request(_)) => inside::dispatch(&context, command),
        Command::Provider(command) => provider::dispatch(&context, command),
        Command::Logs(arguments) => logs::show(&context, &arguments),
        Command::Doctor => upkeep::doctor(&context),
        Command::Cleanup { dry_run, yes } => upkeep::cleanup(&context, dry_run, yes),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "openshell", &mut script);
            say!("{}", String::from_utf8(script)?);
            Ok(0)
        }
    }
}

/// Prints an error, and returns the exit status if it calls for a particular one.
fn report(error: &anyhow::Error) -> Option<u8> {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        && error.chain().count() == 1
    {
        return Some(141);
    }
    let text = match error.downcast_ref::<Problems>() {
        Some(problems) if error.to_string() == problems.to_string() => problems.to_string(),
        Some(problems) => format!("{problems}\n\nopenshell: {error}"),
        None => format!("openshell: {error:#}"),
    };
    text.lines().for_each(|line| eprintln!("{}", printable(line)));
    error.downcast_ref::<Refused>().map(|refused| refused.0 as u8)
}

impl Context {
    /// The home's owner, when root is using another user's home.
    fn other_owner(&self) -> Result<Option<Account>> {
        let owner = Some(self.home.owner()).filter(|owner| is_root() && *owner != 0);
        owner
            .map(|uid| Account::named(&uid.to_string()))
            .transpose()
            .with_context(|| format!("finding the owner of {}", self.home.root.display()))
    }

    /// Becomes the home's owner, so that all in it stays theirs, and sets it up on first use.
    fn enter(&self) -> Result<()> {
        self.other_owner()?.map_or(Ok(()), |owner| owner.assume())?;
        self.home.create()?;
        if self.policy_file.is_some() { Ok(()) } else { presets::first_use(&self.home) }
    }

    /// `enter`, for a command that will need root. Root that is about to become another user starts the jailer now.
    fn enter_with_jailer(&self) -> Result<impl FnOnce() -> Result<Jailer> + use<>> {
        let early = self.other_owner()?.map(|_| Jailer::start()).transpose()?;
        self.enter()?;
        Ok(|| early.map_or_else(Jailer::start, Ok))
    }

    fn history(&self) -> Result<History> {
        Ok(History::new(&self.home, Settings::load(&self.home)?.history))
    }

    fn folder(&self) -> Result<Folder> {
        let file = self.policy_file.as_deref().map(Folder::of_file).transpose()?;
        Ok(with_providers(&self.home, file.unwrap_or(Folder::new(&self.home.policies()))))
    }

    /// Prints the value with `--json`, and otherwise the text, if there is any.
    fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<u8> {
        let text = if self.json {
            crate::os::text::printable_json(value)?
        } else {
            text().lines().map(printable).collect::<Vec<_>>().join("\n")
        };
        if !text.is_empty() {
            say!("{text}");
        }
        Ok(0)
    }
}

/// Fails, saying `otherwise`, unless the user answers yes or has passed `--yes`.
fn confirm(yes: bool, question: &str, otherwise: &str) -> Result<()> {
    if !yes {
        ensure!(io::stdin().is_terminal(), "{otherwise}; with no terminal to ask at, pass --yes");
        eprint!("{question} [y/N] ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "{otherwise}");
    }
    Ok(())
}

/// Asks at the terminal, where the answer is yes unless the user says otherwise.
fn offer(question: &str) -> bool {
    eprint!("{question} [Y/n] ");
    let answer = io::stdin().lines().next().and_then(Result::ok);
    answer.is_some_and(|answer| ["", "y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

/// Prints a note on standard error.
fn note(text: &str) {
    eprintln!("openshell: {}", printable(text));
}

/// Whether standard output is a terminal whose user wants colour.
fn has_colour() -> bool {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    io::stdout().is_terminal() && !is_refused
}

/// In the user's time zone, with the date unless it is today.
fn local_time(time: jiff::Timestamp) -> String {
    let zone = jiff::tz::TimeZone::system();
    let is_today = zone.to_datetime(time).date() == zone.to_datetime(jiff::Timestamp::now()).date();
    zone.to_datetime(time).strftime(if is_today { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

/// Rows in aligned columns.
fn table<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(48)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .filter(|(_, width)| *width > 0)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
    };
    rows.iter().map(|row| format!("{indent}{}\n", line(row).trim_end())).collect()
}
