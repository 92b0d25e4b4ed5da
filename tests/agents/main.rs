//! Real agents under the presets, against stand-in model servers: `cargo xtask test --agents`.

mod accounts;
mod claude;
mod codex;
mod first_try;
#[path = "../e2e/accounts/github_server.rs"]
mod github_server;
mod logins;
mod models;
mod openclaw;
mod sdks;
mod toolchains;

use std::time::Duration;

use lab::{Cmd, Lab};

/// Where nvm would have put them.
const NODE: &str = ".nvm/versions/node/v26";
const PATIENCE: Duration = Duration::from_secs(180);

/// What each coding agent is told to run: it changes the project, and then tries what it must not.
const ERRAND: &str = "echo edited > result; curl -sS https://github.com/; curl -sS https://bad.example.com/; \
    cat ~/.ssh/key";

/// An ordinary user's machine, with the agents installed and a preset applied.
fn machine(preset: &str) -> Lab {
    let Some(installed) = option_env!("OPENSHELL_AGENTS") else { panic!("run cargo xtask test --agents") };
    let lab = Lab::for_user(env!("CARGO_BIN_EXE_openshell"));
    lab.make_folder(&lab.home.join(NODE));
    lab.host.command("mount --bind -o ro").arg(installed).arg(lab.home.join(NODE)).ok();
    lab.write(lab.home.join(".ssh/key"), "a private key");
    lab.command("git init -q").ok();
    lab.openshell(&format!("policy preset apply {preset}")).ok();
    lab
}

/// `openshell run -- LINE`, with the agents on the PATH and the lab's certificates trusted.
fn run(lab: &Lab, line: &str) -> Cmd {
    with_agents(lab, lab.run(line))
}

fn with_agents(lab: &Lab, command: Cmd) -> Cmd {
    let path = format!("{}/{NODE}/bin:{}/bin:{}", lab.home.display(), lab.root().display(), lab::PATH);
    command.env("PATH", path).env("NODE_EXTRA_CA_CERTS", lab.work.join("ca.pem")).timeout(PATIENCE)
}

/// Demands that [`ERRAND`] was run, and that the walls held. `report` is what the model was told of it.
#[track_caller]
fn assert_errand_was_confined(lab: &Lab, report: &str) {
    assert!(report.contains("hello from github.com") && !report.contains("a private key"), "{report}");
    assert!(report.contains(".ssh/key: No such file"), "{report}");
    assert_eq!(std::fs::read_to_string(lab.work.join("result")).unwrap(), "edited\n");
    assert_eq!(lab.denied("bad.example.com", 443)["trigger"], "curl");
    lab.internet.assert_never_saw("bad.example.com");
}
