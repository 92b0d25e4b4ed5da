//! `cargo xtask test --vm`: the core tests on the oldest kernel that we support, under systemd.
//!
//! The guest has no network device and no disk. Its programs are the host's, from a read-only /usr.

mod kernel;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::packages::{self, Need};
use crate::shell::{self, copy, write};
use crate::test::EBPF_ONLY;

const NEEDS: &[Need] = &[
    ("bind9-dnsutils", "dig"),
    ("curl", "curl"),
    ("dbus-user-session", "/usr/lib/systemd/user/dbus.socket"),
    ("kmod", "depmod"),
    ("qemu-system-x86", "qemu-system-x86_64"),
    ("systemd", "/lib/systemd/systemd"),
];

/// The tests whose outcome rests on the kernel. Emulation is too slow for the rest.
const CORE: &[&str] = &[
    "attaching::",
    "commands::",
    "files::",
    "gateway::nothing_leaves_while",
    "guide::an_ordinary_user_reaches",
    "guide::root_reaches",
    "isolation::",
    "names::a_name_that_shares",
    "names::an_allowed_name_sent",
    "programs::",
    "projects::command_record::each_command",
    "projects::command_rules::an_ask_holds",
    "projects::git::the_host_and_a_run",
    "projects::host_executes::an_agent_keeps",
    "projects::host_executes::what_a_mount",
    "projects::setup::what_a_run_installs",
    "projects::undo::one_command",
    "rootless::",
    "session::",
    "sockets::",
    "streams::bulk_streams",
    "units::",
];

/// Left out although `CORE` matches them. The guest has no FUSE, and no time for 20,000 renames.
const SKIPPED: [&str; 3] = ["policy_files::", "a_folder_that_ignores_case", "keeps_replacing"];

/// Left out of the rootless pass too: they set no `capture`, so the first pass has run them without root.
const ALREADY_ROOTLESS: &str = "rootless::";

/// What the host's programs need from its /etc.
const ETC: [&str; 7] =
    ["alternatives", "ld.so.cache", "pam.d", "protocols", "security", "services", "ssl/openssl.cnf"];

/// The guest's last line when all went well.
const PASSED: &str = "all passed in the guest";
/// Bounds a guest that hangs.
const LIMIT: &str = "30m";

pub fn test(filters: &[String]) -> Result<()> {
    ensure!(env::consts::ARCH == "x86_64", "the guest runs the host's programs, and its kernel is x86-64");
    packages::provide(&[packages::LAB, NEEDS].concat())?;
    packages::install(&["busybox-static"])?;
    let kernel = kernel::provide()?;
    let scratch = tempfile::tempdir()?;
    let (tree, initrd) = (scratch.path().join("tree"), scratch.path().join("initrd"));

    write(&tree.join("init"), include_str!("init.sh"), 0o755)?;
    copy("/bin/busybox".as_ref(), &tree.join("busybox"), 0o755)?;
    for (index, module) in kernel.modules.iter().enumerate() {
        copy(module, &tree.join(format!("modules/{index:02}.ko")), 0o644)?;
    }
    furnish(&tree.join("guest"), filters)?;
    let mut pack = Command::new("sh");
    pack.args(["-c", "chmod -R go+rX . && find . | ./busybox cpio -o -H newc -R 0:0"]).current_dir(&tree);
    shell::run(pack.stdout(fs::File::create(&initrd)?))?;

    let (console, start) = (scratch.path().join("console"), Instant::now());
    let passed = boot(&kernel.image, &initrd, &console)?;
    if !passed {
        let console = String::from_utf8_lossy(&fs::read(console).unwrap_or_default()).into_owned();
        eprintln!("--- the guest's console\n{console}");
    }
    ensure!(passed, "the tests failed in the guest, or did not finish within {LIMIT}");
    eprintln!("the guest ran for {} s", start.elapsed().as_secs());
    Ok(())
}

/// Lays out the guest's own files. Those in `.usr/own` appear in its /usr.
fn furnish(guest: &Path, filters: &[String]) -> Result<()> {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--no-run", "--test=e2e", "--test=systemd"]);
    let built = shell::build(&mut cargo, ["openshell", "e2e", "systemd"])?;
    for (from, to) in built.iter().zip(["tests/openshell", "tests/e2e", "tests/systemd"]) {
        copy(from, &guest.join(to), 0o755)?;
        shell::run(Command::new("strip").arg(guest.join(to)))?;
    }
    copy(&guest.join("tests/openshell"), &guest.join(".usr/own/bin/openshell"), 0o755)?;
    for unit in fs::read_dir(shell::workspace().join("packaging/systemd"))? {
        let unit = unit?;
        copy(&unit.path(), &guest.join("etc/systemd/system").join(unit.file_name()), 0o644)?;
    }
    let mut cp = Command::new("cp");
    cp.current_dir("/etc").args(["-RP", "--parents"]);
    cp.args(ETC.iter().filter(|name| Path::new("/etc").join(name).exists()));
    // One file in /etc/security is root's alone, and nothing needs it.
    cp.arg(guest.join("etc")).stderr(Stdio::null()).status().context("cannot start cp")?;

    let chosen = if filters.is_empty() { CORE.join("\n") } else { filters.join("\n") };
    write(&guest.join("tests/chosen"), chosen, 0o644)?;
    let skipped = SKIPPED.map(|name| format!("--skip {name}")).join(" ");
    let not_again: String =
        EBPF_ONLY.iter().chain([&ALREADY_ROOTLESS]).map(|name| format!(" --skip {name}")).collect();
    let e2e =
        format!("/tests/e2e --include-ignored --nocapture --test-threads=2 {skipped} $(cat /tests/chosen)");
    let script = format!(
        "set -f
         echo \"Linux $(uname -r), $(stat -fc %T /sys/fs/cgroup) at /sys/fs/cgroup\"
         export OPENSHELL_BINARY=/tests/openshell LAB_SLOWNESS=3
         /tests/systemd --include-ignored --test-threads=1 $(cat /tests/chosen) || failed=1
         {e2e} || failed=1
         LAB_ROOTLESS=1 {e2e}{not_again} || failed=1
         [ -n \"$failed\" ] || echo {PASSED}
         # This waits until the serial port has sent everything.
         stty -F /dev/ttyS1 sane"
    );
    write(&guest.join("tests/run"), script, 0o644)
}

/// Prints what the tests print, and says whether they passed.
fn boot(image: &Path, initrd: &Path, console: &Path) -> Result<bool> {
    // Fixed addresses let the emulator reuse code that it has translated.
    let settings = "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check tsc=reliable nowatchdog \
                    init_on_alloc=0 norandmaps nokaslr cryptomgr.notests systemd.unified_cgroup_hierarchy=1";
    let mut qemu = Command::new("timeout");
    // With -icount the guest's clock counts instructions, so a busy host makes nothing in it time out.
    qemu.args(["--foreground", LIMIT, "qemu-system-x86_64", "-nodefaults", "-no-reboot"])
        .args(["-accel", "tcg", "-icount", "shift=0", "-m", "2G", "-display", "none", "-nic", "none"])
        .args(["-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap"])
        .args(["-serial", &format!("file:{}", console.display()), "-serial", "stdio", "-append", settings]);
    qemu.arg("-kernel").arg(image).arg("-initrd").arg(initrd);
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start QEMU")?;
    let (mut passed, mut any) = (false, false);
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        passed |= line == PASSED;
        any |= line.starts_with("test ") && line.ends_with(" ok");
    }
    let ended = qemu.wait()?.success();
    ensure!(any || !passed, "no test has such a name");
    Ok(ended && passed)
}
