//! Signs a run's commits and tags with the user's key, which stays outside.
//!
//! git inside is given a helper in place of `gpg` or `ssh-keygen`. The helper passes the object to `run`, which has the
//! user's own signing program sign it, through their agent. Nothing else is signed, and the run chooses no key.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs,
    io::{self, Read, Write},
    os::unix::{net::UnixListener, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    config::{Home, Launcher},
    os::{self, Traced, channel::Channel, paths::read_small},
    policy::{Policy, Setup},
    project::git::Setting,
    sandbox::{
        environment::{Variables, set_git},
        view::{HostContext, View},
    },
};

/// Our own binary, which knows its job by this name.
pub const HELPER: &str = "/run/openshell/openshell-sign";
const SOCKET: &str = "/run/openshell/sign.sock";
/// As JSON, which takes up to four bytes for each of an object's.
const MAX_REQUEST: usize = 4 << 20;
/// A person may have to type a passphrase, or touch a key.
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
enum Request {
    Sign(Vec<u8>),
    /// So that gpg inside can verify.
    PublicKey,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    output: Vec<u8>,
    /// gpg's status lines, in which git looks for success.
    status: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    OpenPgp,
    X509,
    Ssh,
}

pub struct Signer {
    home: Home,
    format: Format,
    program: String,
    key: String,
    /// A folder that the run can't see. Held through each signature.
    scratch: Mutex<PathBuf>,
}

impl Signer {
    /// `None` if the user does not sign. The settings are read now, before the run can have touched any.
    pub fn prepare(
        home: &Home,
        view: &mut View,
        policy: &Policy,
        context: &HostContext,
        scratch: &Path,
        variables: &mut Variables,
    ) -> Result<Option<(Self, UnixListener)>> {
        let Some(settings) =
            context.carries(policy, Setup::Signing).then(|| signing_settings(context)).flatten()
        else {
            return Ok(None);
        };
        let get = |key: &str| settings.get(key).cloned();
        let (format, name, usual) = match get("gpg.format").as_deref() {
            Some("ssh") => (Format::Ssh, "ssh", "ssh-keygen"),
            Some("x509") => (Format::X509, "x509", "gpgsm"),
            _ => (Format::OpenPgp, "openpgp", "gpg"),
        };
        let program =
            get(&format!("gpg.{name}.program")).or(get("gpg.program").filter(|_| format == Format::OpenPgp));
        let key = match (get("user.signingkey"), get("gpg.ssh.defaultkeycommand")) {
            (Some(key), _) => key,
            (None, Some(command)) if format == Format::Ssh => {
                let listed = os::program::output(
                    &mut Launcher::from_environment(home).shell(&command)?,
                    &[],
                    TIME_LIMIT,
                )?;
                String::from_utf8_lossy(&listed.stdout).lines().next().unwrap_or_default().into()
            }
            _ => format!(
                "{} <{}>",
                get("user.name").unwrap_or_default(),
                get("user.email").unwrap_or_default()
            ),
        };
        let expand = |text: String| {
            if text.starts_with("~/") {
                context.expand_from(&text, "/".as_ref()).display().to_string()
            } else {
                text
            }
        };

        Home::make_private(scratch)?;
        let listener =
            Channel::listen(&scratch.join("sign.sock")).context("making the socket for signatures")?;
        view.tree.show_socket(SOCKET.as_ref(), &scratch.join("sign.sock"));
        view.tree.show(HELPER.as_ref(), &std::env::current_exe()?);
        set_git(variables, &format!("gpg.{name}.program"), HELPER);
        set_git(variables, "user.signingkey", &key);
        let program = expand(program.unwrap_or(usual.into()));
        Ok(Some((
            Self {
                home: home.clone(),
                format,
                program,
                key: expand(key),
                scratch: Mutex::new(scratch.into()),
            },
            listener,
        )))
    }

    pub fn serve(self, listener: UnixListener) {
        super::serve(listener, move |channel| {
            let answer = channel
                .receive_small(MAX_REQUEST)
                .map_err(Into::into)
                .and_then(|request| self.answer(request));
            channel.answer(answer, &[]).traced("answering the signing helper");
        });
    }

    fn answer(&self, request: Request) -> Result<Answer> {
        let scratch = self.scratch.lock();
        let mut command = Launcher::from_environment(&self.home).command(&self.program)?;
        let Request::Sign(object) = request else {
            ensure!(self.format == Format::OpenPgp, "only an OpenPGP key is exported");
            return answer_of(os::program::output(
                command.args(["--export", "--", &self.key]),
                &[],
                TIME_LIMIT,
            )?);
        };
        ensure!(is_commit_or_tag(&object), "only commits and tags are signed for a run");
        if self.format != Format::Ssh {
            return answer_of(os::program::output(
                command.args(["--status-fd=2", "-bsau", &self.key]),
                &object,
                TIME_LIMIT,
            )?);
        }
        command.args(["-Y", "sign", "-n", "git", "-f"]);
        match self.key.strip_prefix("key::").or(self.key.starts_with("ssh-").then_some(&self.key)) {
            Some(public_key) => fs::write(scratch.join("key.pub"), public_key)
                .map(|()| command.arg(scratch.join("key.pub")).arg("-U"))?,
            None => command.arg(&self.key),
        };
        let (file, signature) = (scratch.join("object"), scratch.join("object.sig"));
        fs::write(&file, object)?;
        answer_of(os::program::output(command.arg(file), &[], TIME_LIMIT)?)?;
        let output = fs::read(&signature)?;
        fs::remove_file(signature)?;
        Ok(Answer { output, status: String::new() })
    }
}

/// The settings in force in the project, if any of them is about signing.
fn signing_settings(context: &HostContext) -> Option<HashMap<String, String>> {
    let is_about_signing = |key: &str| key.ends_with(".gpgsign") || key == "user.signingkey";
    let root = context.project.as_ref().map(|project| &*project.root);
    let own = context
        .project
        .as_ref()
        .map(|project| project.shared().map_or(project.root.join(".git"), Path::to_owned).join("config"));
    let own = own.and_then(|file| read_small(&file, super::MAX_SIZE).ok()).unwrap_or_default().to_lowercase();
    // Running git again is worth it only for those who may sign.
    let may_sign = own.contains("sign")
        || Setting::flattened(context.git_settings()).iter().any(|setting| is_about_signing(&setting.key));
    let settings = context
        .git()
        .filter(|_| may_sign)?
        .settings_in(root.unwrap_or("/".as_ref()))
        .traced("reading git's settings")?;
    let settings: HashMap<_, _> = settings
        .into_iter()
        .map(|setting| (setting.key, setting.value.to_string_lossy().into_owned()))
        .collect();
    // A run may set `commit.gpgSign` in the project, and that alone must not get it a signer.
    let is_wanted = settings.contains_key("user.signingkey")
        || Setting::flattened(context.git_settings()).iter().any(|setting| is_about_signing(&setting.key));
    is_wanted.then_some(settings)
}

pub fn is_commit_or_tag(object: &[u8]) -> bool {
    let mut lines = object.split(|byte| *byte == b'\n');
    let names_object = |line: &[u8], word: &[u8]| {
        line.strip_prefix(word)
            .is_some_and(|id| [40, 64].contains(&id.len()) && id.iter().all(u8::is_ascii_hexdigit))
    };
    let first = lines.next().unwrap_or_default();
    let mut header = lines.take_while(|line| !line.is_empty());
    (names_object(first, b"tree ") && header.any(|line| line.starts_with(b"committer ")))
        || (names_object(first, b"object ") && header.any(|line| line.starts_with(b"tagger ")))
}

fn answer_of(Output { status, stdout, stderr }: Output) -> Result<Answer> {
    let said = String::from_utf8_lossy(&stderr).into_owned();
    ensure!(status.success(), "the signing program failed on the host: {}", said.trim());
    Ok(Answer { output: stdout, status: said })
}

/// The helper's `main`, inside a run. It takes the arguments that git gives to `ssh-keygen` or `gpg`.
pub fn helper(arguments: &[OsString]) -> Result<()> {
    let ask = |request| anyhow::Ok(Channel::connect(SOCKET.as_ref())?.ask::<Answer>(&request, &[])?.0);
    match arguments {
        [flag, action, .., file] if flag == "-Y" && action == "sign" => Ok(fs::write(
            Path::new(file).with_added_extension("sig"),
            ask(Request::Sign(fs::read(file)?))?.output,
        )?),
        [flag, ..] if flag == "-Y" => {
            Err(Command::new("ssh-keygen").args(arguments).exec()).context("running ssh-keygen")
        }
        _ if arguments.iter().any(|word| word == "-bsau") => {
            let mut object = Vec::new();
            io::stdin().read_to_end(&mut object)?;
            let Answer { output, status } = ask(Request::Sign(object))?;
            Ok(io::stderr().write_all(status.as_bytes()).and_then(|()| io::stdout().write_all(&output))?)
        }
        _ => {
            let key = ask(Request::PublicKey).ok();
            if let Some(key) = &key {
                os::program::output(
                    Command::new("gpg").args(["--batch", "--no-autostart", "--import"]),
                    &key.output,
                    TIME_LIMIT,
                )?;
            }
            let program = if key.is_some() { "gpg" } else { "gpgsm" };
            Err(Command::new(program).args(arguments).exec()).with_context(|| format!("running {program}"))
        }
    }
}
