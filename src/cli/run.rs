//! `run`, `exec`, `publish` and `unpublish`.

use std::{collections::BTreeMap, ffi::OsString};

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};

use super::{
    Context,
    args::{CommandLine, Exec, Run, Which},
    say, table,
};
use crate::{
    config::{Home, Settings},
    credentials::Agent,
    jailer::{Jailer, protocol::Backend, run_id},
    os::{
        Traced,
        privilege::{Account, effective_uid, is_root},
        text::{counted, printable},
    },
    policy::Folder,
    policy_store::with_providers,
    sandbox::backend::{self, Candidate},
    sandbox::detach::{Detached, Outcome, detach},
    sandbox::{self, Choice, Exit, Finished, Options, Publish, TemporaryHome},
    workload::{Denial, Summary},
};

/// How many destinations the closing summary names.
const LISTED: usize = 8;

/// Sets up the home of `provider login`, and returns the policy that takes the place of the user's.
type PrepareHome<'a> = dyn Fn(&Home) -> Result<Folder> + 'a;

pub fn run(context: &Context, arguments: Run) -> Result<u8> {
    let id = run_id::new();
    if !arguments.detach {
        return run_here(context, arguments, id, None);
    }
    let output = context.history()?.output_file(&id);
    let in_background = |detached| {
        run_here(context, arguments, id.clone(), Some(detached))
            .unwrap_or_else(|error| super::report(&error).unwrap_or(125))
    };
    match detach(&output, context.other_owner()?, in_background)? {
        Outcome::Started(notes) => {
            notes.iter().for_each(|text| super::note(text));
            say!("{id}");
            Ok(0)
        }
        Outcome::Failed(status, printed) => {
            Ok(std::io::Write::write_all(&mut std::io::stderr(), &printed).map(|()| status)?)
        }
    }
}

fn run_here(context: &Context, arguments: Run, id: String, detached: Option<Detached>) -> Result<u8> {
    let fail_on_deny = arguments.fail_on_deny;
    let (Finished { exit, summary }, throwaway) = launch(context, arguments, id, detached, None)?;
    drop(throwaway);
    let denied = summary.denied() > 0;
    if fail_on_deny && exit == Exit::Status(0) && (denied || summary.partial) {
        let doubt =
            if denied { "" } else { ": the gateway went down during the run, so a denial may be missing" };
        eprintln!("openshell: failing because of --fail-on-deny{doubt}");
        return Ok(1);
    }
    exit.imitate()
}

/// Runs a command and prints its denials. A run of `provider login`, or with `--policy`, has a home of its own, which is
/// returned.
pub fn launch(
    context: &Context,
    arguments: Run,
    id: String,
    detached: Option<Detached>,
    sign_in: Option<&PrepareHome>,
) -> Result<(Finished, Option<TemporaryHome>)> {
    let owner = context.other_owner()?;
    let account = match (arguments.user.as_deref().map(Account::named).transpose()?, &owner) {
        (Some(user), Some(owner)) if user.uid != owner.uid => {
            bail!("{} belongs to {}, not to {}", context.home.root.display(), owner.name, user.name)
        }
        (Some(user), _) if is_root() => user,
        (Some(user), _) if user.uid != Account::current()?.uid => bail!("only root can use --user"),
        (_, owner) => owner.clone().map_or_else(Account::current, Ok)?,
    };
    let backend = enter(context, owner.is_some(), &account)?;
    let is_apart = context.policy_file.is_some() || sign_in.is_some();
    let throwaway = is_apart.then(|| TemporaryHome::new(&context.home)).transpose()?;
    let folder = match sign_in.zip(throwaway.as_ref()) {
        Some((prepare, throwaway)) => with_providers(&context.home, prepare(&throwaway.0)?),
        None => context.folder()?,
    };
    let own_gateway = [
        "--listen".into(),
        "127.0.0.1:0".into(),
        format!("--policy={}", folder.path.join(&folder.main).display()),
    ];
    let (command, variables) = arguments.command.split()?;
    let options = Options {
        id,
        history: context.history()?,
        detached,
        sandbox: arguments.sandbox,
        audit: arguments.audit,
        publish: arguments.publish,
        binds: arguments.bind,
        variables,
        account,
        command,
        gateway_arguments: if throwaway.is_some() { own_gateway.into() } else { Vec::new() },
        other_home: throwaway.as_ref().map(|_| context.home.clone()),
        signs_in: sign_in.is_some(),
        agent: arguments.agent,
        offer_login,
    };
    let home = throwaway.as_ref().map_or(&context.home, |throwaway| &throwaway.0);
    let finished = sandbox::run(home, &folder, options, backend)?;
    // Before it has signed in, an agent sends reports that are denied. They matter only if the sign-in fails.
    if sign_in.is_none() || finished.exit != Exit::Status(0) {
        std::io::Write::write_all(&mut std::io::stderr(), describe(&finished.summary).as_bytes())
            .traced("printing the summary");
    }
    Ok((finished, throwaway))
}

pub fn exec(context: &Context, arguments: Exec) -> Result<u8> {
    let (command, variables) = arguments.command.split()?;
    sandbox::exec(&context.home, arguments.which.choice(), command, variables)?.imitate()
}

pub fn publish(context: &Context, port: Publish, which: &Which) -> Result<u8> {
    sandbox::publish(&context.home, which.choice(), port)?;
    context
        .print(&port, || format!("{} leads to port {} inside, until the run ends", port.outside, port.inside))
}

pub fn unpublish(context: &Context, port: Publish, which: &Which) -> Result<u8> {
    let closed = sandbox::unpublish(&context.home, which.choice(), port)?;
    context.print(&closed, || closed.iter().map(|port| format!("{} is closed\n", port.outside)).collect())
}

/// `Context::enter`, with the jailer started before or after it, as its back end needs.
fn enter(context: &Context, changes_user: bool, account: &Account) -> Result<Candidate> {
    let setting = Settings::load(&context.home)?.capture;
    if backend::preferred(setting) == Backend::Ebpf {
        let started = changes_user.then(Jailer::start).transpose()?;
        context.enter()?;
        return Ok(Candidate::Ebpf(started));
    }
    context.enter()?;
    if account.uid != effective_uid() {
        bail!(
            "`--user` in root's own OpenShell home needs eBPF: remove `capture: rootless` from config.yaml"
        );
    }
    Candidate::rootless(setting)
}

/// Returns whether the user has signed in.
fn offer_login(agent: &Agent) -> bool {
    let (name, is_attended) = (agent.name, std::io::stdin().is_terminal() && std::io::stderr().is_terminal());
    super::note(&format!(
        "{name} has no key or login here: a run never gets the one on your host → openshell provider login {name}"
    ));
    if !is_attended {
        return false;
    }
    super::offer("Sign in now, once for every project?")
        && std::env::current_exe()
            .and_then(|openshell| {
                std::process::Command::new(openshell).args(["provider", "login", name]).status()
            })
            .is_ok_and(|status| status.success())
}

pub(super) fn denial_row(denial: &Denial) -> [String; 4] {
    let times = if denial.count > 1 { format!("×{}", denial.count) } else { String::new() };
    [denial.destination.clone(), times, denial.rule.clone(), format!("→ {}", denial.hint)]
}

fn describe(summary: &Summary) -> String {
    let mut text = String::new();
    if !summary.denials.is_empty() {
        let rows = summary.denials.iter().take(LISTED).map(denial_row);
        text = format!("openshell: denied\n{}", table("  ", rows));
    }
    let others = summary.others + summary.denials.iter().skip(LISTED).map(|denial| denial.count).sum::<u64>();
    if others > 0 {
        text += &format!("  and {others} more: openshell logs policy --denied\n");
    }
    for (destination, why) in &summary.undelivered {
        text += &format!(
            "openshell: not all that was written to {destination} was delivered: {}\n",
            printable(why)
        );
    }
    if summary.audited > 0 {
        text += &format!(
            "openshell: audit mode let {} through: openshell policy suggest\n",
            counted(summary.audited as usize, "unlisted connection")
        );
    }
    text
}

impl CommandLine {
    /// The command, or else the user's shell, and the variables to set.
    pub fn split(mut self) -> Result<(Vec<OsString>, BTreeMap<OsString, OsString>)> {
        if self.words.is_empty() {
            self.words.push(
                std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into()),
            );
        }
        let variable = |text: &String| {
            let (name, value) = text
                .split_once('=')
                .map_or((text.as_str(), None), |(name, value)| (name, Some(value.into())));
            let value = value.or_else(|| std::env::var_os(name)).filter(|_| !name.is_empty());
            ensure!(value.is_some(), "--env {text}: write it as NAME=VALUE, or name a variable that is set");
            Ok((name.into(), value.unwrap_or_default()))
        };
        Ok((self.words, self.env.iter().map(variable).collect::<Result<_>>()?))
    }
}

impl Which {
    fn choice(&self) -> Choice<'_> {
        Choice { run: self.run.as_deref(), sandbox: self.sandbox.as_deref() }
    }
}
