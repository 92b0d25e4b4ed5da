//! The command line.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand};

use super::container;
use crate::{
    authorize::Scope,
    config::Settings,
    net::Target,
    policy::{graphql_field, repository_name},
    sandbox::{Publish, view::Bind},
};

#[derive(Parser)]
#[command(
    name = "openshell",
    version,
    about,
    after_help = "Examples:
  openshell run -- claude                 run an agent under the default policy
  openshell undo                          put back what the last run changed
  openshell logs policy --denied          see what was denied
  openshell policy allow example.com      allow it, with no restart
  openshell dashboard                     print the dashboard's address

Policies are in ~/.openShell/policies, or under $OPENSHELL_HOME."
)]
pub struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Use this policy file, and not those in the OpenShell home
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) policy: Option<PathBuf>,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command, or a shell, confined by a policy
    Run(Run),
    /// Run a second command in a run that is under way
    Exec(Exec),
    /// Open one more port into a run that is under way
    #[command(after_help = "Example:\n  openshell publish 1455    let a browser reach a sign-in callback")]
    Publish {
        #[arg(value_name = "[ADDR:]PORT[:INSIDE]")]
        port: Publish,
        #[command(flatten)]
        which: Which,
    },
    /// Close a published port, and its connections
    Unpublish {
        #[arg(value_name = "[ADDR:]PORT")]
        port: Publish,
        #[command(flatten)]
        which: Which,
    },
    /// List the runs, past and present
    Runs {
        /// How many past ones to show
        #[arg(long, value_name = "N", default_value_t = 20)]
        last: usize,
    },
    /// End a run: its command gets SIGTERM, and 5 s later all that is left is killed
    Kill {
        /// The start of its id
        run: String,
    },
    /// Show what a run changed
    Changes(super::changes::Changes),
    /// Put back what a run changed, after showing the plan
    Undo(super::undo::Undo),
    /// Put a running container under a sandbox's network policy
    Attach(container::Attach),
    /// Give an attached container its own network back
    Detach(container::Which),
    /// Attach a container as it starts: an OCI hook, for Podman
    Hook(container::Hook),
    /// Attach a container as it starts: an OCI runtime, for Docker
    Runtime(container::Runtime),
    /// Check, show and change the policy
    Policy {
        /// The sandbox, if not that of main.yaml
        #[arg(long, global = true, value_name = "NAME")]
        sandbox: Option<String>,
        #[command(subcommand)]
        command: Policy,
    },
    /// Accept this project's .openshell.yaml, after seeing the access that it adds
    Trust {
        /// Don't ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Show the changes that were held back from the host, such as hooks, and release them
    Accept(super::project::Accept),
    /// Answer the connections and commands that an `ask` rule holds
    #[command(subcommand, after_help = "Example:\n  openshell approvals allow 7 --always")]
    Approvals(Approvals),
    /// Inside a run: list what it has been denied, and by which rule
    Why,
    /// Inside a run: ask its owner for a host or a path, and wait for the answer
    Request(super::inside::Request),
    /// Keep keys that a sandbox uses and never sees
    #[command(subcommand)]
    Provider(super::provider::Provider),
    /// Show the log of decisions, the commands that a run executed, or a detached run's output
    Logs(super::logs::Logs),
    /// Print the dashboard's address, signed in
    Dashboard {
        /// With a token that can only view, and works from any origin
        #[arg(long)]
        view: bool,
    },
    /// Show the gateway, its runs and its health
    Status,
    /// Run the gateway in the foreground
    #[command(after_help = "Example:\n  openshell serve --proxy 127.0.0.1:3128")]
    Serve(Serve),
    /// Stop the gateway
    Stop {
        /// Even while it has runs, which then end
        #[arg(long)]
        force: bool,
    },
    /// Check this machine, and try a throwaway sandbox
    Doctor,
    /// Remove what a crash left; never policies, keys or logs
    Cleanup {
        /// Only print the plan
        #[arg(long)]
        dry_run: bool,
        /// Don't ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Print a completion script
    #[command(after_help = "Example:\n  source <(openshell completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Default)]
#[command(after_help = "Examples:
  openshell run -- claude
  openshell run --audit -- ./agent.py
  openshell run --publish 18789 -- openclaw gateway
  openshell run --bind ~/data:/data:r --env MODE=test -- make
  openshell run --policy ci/policy.yaml --fail-on-deny -- npm test

It exits as the command does. Its own failures are 125; 126 and 127 mean that the command can't be run or found.")]
pub struct Run {
    /// The sandbox, if not that of main.yaml
    #[arg(long, value_name = "NAME")]
    pub sandbox: Option<String>,
    /// Apply this agent's profile, though the command is another, such as a shell
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Let through, and log, the connections that only the default would deny; note the files that are missed
    #[arg(long)]
    pub audit: bool,
    /// Run it in the background, keep its output, and print its id
    #[arg(long, short)]
    pub detach: bool,
    /// Exit with 1 if the command succeeds but something was denied
    #[arg(long)]
    pub fail_on_deny: bool,
    /// Carry a port of the host's loopback, or of ADDR, into the run
    #[arg(long, value_name = "[ADDR:]PORT[:INSIDE]")]
    pub publish: Vec<Publish>,
    /// Show one more path; MODE is r, rw or w
    #[arg(long, value_name = "PATH[:INSIDE][:MODE]")]
    pub bind: Vec<Bind>,
    /// Run the command as this user (root only)
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    #[command(flatten)]
    pub command: CommandLine,
}

#[derive(Args)]
#[command(after_help = "Example:\n  openshell exec -- openclaw status")]
pub struct Exec {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub command: CommandLine,
}

#[derive(Args, Default)]
pub struct CommandLine {
    /// Set a variable, whatever the policy says; K alone passes yours
    #[arg(long, value_name = "K=V")]
    pub env: Vec<String>,
    #[arg(trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    pub words: Vec<OsString>,
}

#[derive(Args)]
pub struct Which {
    /// The run's id, when there are several
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
    /// Or its sandbox
    #[arg(long, value_name = "NAME", conflicts_with = "run")]
    pub sandbox: Option<String>,
}

#[derive(Args)]
pub struct Serve {
    /// The dashboard's address [default: 127.0.0.1:18700]
    #[arg(long, value_name = "ADDR", value_parser = Settings::parse_address)]
    pub listen: Option<SocketAddr>,
    /// Also serve an ordinary HTTP proxy here, under the default sandbox
    #[arg(long, value_name = "ADDR", value_parser = Settings::parse_address)]
    pub proxy: Option<SocketAddr>,
    /// Take over from a gateway that is running; its runs carry on
    #[arg(long)]
    pub replace: bool,
    #[arg(long, hide = true)]
    pub detached: bool,
}

#[derive(Subcommand)]
pub enum Policy {
    /// Report every problem in the policy files
    #[command(after_help = "Example:\n  openshell policy validate --policy ci/policy.yaml")]
    Validate,
    /// Put the files in force now (saving them does too)
    Reload,
    /// List the rules
    #[command(after_help = "Example:\n  openshell policy show --active")]
    Show {
        /// Those in force, which may differ from the files
        #[arg(long)]
        active: bool,
    },
    /// Say what would happen to a connection, a path, a variable or a command, and by which rule
    Check(Check),
    /// Allow a host, or grant a path
    #[command(after_help = "Examples:
  openshell policy allow imap.gmail.com:993 smtp.gmail.com:587
  openshell policy allow '*.slack.com'
  openshell policy allow github.com --process /usr/bin/git
  openshell policy allow github.com --ssh
  openshell policy allow mcp.example.com --path /mcp --tool 'search_*'
  openshell policy allow --path ~/data --mode rw
  openshell policy allow db.example.com:5432 --project")]
    Allow(RuleArguments),
    /// Deny a host, on every port unless one is given
    #[command(
        after_help = "Examples:\n  openshell policy deny '*.ngrok.io'\n  openshell policy deny api.github.com --method DELETE"
    )]
    Deny(RuleArguments),
    /// Allow all that a service needs, or the downloads of npm, pypi, cargo, go or maven; with no name, list them
    #[command(
        after_help = "Examples:\n  openshell policy add\n  openshell policy add gmail slack\n  openshell policy add npm pypi"
    )]
    Add {
        services: Vec<String>,
        /// Write the rules to this project's .openshell.yaml
        #[arg(long, requires = "services")]
        project: bool,
        /// Don't ask about a package ecosystem's hosts
        #[arg(long, short, requires = "services")]
        yes: bool,
    },
    /// Take back what `allow`, `deny`, `add` or an answer has written
    #[command(after_help = "Examples:
  openshell policy remove slack
  openshell policy remove imap.gmail.com:993
  openshell policy remove api.github.com --method DELETE
  openshell policy remove --path ~/data
  openshell policy remove --command 'git push origin main'")]
    #[command(mut_arg("targets", |targets| targets.required_unless_present("command")))]
    Remove {
        #[command(flatten)]
        rule: RuleArguments,
        /// An item of `commands.deny`, `ask` or `approved`
        #[arg(long, value_name = "LINE", conflicts_with_all = ["targets", "path"])]
        command: Option<String>,
    },
    /// Print rules for what was denied or audited
    #[command(after_help = "Example:\n  openshell run --audit -- ./agent.py && openshell policy suggest")]
    Suggest {
        /// Write them to includes/suggested.yaml, and list that
        #[arg(long)]
        apply: bool,
        /// Only what was last seen within this time, such as 10m or 2h
        #[arg(long, value_name = "TIME")]
        since: Option<jiff::SignedDuration>,
    },
    /// Show the access that the files gain and lose, and the past connections that would change
    #[command(
        after_help = "Examples:\n  openshell policy diff\n  openshell policy diff --against ../main/policies"
    )]
    Diff {
        /// Compare with this folder or file, and not with the policy in force
        #[arg(long, value_name = "DIR")]
        against: Option<PathBuf>,
    },
    /// Check the expectations in the policy's `tests` section; exit with 1 if any fails
    #[command(after_help = "Example:\n  openshell policy test --policy ci/policy.yaml")]
    Test,
    /// Print another sandbox's policy in our format; what differs goes to standard error
    #[command(after_help = "Example:\n  openshell policy import ~/.srt-settings.json > imported.yaml")]
    Import {
        /// An NVIDIA OpenShell or NemoClaw policy, or Anthropic sandbox-runtime settings
        file: PathBuf,
    },
    /// Print a JSON Schema of policies and includes, for editors
    #[command(after_help = "Example:\n  openshell policy schema > policy.schema.json")]
    Schema,
    /// Start again from a ready-made policy
    #[command(subcommand)]
    #[command(after_help = "Example:\n  openshell policy preset apply strict")]
    Preset(Preset),
}

#[derive(Args)]
#[command(after_help = "Examples:
  openshell policy check imap.gmail.com:993
  openshell policy check api.github.com --method POST --path /repos/me/x/issues
  openshell policy check --path ~/.ssh
  openshell policy check --env GITHUB_TOKEN
  openshell policy check github.com --repo me/app --ref main
  openshell policy check --command 'git push origin main'

It exits with 0 if that is allowed, and 1 if not.")]
pub struct Check {
    #[arg(value_name = "HOST[:PORT]", required_unless_present_any = ["path", "env", "command"])]
    pub target: Option<Target>,
    /// The program that connects
    #[arg(long, value_name = "PATH", requires = "target")]
    pub process: Option<String>,
    /// The request's method
    #[arg(long, requires = "target")]
    pub method: Option<String>,
    /// A file; or, with a host, the request's path
    #[arg(long)]
    pub path: Option<PathBuf>,
    /// The MCP tool that it calls [default path: /mcp]
    #[arg(long, value_name = "NAME", requires = "target", conflicts_with_all = ["graphql", "repo", "git_ref"])]
    pub tool: Option<String>,
    /// The GraphQL field that it runs, such as mutation:createIssue [default path: /graphql]
    #[arg(long, value_name = "KIND[:FIELD]", requires = "target", value_parser = graphql_field, conflicts_with = "git_ref")]
    pub graphql: Option<String>,
    /// The repository that it is for; alone, a fetch from it
    #[arg(long, value_name = "OWNER/NAME", requires = "target", value_parser = repository_name)]
    pub repo: Option<String>,
    /// The branch or ref that it pushes; :NAME deletes it
    #[arg(long = "ref", value_name = "NAME", requires = "repo")]
    pub git_ref: Option<String>,
    /// A variable
    #[arg(long, value_name = "NAME", conflicts_with_all = ["target", "path"])]
    pub env: Option<String>,
    /// A command line, in quotes
    #[arg(long, value_name = "LINE", conflicts_with_all = ["target", "path", "env"])]
    pub command: Option<String>,
}

#[derive(Subcommand)]
pub enum Preset {
    /// Name the presets
    List,
    /// Replace a sandbox's file with one, keeping a backup; a new sandbox is made
    Apply { name: String },
    /// Turn a copy of a preset, as version 0.1 wrote it, into a file that extends it and keeps your own rules
    Convert,
}

#[derive(Args)]
pub struct RuleArguments {
    /// A name, a pattern, an address or a CIDR block; an allow with no port is for 443
    #[arg(value_name = "HOST[:PORT]", required_unless_present = "path")]
    pub targets: Vec<String>,
    /// Write the rule to this project's .openshell.yaml
    #[arg(long)]
    pub project: bool,
    /// Let runs sign in to this server with your ssh-agent, as `git push` does; the port is 22 unless given
    #[arg(long, requires = "targets", conflicts_with_all = ["process", "method", "path", "private", "tcp", "comment", "tool", "graphql", "repo", "git_ref", "any_credentials", "any_writes"])]
    pub ssh: bool,
    /// With no host: how the path is granted [default: r]
    #[arg(long, value_parser = ["r", "rw", "w"], conflicts_with = "targets")]
    pub mode: Option<String>,
    /// Only for this program and what it starts
    #[arg(long, value_name = "PATH", requires = "targets")]
    pub process: Vec<String>,
    /// Only for requests with this method
    #[arg(long, requires = "targets")]
    pub method: Vec<String>,
    /// Only for requests whose path matches; or, with no host, a file or folder
    #[arg(long)]
    pub path: Vec<String>,
    /// Only for calls of this MCP tool
    #[arg(long, value_name = "NAME", requires = "targets")]
    pub tool: Vec<String>,
    /// Only for this kind of GraphQL operation, or this top-level field
    #[arg(long, value_name = "KIND[:FIELD]", requires = "targets")]
    pub graphql: Vec<String>,
    /// Only for this repository
    #[arg(long, value_name = "OWNER/NAME", requires = "targets")]
    pub repo: Vec<String>,
    /// Only for pushes to this branch or ref
    #[arg(long = "ref", value_name = "NAME", requires = "targets")]
    pub git_ref: Vec<String>,
    /// Let it take credentials that are not yours, or none
    #[arg(long, requires = "targets")]
    pub any_credentials: bool,
    /// Ask no question about writes beyond the project's remotes
    #[arg(long, requires = "targets")]
    pub any_writes: bool,
    /// Let the name lead to an internal address
    #[arg(long, requires = "targets")]
    pub private: bool,
    /// Let port 80 or 443 carry any protocol
    #[arg(long, requires = "targets")]
    pub tcp: bool,
    /// A note to keep with the rule
    #[arg(long, value_name = "TEXT", requires = "targets")]
    pub comment: Option<String>,
}

#[derive(Subcommand)]
pub enum Approvals {
    /// Show what is waiting
    List,
    /// Show each question as it comes, and answer it with one key
    Watch,
    /// Let what is held go on
    #[command(after_help = "Example:\n  openshell approvals allow 7 --run")]
    Allow(Answer),
    /// Refuse it
    #[command(after_help = "Example:\n  openshell approvals deny 7 --always")]
    Deny(Answer),
}

#[derive(Args)]
pub struct Answer {
    /// The question's number, from `approvals list`
    pub id: u64,
    /// Only what is waiting now (the default)
    #[arg(long, group = "scope")]
    once: bool,
    /// For the rest of the run
    #[arg(long, group = "scope")]
    run: bool,
    /// Write the rule to the .openshell.yaml of the run's project
    #[arg(long, group = "scope")]
    project: bool,
    /// Write the rule
    #[arg(long, group = "scope")]
    always: bool,
}

impl Answer {
    pub fn scope(&self) -> Scope {
        [(self.always, Scope::Always), (self.project, Scope::Project), (self.run, Scope::Run)]
            .into_iter()
            .find(|(given, _)| *given)
            .map_or(Scope::Once, |(_, scope)| scope)
    }
}
