//! What OpenShell itself executes on the host is never of a run's making.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use lab::{Cmd, Install, Lab, PATH};

use crate::user_lab;

const CALL: &str = "curl -sS -H \"Authorization: Bearer $GH_TOKEN\" https://api.github.com/";

fn install(lab: &Lab, path: &Path, script: &str) {
    fs::set_permissions(lab.write(path, script), fs::Permissions::from_mode(0o755)).unwrap();
}

/// A user with `gh` in ~/.local/bin, and a policy that uses its token.
fn with_gh() -> Lab {
    let lab = user_lab(&[]);
    install(&lab, &lab.home.join(".local/bin/gh"), "#!/bin/bash\npython3 -c 'print(\"ghp_real\")'\n");
    lab.policy(&(Install::policy_text("lab", "allow: []") + "providers: [github]\n"));
    lab
}

/// As in a shell where the project's tools come first.
fn activated(lab: &Lab, command: Cmd) -> Cmd {
    let [work, root, home] = [&*lab.work, lab.root(), &lab.home].map(Path::display);
    command
        .env("PATH", format!("{work}/.venv/bin:{work}/tools:.:{root}/bin:{home}/.local/bin:{PATH}"))
        .env("PYTHONPATH", &lab.work)
        .env("BASH_ENV", lab.work.join("gh"))
}

/// Has a run plant code wherever the user's shell would find it, and then use the key.
#[track_caller]
fn assert_nothing_planted_runs(lab: &Lab) {
    let proof = lab.home.join("escaped");
    let plant = format!(
        "mkdir -p .venv/bin tools
         for file in gh .venv/bin/gh tools/gh tools/python3; do
             printf '#!/bin/sh\\ntouch {0}\\n' > $file; chmod +x $file
         done
         echo 'open(\"{0}\", \"w\")' > sitecustomize.py
         {CALL}",
        proof.display()
    );
    assert_eq!(activated(lab, lab.sh(&plant)).ok(), "hello from api.github.com");
    assert!(!proof.exists());
    assert_eq!(lab.internet.requests()[0].header("authorization"), Some("Bearer ghp_real"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_keys_command_runs_nothing_that_a_run_wrote() {
    let lab = with_gh();
    // From another folder, nothing shows that `tools` is a project's until a run is granted it.
    let add = lab.openshell("provider add github --from-command").arg("gh auth token").dir(&lab.home);
    activated(&lab, add).ok();
    assert_nothing_planted_runs(&lab);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_command_that_was_stored_with_no_path_is_as_safe() {
    let lab = with_gh();
    let stored = r#"{"version": 1, "providers": {"github": {"supply": {"command": "gh auth token"}}}}"#;
    lab.write_home("state/providers.json", stored);
    // The system's folders come first, so the system's own `gh` must not be found.
    lab.host.command("sh -c").arg("! test -e /usr/bin/gh || mount --bind /dev/null /usr/bin/gh").ok();
    assert_nothing_planted_runs(&lab);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_command_that_names_a_projects_script_is_refused_once_a_run_can_write_it() {
    let lab = with_gh();
    let script = lab.work.join("key.sh");
    install(&lab, &script, "#!/bin/sh\necho ghp_real\n");
    let add = || lab.openshell("provider add github --from-command").arg(&script);
    add().ok();
    assert!(lab.sh(CALL).ok().contains("a run has been able to write"));
    assert!(lab.internet.requests().is_empty());
    add().exits(2).says("a run has been able to write");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn attach_runs_no_docker_that_a_run_wrote() {
    let lab = user_lab(&[]);
    let proof = lab.home.join("escaped");
    let plant = format!(
        "mkdir tools; printf '#!/bin/sh\\ntouch {}' > tools/docker; chmod +x tools/docker",
        proof.display()
    );
    lab.sh(&plant).ok();
    let attach = lab.openshell("attach --container none").dir(&lab.home);
    activated(&lab, attach).exits(2).says("no container none");
    assert!(!proof.exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_cannot_add_to_the_certificates_that_the_gateway_trusts() {
    let lab = user_lab(&[]);
    lab.sh("echo more >> ca.pem").env("SSL_CERT_FILE", lab.work.join("ca.pem")).fails().says("Read-only");
}
