//! The user's programs and settings come along, and the host's copies stay as they are.

use std::os::unix::fs::symlink;

use super::Developer;

fn install(developer: &Developer, path: &str, script: &str) {
    let program = developer.write(developer.home.join(path), format!("#!/bin/sh\n{script}\n"));
    developer.command("chmod +x").arg(program).ok();
}

fn path(developer: &Developer, folders: &[&str]) -> String {
    let own: String =
        folders.iter().map(|folder| format!("{}:", developer.home.join(folder).display())).collect();
    format!("{own}{}/bin:{}", developer.root().display(), lab::PATH)
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_name_runs_the_same_program_as_outside() {
    let developer = Developer::new();
    install(&developer, "conda/bin/python3", "cat ~/conda/ssl/name");
    developer.write(developer.home.join("conda/conda-meta/history"), "");
    developer.write(developer.home.join("conda/ssl/name"), "conda\n");
    install(&developer, ".opencode/bin/opencode", "echo opencode");
    developer.write(developer.home.join(".opencode/auth.json"), "secret");
    install(&developer, "versions/22/bin/node", "echo fnm");
    symlink("versions/22", developer.home.join("shell-1")).unwrap();
    install(&developer, "apps/tool/bin/tool", "echo linked");
    developer.make_folder(&developer.home.join("bin"));
    symlink("../apps/tool/bin/tool", developer.home.join("bin/tool")).unwrap();
    let path = path(&developer, &["conda/bin", ".opencode/bin", "shell-1/bin", "bin"]);
    let script = "python3; opencode; node; tool; test ! -e ~/.opencode/auth.json";
    assert_eq!(developer.inside(script).env("PATH", &path).ok(), "conda\nopencode\nfnm\nlinked");

    developer.policy("extends: standard\nfilesystem: {setup: []}");
    developer.here("run -- python3 -V").env("PATH", &path).exits(0).says("conda/bin/python3 is not granted");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_link_that_a_run_put_on_the_path_grants_nothing() {
    let developer = Developer::new();
    developer.write(developer.home.join("private/bin/diary"), "secret");
    developer.inside("mkdir tools; ln -s ~/private/bin/diary tools/x; ln -s ~/private/bin more").ok();
    let path = path(&developer, &["src/app/tools", "src/app/more"]);
    for folder in [&developer.project, &developer.work] {
        developer.inside("test ! -e ~/private").env("PATH", &path).dir(folder).ok();
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_a_run_installs_stays_its_own() {
    let developer = Developer::new();
    install(&developer, ".local/bin/old", "echo host");
    let path = path(&developer, &[".local/bin"]);
    let script = "cd ~/.local/bin; sed s/host/new/ old > new; chmod +x new; sed -i s/host/changed/ old";
    assert_eq!(developer.inside(script).env("PATH", &path).exits(0).stderr, "");
    assert_eq!(developer.here("run -- new").env("PATH", &path).ok(), "new");
    assert_eq!(developer.inside("old").env("PATH", &path).ok(), "changed");
    let unchanged = "old; ls ~/.local/bin";
    assert_eq!(developer.outside(unchanged).env("PATH", &path).ok(), "host\nold");
    assert_eq!(developer.inside(unchanged).env("PATH", &path).dir(&developer.work).ok(), "host\nold");
    assert_eq!(std::fs::read_dir(developer.home_path("state/runs")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn registry_settings_come_without_their_tokens_and_a_run_may_change_its_copy() {
    let developer = Developer::new();
    let npmrc = developer.home.join(".npmrc");
    developer
        .write(&npmrc, "registry=https://packages.example.com/\n//packages.example.com/:_authToken=S3CRET\n");
    let script = developer.inside("cat ~/.npmrc; echo $PIP_INDEX_URL; echo fund=false >> ~/.npmrc");
    let seen = script.env("PIP_INDEX_URL", "https://me:S3CRET@packages.example.com/simple").ok();
    assert_eq!(seen, "registry=https://packages.example.com/\nhttps://packages.example.com/simple");
    assert_eq!(developer.inside("tail -1 ~/.npmrc").ok(), "fund=false");
    developer.write(&npmrc, "registry=https://other.example.com/\n");
    assert_eq!(
        developer.inside("cat ~/.npmrc; tail -1 ~/.npmrc.old").ok(),
        "registry=https://other.example.com/\nfund=false"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_shell_the_terminal_and_an_organisations_settings_are_there() {
    let developer = Developer::new();
    let files = ["claude-code/managed-settings.json", "codex/requirements.toml", "gemini-cli/settings.json"];
    files.iter().for_each(|file| developer.host.write_etc(file, "managed "));
    developer.write(developer.home.join(".terminfo/x/xterm-own"), "own");
    let script = format!(
        "getent passwd $(id -u) | cut -d: -f7; cd /etc; cat {} ~/.terminfo/x/xterm-own",
        files.join(" ")
    );
    assert_eq!(
        developer.inside(&script).env("SHELL", "/bin/bash").ok(),
        "/bin/bash\nmanaged managed managed own"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn certificates_are_found_where_nixos_and_fedora_keep_them() {
    let layouts = [
        "mkdir -p /etc/store/ssl/certs; mv $0 /etc/store/ssl/certs/; ln -s store /etc/static; ln -s /etc/static/ssl/certs/ca-certificates.crt $0",
        "mkdir -p /etc/pki/ca-trust/extracted/pem; mv $0 /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    ];
    for (layout, bundle) in layouts
        .iter()
        .zip(["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"])
    {
        let developer = Developer::new();
        developer.host.command("sh -ec").arg(layout).arg("/etc/ssl/certs/ca-certificates.crt").ok();
        developer.inside(&format!("curl -fsS --cacert {bundle} https://github.com/")).ok();
        developer.policy("network: {allow: [{host: github.com, inspect: true}]}");
        assert_eq!(developer.inside(&format!("grep -c BEGIN {bundle}")).ok(), "2");
    }
}
