//! Checks what the kernel and the account allow, and so which back end a run will have.

use std::{fs, process::Command};

use anyhow::{Context, Result, bail, ensure};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};

use super::{
    Check,
    Grade::{Failed, Warning},
    check,
};
use crate::{
    capture::Identifier,
    jailer::{Jailer, Starting, protocol::Backend},
    os::{
        cgroup::CgroupPath,
        privilege::{is_in_group, is_root},
    },
    sandbox::backend,
};

const APPARMOR_PROFILE: &str =
    include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/apparmor/openshell"));

/// `setting` is `capture` of config.yaml.
pub fn examine(setting: Option<Backend>) -> Vec<Check> {
    let rootless =
        (backend::preferred(setting) == Backend::Rootless).then(|| Starting::new()?.ready().map(drop));
    let uses_ebpf = rootless.as_ref().is_none_or(|tried| tried.is_err() && setting.is_none());
    let capture = match rootless {
        None => Ok("ebpf, which root sets up".into()),
        Some(Ok(())) => Ok("rootless, in a user namespace".into()),
        Some(Err(why)) if uses_ebpf => Err(why.context("ebpf through sudo, since rootless is not possible")),
        Some(Err(why)) => Err(why),
    };
    let for_ebpf = |name, bad, fix, test: fn() -> Result<String>| {
        check(name, bad, fix, if uses_ebpf { test() } else { Ok("rootless runs don't depend on it".into()) })
    };
    vec![
        check("kernel", Failed, "use Linux 6.1 or later", kernel()),
        check("landlock", Failed, "add landlock to the kernel's lsm= boot option", landlock()),
        check("capture", if uses_ebpf { Warning } else { Failed }, &rootless_fix(), capture),
        for_ebpf(
            "cgroups",
            Failed,
            "mount cgroup2, or boot with systemd.unified_cgroup_hierarchy=1",
            cgroups,
        ),
        for_ebpf("ebpf", Failed, "use a kernel built with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF", ebpf),
        for_ebpf("sudo", Failed, "get sudo rights, or have root start runs with `--user NAME`", sudo),
        for_ebpf(
            "programs",
            Warning,
            "run OpenShell on the host, and attach containers from there",
            programs,
        ),
    ]
}

/// What an administrator has to do, once.
fn rootless_fix() -> String {
    let is =
        |name, value| fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value);
    if is("kernel/apparmor_restrict_unprivileged_userns", "1")
        && let Some(command) =
            std::env::current_exe().ok().and_then(|program| apparmor_command(program.to_str()?))
    {
        format!("let this program make user namespaces: {command}")
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "set kernel.unprivileged_userns_clone=1 in /etc/sysctl.d".into()
    } else if is("user/max_user_namespaces", "0") {
        "set user.max_user_namespaces=10000 in /etc/sysctl.d".into()
    } else {
        "allow user namespaces, and `sudo modprobe -a veth nft_tproxy nft_log nfnetlink_log tcp_diag`".into()
    }
}

/// `None` for a path with characters that the shell or AppArmor would read as syntax.
fn apparmor_command(program: &str) -> Option<String> {
    program.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c)).then_some(())?;
    let lines =
        APPARMOR_PROFILE.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let profile = lines.map(|line| format!("'{line}'")).collect::<Vec<_>>().join(" ");
    let profile = profile.replace("openshell /usr/bin/openshell", &format!("openshell-local \"{program}\""));
    let file = "/etc/apparmor.d/openshell-local";
    Some(format!("printf '%s\\n' {profile} | sudo tee {file} && sudo apparmor_parser --replace {file}"))
}

fn cgroups() -> Result<String> {
    Ok(format!("version 2, at {}", CgroupPath::of(std::process::id() as i32, None)?.folder.display()))
}

fn programs() -> Result<String> {
    Identifier::sees_real_pids()
        .then(|| "can be identified".into())
        .context("this is a PID namespace, so programs are unknown and `process` rules refused")
}

fn kernel() -> Result<String> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> =
        release.split(['.', '-']).take(2).filter_map(|number| number.parse().ok()).collect();
    ensure!(version >= vec![6, 1], "Linux {release} is too old");
    Ok(format!("Linux {release}"))
}

/// Loading a program takes root, so that is left to the self-test.
fn ebpf() -> Result<String> {
    ensure!(
        std::path::Path::new("/proc/sys/kernel/unprivileged_bpf_disabled").exists(),
        "this kernel has no bpf system call"
    );
    Ok("present; the self-test loads the programs".into())
}

fn landlock() -> Result<String> {
    let has = |abi| {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))
            .is_ok()
    };
    ensure!(has(ABI::V2), "it is off, or older than its second version");
    Ok(if has(ABI::V9) { "on, and guards Unix sockets too" } else { "on" }.into())
}

fn sudo() -> Result<String> {
    if is_root() {
        return Ok("not needed: this is root".into());
    }
    let output = Command::new(Jailer::sudo()?)
        .args(["--non-interactive", "--list"])
        .arg(std::env::current_exe()?)
        .env_clear()
        .current_dir("/")
        .output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok("allowed".into())
    } else if !said.contains("password is required") {
        bail!("it refuses to run openshell {}", said.trim())
    } else if ["sudo", "wheel", "admin"].into_iter().any(is_in_group) {
        Ok("will ask for a password".into())
    } else {
        // sudo asks for the password first, even of someone whom it will refuse.
        bail!(
            "this account is not in the group sudo, wheel or admin; `sudo -v` shows whether it has rights anyway"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_apparmor_command_prints_a_profile_for_this_program() {
        let command = apparmor_command("/opt/my tools/openshell").unwrap();
        let printed = Command::new("sh").args(["-c", command.split(" | ").next().unwrap()]).output().unwrap();
        let profile = String::from_utf8(printed.stdout).unwrap();
        assert!(
            profile.contains(
                "profile openshell-local \"/opt/my tools/openshell\" flags=(unconfined) {\nuserns,\n"
            )
        );
        assert_eq!(apparmor_command("/opt/it's/openshell"), None);
    }
}
