//! `doctor` and `cleanup`.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lab::{Cgroup, Cmd, Lab, eventually};
use serde_json::Value;

use crate::{lab, text, user_lab};

/// A lab that sees no cgroup and no temporary file but its own, since `cleanup` looks at all of both.
struct Secluded {
    lab: Lab,
    cgroup: Cgroup,
}

impl Secluded {
    fn new(lab: Lab) -> Self {
        let cgroup = Cgroup::new(&lab, "upkeep");
        lab.host.command("mount --bind").arg(&cgroup.folder).arg("/sys/fs/cgroup").ok();
        lab.make_folder(&lab.home.join("tmp"));
        Self { lab, cgroup }
    }

    /// `openshell LINE`, as the lab's owner, in the cgroup.
    fn openshell(&self, line: &str) -> Cmd {
        let owner = std::os::unix::fs::MetadataExt::uid(&self.lab.home.metadata().unwrap());
        let become_owner = format!("setpriv --reuid {owner} --regid {owner} --clear-groups");
        let script = format!("echo $$ > /sys/fs/cgroup/cgroup.procs && exec {become_owner} openshell {line}");
        self.lab.command("sh -c").arg(script).uid(0).env("TMPDIR", self.lab.home.join("tmp"))
    }

    /// The checks that are not `ok`, each of which must have a fix.
    #[track_caller]
    fn complaints(&self, status: i32) -> Vec<String> {
        let report: Value =
            serde_json::from_str(&self.openshell("doctor --json").exits(status).stdout).unwrap();
        let bad = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
        bad.inspect(|check| assert!(!text(check, "fix").is_empty()))
            .map(|check| format!("{} {}", text(check, "status"), text(check, "name")))
            .collect()
    }

    fn plan(&self, list: &str) -> Vec<PathBuf> {
        let plan = self.openshell("cleanup --dry-run --json").json();
        plan[list].as_array().unwrap().iter().map(|item| text(item, "path").into()).collect()
    }

    fn exists(&self, path: &Path) -> bool {
        self.lab.host.enter(|| path.exists())
    }

    /// Kills every process of the lab's at once, as a crash would.
    fn crash(&self) {
        fs::write(self.cgroup.folder.join("cgroup.kill"), "1").unwrap();
        let events = || fs::read_to_string(self.cgroup.folder.join("cgroup.events")).unwrap();
        eventually("all have ended", || events().contains("populated 0"));
    }
}

fn aged(path: PathBuf) -> PathBuf {
    File::open(&path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    path
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn doctor_passes_a_sound_machine_and_leaves_nothing() {
    for place in [lab(&[]), user_lab(&[])].map(Secluded::new) {
        let report = place.openshell("doctor").ok();
        for name in ["kernel", "cgroups", "ebpf", "landlock", "sudo", "ports", "policy", "leftovers"] {
            assert!(report.lines().any(|line| line.split_whitespace().take(2).eq(["ok", name])), "{report}");
        }
        assert!(report.ends_with("an allowed connection passed, and denied ones did not"), "{report}");
        assert_eq!([place.plan("remove"), place.plan("keep")].concat(), Vec::<PathBuf>::new());
        place.lab.internet.assert_untouched();
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_ebpf_doctor_names_each_fault_with_its_fix() {
    let place = Secluded::new(user_lab(&[]));
    let _taken = place.lab.host.enter(|| TcpListener::bind("127.0.0.1:18700").unwrap());
    place.openshell("policy validate").ok();
    place.lab.write_home("state/runs/0123456789ab.names", "");
    assert_eq!(place.complaints(0), ["warning ports", "warning leftovers"]);

    place.lab.policy("network: [");
    place.lab.sudo_rights("ALL=(ALL) NOPASSWD: /usr/bin/true");
    assert_eq!(
        place.complaints(1),
        ["failed sudo", "failed policy", "warning ports", "warning leftovers", "failed self-test"]
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_ebpf_cleanup_removes_what_a_crash_left_and_nothing_else() {
    let place = Secluded::new(user_lab(&[]));
    let lab = &place.lab;
    let mut run = place.openshell("run -- sh -c 'echo ready; read _'").spawn();
    run.expect("ready\n");
    let in_use = place.plan("keep");
    assert!(in_use.iter().any(|path| path.starts_with("/sys/fs/cgroup")), "{in_use:?}");
    assert!(place.openshell("cleanup --yes").ok().ends_with("nothing to remove"));
    assert!(in_use.iter().all(|path| place.exists(path)));

    place.crash();
    let unfinished = aged(lab.write_home("policies/.0123456789ab.tmp", ""));
    let others = [
        aged(lab.write_home("policies/notes.tmp", "")),
        lab.write_home("policies/.ba9876543210.tmp", "being written"),
        aged(lab.write(lab.home.join(format!("tmp/openshell-{}/x", "0".repeat(24))), "")),
        lab.home_path("policies/main.yaml"),
        lab.home_path("logs/policy.jsonl"),
        place.cgroup.folder.join("openshell-other"),
    ];
    fs::create_dir(others.last().unwrap()).unwrap();
    let plan = place.plan("remove");
    let cgroup = plan.iter().find(|path| path.starts_with("/sys/fs/cgroup")).expect("the run's cgroup");
    assert!(plan.contains(&unfinished) && plan.contains(&lab.home_path("state/gateway.sock")), "{plan:?}");

    place.openshell("cleanup").exits(2).says("pass --yes").says(cgroup.to_str().unwrap());
    let answer = |word| {
        let mut cleanup = place.openshell("cleanup").spawn_on_terminal();
        cleanup.expect("[y/N] ");
        // As if an earlier cleanup had got this far.
        if word == "y" {
            fs::remove_file(&unfinished).unwrap();
        }
        cleanup.send(word);
        cleanup.wait().code()
    };
    assert_eq!(answer("n"), 2);
    assert!(plan.iter().all(|path| place.exists(path)));
    assert_eq!(answer("y"), 0);

    let receipts = lab.events("cleanup");
    for path in &plan {
        let noted = receipts.iter().any(|event| text(event, "message").contains(path.to_str().unwrap()));
        assert!(!place.exists(path) && noted == (*path != unfinished), "{}", path.display());
    }
    assert!(others.iter().all(|path| path.exists()));
    assert!(place.openshell("cleanup --yes").ok().ends_with("nothing to remove"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_crash_of_a_rootless_run_is_cleaned_up_with_no_sudo() {
    let place = Secluded::new(user_lab(&[]));
    place.lab.sudo_rights("ALL=(ALL) NOPASSWD: /usr/bin/true");
    fs::remove_file(place.lab.home_path("config.yaml")).unwrap();
    let mut run = place.openshell("run -- sh -c 'echo ready; read _'").spawn();
    run.expect("ready\n");
    place.crash();
    assert!(place.plan("remove").contains(&place.lab.home_path("state/gateway.sock")));
    place.openshell("cleanup --yes").ok();
    assert_eq!(place.complaints(0), [""; 0]);
}
