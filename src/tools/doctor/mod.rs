//! Checks all that a run depends on, and then tries one.

mod machine;

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::{cleanup, convert, diff};
use crate::{
    api::Status,
    api::control::{Client, Request},
    config::{Home, Settings},
    credentials::Registry,
    jailer::protocol::Backend,
    os::text::counted,
    policy::Folder,
    sandbox::TemporaryHome,
};

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Grade,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// Runs work, but not all is well.
    Warning,
    Failed,
}

pub fn examine(home: &Home, folder: Result<Folder>) -> Vec<Check> {
    let asked =
        Client::find(home).and_then(|client| client.map(|client| client.ask(&Request::Status)).transpose());
    let (status, unanswered): (Option<Status>, _) = match asked {
        Ok(status) => (status, None),
        Err(error) => (None, Some(error)),
    };
    let copies = folder.as_ref().map_or(Ok("unknown".into()), copied_presets);
    let policy = folder.and_then(|folder| match folder.load().problems.first_error() {
        Some(problem) => bail!(problem.summary()),
        None => Ok("valid".into()),
    });
    let leftovers = match cleanup::Plan::make(home).remove.len() {
        0 => Ok("none".into()),
        count => Err(anyhow::anyhow!("{} can be removed", counted(count, "item"))),
    };
    let setting = Settings::load(home).unwrap_or_default().capture;
    use Grade::{Failed, Warning};
    let mut checks = machine::examine(setting);
    checks.extend([
        check("policy", Failed, "`openshell policy validate` shows each problem and its fix", policy),
        check(
            "presets",
            Warning,
            "`openshell policy preset convert [--sandbox NAME]` extends the preset, and keeps your own rules",
            copies,
        ),
        check(
            "agents",
            Failed,
            "correct that file of policies/agents",
            crate::sandbox::agent::profiles(home).map(|all| counted(all.len(), "profile")),
        ),
        check("settings", Failed, "correct config.yaml", Settings::load(home).map(|_| "valid".into())),
        check(
            "keys",
            Warning,
            "mend state/providers.json, or remove it and add the keys again",
            Registry::load(home).map(|registry| counted(registry.names().count(), "provider")),
        ),
        check("resolver", Warning, "correct those lines of /etc/resolv.conf; the rest is in use", resolver()),
        check(
            "ports",
            Warning,
            "set `listen` or `proxy` in config.yaml to a free port",
            ports(home, status.as_ref()),
        ),
        check(
            "gateway",
            Warning,
            "`openshell status` says more, and so does logs/gateway.log",
            unanswered.map_or_else(|| gateway(status.as_ref()), Err),
        ),
        check("leftovers", Warning, "run `openshell cleanup`", leftovers),
        check(
            "self-test",
            Failed,
            "mend what failed above; if nothing did, the message names the cause",
            self_test(home, setting),
        ),
    ]);
    checks
}

fn check(name: &'static str, bad: Grade, fix: &str, result: Result<String>) -> Check {
    match result {
        Ok(detail) => Check { name, status: Grade::Ok, detail, fix: None },
        Err(error) => Check { name, status: bad, detail: format!("{error:#}"), fix: Some(fix.into()) },
    }
}

/// Fails for a policy that 0.1 copied from a preset, with what it would gain by extending that.
fn copied_presets(folder: &Folder) -> Result<String> {
    let Some(set) = folder.load().set else { return Ok("unknown".into()) };
    if let Some((policy, preset)) =
        set.sandboxes.values().find_map(|policy| Some((policy, convert::origin(policy)?)))
    {
        let converted = convert::preview(folder, &policy.name)?;
        let gains = diff::gains(&policy.name, policy, &converted);
        // Single paths and variables are many.
        let (small, large): (Vec<_>, Vec<_>) = gains.into_iter().partition(|gain| {
            gain.section == "env" || gain.what.starts_with("read ") || gain.what.starts_with("write ")
        });
        let large: String = large.iter().map(|gain| format!("\n  {}", gain.what)).collect();
        let guards = match converted.network.guarded.len() > policy.network.guarded.len() {
            true => {
                "\n  guards that keep data out of a stranger's account: `credentials: own` and `writes: project`"
            }
            false => "",
        };
        bail!(
            "{} is a copy of the preset `{preset}`, and gets none of its improvements. `extends` would add:{guards}{large}\n  \
             {} more paths and variables, mostly for toolchains\n  and git's settings and hooks held back until you accept them, in place of read-only",
            policy.file,
            small.len()
        );
    }
    Ok("no outdated copies".into())
}

fn ports(home: &Home, status: Option<&Status>) -> Result<String> {
    if let Some(status) = status {
        return Ok(format!("the dashboard is at {}", status.dashboard));
    }
    let settings = Settings::load(home).unwrap_or_default();
    for address in [Some(settings.listen), settings.proxy].into_iter().flatten() {
        TcpListener::bind(address).with_context(|| format!("{address} is taken"))?;
    }
    Ok(format!("{} is free", settings.listen))
}

fn gateway(status: Option<&Status>) -> Result<String> {
    let Some(status) = status else { return Ok("not running; the next run starts it".into()) };
    ensure!(
        status.version == env!("CARGO_PKG_VERSION"),
        "it is of version {}; stop it to upgrade",
        status.version
    );
    match status.health.iter().find_map(|(part, fault)| Some((part, fault.as_ref()?))) {
        Some((part, fault)) => bail!("{part}: {fault}"),
        None => Ok(format!("healthy, with {}", counted(status.runs.len(), "run"))),
    }
}

/// Two servers on loopback, of which a throwaway sandbox may reach one. No packet leaves the machine.
fn self_test(home: &Home, capture: Option<Backend>) -> Result<String> {
    let (allowed, denied) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let ports = [allowed.local_addr()?.port(), denied.local_addr()?.port()].map(|port| port.to_string());
    let (scratch, program) = (TemporaryHome::new(home)?, std::env::current_exe()?);
    let policy = scratch.0.policies().join("doctor.yaml");
    std::fs::write(&policy, format!("sandbox: doctor\nnetwork: {{allow: [\"localhost:{}\"]}}\n", ports[0]))?;
    if let Some(capture) = capture {
        std::fs::write(scratch.0.config(), format!("capture: {capture}\n"))?;
    }
    std::thread::spawn(move || allowed.accept().and_then(|(mut client, _)| client.write_all(b"passed")));
    let mut run = Command::new(&program);
    run.arg("run").arg("--policy").arg(&policy).arg(format!("--bind={}:/run/probe:r", program.display()));
    let output = run
        .args(["--", "/run/probe", "__probe"])
        .args(ports)
        .env("OPENSHELL_HOME", &scratch.0.root)
        .stdin(Stdio::null())
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    denied.set_nonblocking(true)?;
    ensure!(denied.accept().is_err(), "a denied connection reached its server");
    Ok("an allowed connection passed, and denied ones did not".into())
}

/// The self-test's command, inside the sandbox.
pub fn probe(allowed: u16, denied: u16) -> Result<()> {
    let fetch = |host: &str, port, request: &str| {
        let (mut stream, mut reply) = (TcpStream::connect((host, port))?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut reply).map(|_| reply)
    };
    ensure!(
        fetch("127.0.0.1", allowed, "").context("the allowed connection failed")? == "passed",
        "the allowed connection got the wrong reply"
    );
    ensure!(fetch("127.0.0.1", denied, "").is_err(), "a denied connection was made");
    let reply = fetch("denied.invalid", 80, "GET / HTTP/1.0\r\nHost: denied.invalid\r\n\r\n")
        .context("the gateway did not explain a denial")?;
    ensure!(reply.contains(" 403 "), "a denied request was not refused");
    Ok(())
}

fn resolver() -> Result<String> {
    let conf =
        crate::dns::ResolvConf::parse(&std::fs::read(crate::dns::ResolvConf::PATH).unwrap_or_default());
    ensure!(conf.skipped.is_empty(), "{}", conf.skipped.join("; "));
    Ok(format!(
        "asks {}",
        conf.servers.iter().map(|server| server.ip().to_string()).collect::<Vec<_>>().join(", then ")
    ))
}
