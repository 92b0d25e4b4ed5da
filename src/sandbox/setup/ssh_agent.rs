//! A stand-in for the user's ssh-agent, which signs in only to the servers under the policy's `ssh`.
//!
//! From OpenSSH 8.9 on, a client tells its agent the server's key and the server's signature of the session
//! (`session-bind@openssh.com`, in OpenSSH's PROTOCOL.agent). A login is signed only for a session so proven.

use std::{
    io::{self, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use aws_lc_rs::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    config::{Home, Launcher},
    net::Target,
    os::{self, Traced, channel::Channel},
    policy::Policy,
    sandbox::{environment::Variables, view::View},
};

const SOCKET: &str = "/run/openshell/ssh-agent.sock";
const SYSTEM_KNOWN_HOSTS: &str = "/etc/ssh/ssh_known_hosts";
/// As in OpenSSH's agent.
const MAX_MESSAGE: u32 = 256 << 10;

const FAILURE: u8 = 5;
const SUCCESS: u8 = 6;
const LIST_KEYS: u8 = 11;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;

pub struct AgentProxy {
    agent: PathBuf,
    /// Those of the listed servers, in SSH's wire format.
    host_keys: Vec<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Forward,
    /// The session has been proven. The real agent hears of it too, though it need not understand.
    Bound,
    Refuse,
}

impl AgentProxy {
    /// `None` if the policy lists no server, or the user has no agent.
    pub fn prepare(
        home: &Home,
        view: &mut View,
        policy: &Policy,
        scratch: &Path,
        variables: &mut Variables,
    ) -> Result<Option<(Self, UnixListener)>> {
        let Some(agent) = std::env::var_os("SSH_AUTH_SOCK").filter(|_| !policy.ssh.is_empty()) else {
            view.notes.extend((!policy.ssh.is_empty()).then(|| {
                "`ssh` needs an agent, and SSH_AUTH_SOCK is not set; start one and use `ssh-add`".into()
            }));
            return Ok(None);
        };
        let (mut host_keys, mut known_hosts) = (Vec::new(), String::new());
        for server in &policy.ssh {
            let name = if server.port == 22 {
                server.host.to_string()
            } else {
                format!("[{}]:{}", server.host, server.port)
            };
            let keys = known_keys(home, &name, &view.home.join(".ssh/known_hosts"))?;
            view.notes.extend(keys.is_empty().then(|| unknown_server(server)));
            known_hosts.extend(keys.iter().map(|(kind, key)| format!("{name} {kind} {key}\n")));
            host_keys.extend(keys.iter().filter_map(|(_, key)| BASE64_STANDARD.decode(key).ok()));
        }
        Home::make_private(scratch)?;
        let listener = Channel::listen(&scratch.join("agent.sock")).context("making the socket for ssh")?;
        view.tree.show_socket(SOCKET.as_ref(), &scratch.join("agent.sock"));
        view.tree.show_text(SYSTEM_KNOWN_HOSTS.as_ref(), known_hosts, "written for the run");
        variables.insert("SSH_AUTH_SOCK".into(), SOCKET.into());
        Ok(Some((Self { agent: agent.into(), host_keys }, listener)))
    }

    pub fn serve(self, listener: UnixListener) {
        super::serve(listener, move |client| _ = self.converse(client.0).traced("serving ssh"));
    }

    fn converse(&self, mut client: UnixStream) -> io::Result<()> {
        let (mut agent, mut session) = (UnixStream::connect(&self.agent)?, None);
        loop {
            let request = read_message(&mut client)?;
            let mut ask = || write_message(&mut agent, &request).and_then(|()| read_message(&mut agent));
            let answer = match judge(&request, &self.host_keys, &mut session) {
                Verdict::Forward => ask()?,
                Verdict::Bound => ask().map(|_| vec![SUCCESS])?,
                Verdict::Refuse => vec![FAILURE],
            };
            write_message(&mut client, &answer)?;
        }
    }
}

/// `session` is the id that this connection has proven.
pub fn judge(request: &[u8], host_keys: &[Vec<u8>], session: &mut Option<Vec<u8>>) -> Verdict {
    let mut judged = || match request.split_first()? {
        (&LIST_KEYS, []) => Some(Verdict::Forward),
        (&EXTENSION, body) => {
            let ([name, host_key, id, proof], is_forwarded) = strings(body)?;
            let is_listed = host_keys.iter().any(|key| key == host_key);
            (name == b"session-bind@openssh.com" && is_forwarded == [0] && is_listed).then_some(())?;
            verify(host_key, id, proof)?;
            *session = Some(id.into());
            Some(Verdict::Bound)
        }
        (&SIGN, body) => {
            let ([_key, data], _flags) = strings(body)?;
            let ([id], rest) = strings(data)?;
            (session.as_deref() == Some(id) && rest.first() == Some(&USERAUTH_REQUEST))
                .then_some(Verdict::Forward)
        }
        _ => None,
    };
    judged().unwrap_or(Verdict::Refuse)
}

/// The formats are those of RFC 8709, RFC 8332 and RFC 5656.
fn verify(key: &[u8], message: &[u8], proof: &[u8]) -> Option<()> {
    let (([kind], key), ([algorithm, proof], _)) = (strings(key)?, strings(proof)?);
    let unsigned = |number: &[u8]| number.iter().copied().skip_while(|byte| *byte == 0).collect::<Vec<_>>();
    let ecdsa = |parameters: &'static signature::EcdsaVerificationAlgorithm, width: usize| {
        let (([_curve, point], _), (numbers, _)) = (strings(key)?, strings::<2>(proof)?);
        let padded = numbers
            .map(unsigned)
            .map(|number| [vec![0; width.saturating_sub(number.len())], number].concat());
        UnparsedPublicKey::new(parameters, point).verify(message, &padded.concat()).ok()
    };
    let rsa = |parameters| {
        let [e, n] = strings(key)?.0.map(unsigned);
        RsaPublicKeyComponents { n, e }.verify(parameters, message, proof).ok()
    };
    match (kind, algorithm) {
        (b"ssh-ed25519", _) => {
            UnparsedPublicKey::new(&signature::ED25519, strings::<1>(key)?.0[0]).verify(message, proof).ok()
        }
        (b"ecdsa-sha2-nistp256", _) => ecdsa(&signature::ECDSA_P256_SHA256_FIXED, 32),
        (b"ecdsa-sha2-nistp384", _) => ecdsa(&signature::ECDSA_P384_SHA384_FIXED, 48),
        (b"ssh-rsa", b"rsa-sha2-256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        (b"ssh-rsa", b"rsa-sha2-512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
        _ => None,
    }
}

/// The first `N` of SSH's strings, each after its length, and the bytes that follow them.
fn strings<const N: usize>(mut bytes: &[u8]) -> Option<([&[u8]; N], &[u8])> {
    let mut found = [&[][..]; N];
    for string in &mut found {
        let (length, rest) = bytes.split_first_chunk()?;
        (*string, bytes) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    }
    Some((found, bytes))
}

fn read_message(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = Some(u32::from_be_bytes(length))
        .filter(|length| *length <= MAX_MESSAGE)
        .ok_or(io::ErrorKind::InvalidData)?;
    let mut message = vec![0; length as usize];
    stream.read_exact(&mut message).map(|()| message)
}

fn write_message(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat())
}

/// The type and the text of each key that the user's ssh knows a server by. ssh-keygen can find hashed names.
fn known_keys(home: &Home, name: &str, users: &Path) -> Result<Vec<(String, String)>> {
    let mut keys = Vec::new();
    for file in [users, SYSTEM_KNOWN_HOSTS.as_ref()].into_iter().filter(|file| file.exists()) {
        let mut search = Launcher::from_environment(home).command("ssh-keygen")?;
        let found =
            os::program::output(search.args(["-F", name, "-f"]).arg(file), &[], Duration::from_secs(10))?;
        for line in
            String::from_utf8_lossy(&found.stdout).lines().filter(|line| !line.starts_with(['#', '@']))
        {
            if let [_, kind, key, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
                keys.push((kind.into(), key.into()));
            }
        }
    }
    Ok(keys)
}

fn unknown_server(server: &Target) -> String {
    format!(
        "your ssh does not know the key of {server}; connect to it once outside, with `ssh -p {} {}`",
        server.port, server.host
    )
}
