//! Refuses a shared flag on a command that has no use for it, so that none is ignored.

use anyhow::{Result, ensure};

use super::args::{Approvals, Cli, Command, Policy, Preset};

pub fn check(cli: &Cli) -> Result<()> {
    ensure!(
        cli.policy.is_none() || takes_policy_file(&cli.command),
        "this command does not read a policy file of your choice, so it takes no --policy"
    );
    ensure!(!cli.json || prints_json(&cli.command), "this command prints no report, so it takes no --json");
    if let Command::Policy { sandbox: Some(_), command } = &cli.command {
        ensure!(
            is_for_one_sandbox(command),
            "this command is not about one sandbox, so it takes no --sandbox"
        );
    }
    Ok(())
}

fn takes_policy_file(command: &Command) -> bool {
    match command {
        Command::Run(_) | Command::Serve(_) | Command::Doctor => true,
        Command::Policy { command, .. } => !matches!(
            command,
            Policy::Reload
                | Policy::Show { active: true }
                | Policy::Import { .. }
                | Policy::Schema
                | Policy::Preset(_)
        ),
        _ => false,
    }
}

fn prints_json(command: &Command) -> bool {
    !matches!(
        command,
        Command::Run(_)
            | Command::Exec(_)
            | Command::Serve(_)
            | Command::Approvals(Approvals::Watch)
            | Command::Runtime(_)
            | Command::Completions { .. }
    )
}

fn is_for_one_sandbox(command: &Policy) -> bool {
    !matches!(
        command,
        Policy::Validate | Policy::Reload | Policy::Test | Policy::Schema | Policy::Preset(Preset::List)
    )
}
