//! Commits are signed, and pushed over SSH, with keys that stay outside.

use lab::Process;

use super::Developer;

const SIGNED_WORK: &str =
    "git commit -qm Signed --allow-empty; git tag -sm Release v1; git verify-commit HEAD";
const VERIFY: &str = "git verify-commit HEAD; git verify-tag v1";

/// An agent that holds `~/.ssh/key`, and its socket.
fn agent(developer: &Developer) -> (Process, std::path::PathBuf) {
    let socket = developer.home.join("agent.sock");
    let mut agent = developer.command("ssh-agent -D -a").arg(&socket).spawn();
    agent.expect("SSH_AUTH_SOCK");
    developer
        .outside("mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; ssh-add -q ~/.ssh/key")
        .env("SSH_AUTH_SOCK", &socket)
        .ok();
    (agent, socket)
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_ssh_key_signs_commits_and_nothing_else() {
    for key in ["~/.ssh/key", "\"key::$(cat ~/.ssh/key.pub)\""] {
        let developer = Developer::new();
        let (_agent, socket) = agent(&developer);
        let settings = format!(
            "git config --global gpg.format ssh; git config --global commit.gpgSign true; git config --global user.signingKey {key}
             echo dev@example.com $(cat ~/.ssh/key.pub) > ~/signers; git config --global gpg.ssh.allowedSignersFile ~/signers"
        );
        developer.outside(&settings).ok();
        developer
            .inside(&format!("{SIGNED_WORK}; test ! -e ~/.ssh/key; test -z \"$SSH_AUTH_SOCK\""))
            .env("SSH_AUTH_SOCK", &socket)
            .ok();
        developer.outside(VERIFY).ok();
        let other =
            developer.inside("echo contract > text; $(git config gpg.ssh.program) -Y sign -n file -f x text");
        other.env("SSH_AUTH_SOCK", &socket).fails().says("only commits and tags");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_gpg_key_signs_commits() {
    let developer = Developer::new();
    developer.outside("gpg -q --batch --passphrase '' --quick-generate-key 'Dev <dev@example.com>' ed25519; git config --global commit.gpgSign true").ok();
    assert_eq!(developer.inside(&format!("{SIGNED_WORK}; gpg --no-autostart --list-secret-keys")).ok(), "");
    developer.outside(VERIFY).ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn one_command_lets_git_push_to_one_server() {
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let developer = Developer::new();
        let (_agent, socket) = agent(&developer);
        developer
            .outside(
                "cp ~/.ssh/key.pub ~/.ssh/authorized_keys; chmod -R go-w ~; git init -q --bare ~/remote.git",
            )
            .ok();
        let far = &developer.internet.machine;
        let _servers = [22, 2222].map(|port| {
            far.command(&format!("dropbearkey -t {kind} -f host-key-{port}")).ok();
            let server = far
                .command(&format!("dropbear -F -E -s -p {port} -r"))
                .arg(developer.root().join(format!("host-key-{port}")))
                .spawn();
            far.wait_for_port(port);
            server
        });
        let ssh = "ssh -o StrictHostKeyChecking=no -o BatchMode=yes";
        let logins = [22, 2222].map(|port| format!("{ssh} -p {port} git.example.com true"));
        developer.outside(&logins.join("; ")).env("SSH_AUTH_SOCK", &socket).ok();
        let inside = |script: &str| developer.inside(script).env("SSH_AUTH_SOCK", &socket);
        let push = "git push -q git.example.com:remote.git main";
        inside(push).fails();

        developer.here("policy allow git.example.com --ssh").ok();
        developer.here("policy allow git.example.com:2222").ok();
        inside(push).ok();
        assert_eq!(developer.outside("git -C ~/remote.git log --format=%s main").ok(), "First");
        inside(&logins[1]).fails().says("Permission denied");
        inside("ssh-add -L > key.pub; ssh-keygen -Y sign -n file -U -f key.pub lib/code || ssh-add -D")
            .fails();
    }
}
