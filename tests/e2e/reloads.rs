//! A saved policy takes effect by itself, whole or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use lab::{Install, Lab, Process, Signal, eventually};

use crate::lab;

const FILES: [&str; 2] = ["main.yaml", "includes/extra.yaml"];
/// Ample time for a reload that should not happen.
const SETTLE: Duration = Duration::from_secs(1);

/// The text of `FILES[file]` when it allows only the host of this round.
fn version(file: usize, round: usize) -> String {
    let rules = format!("allow: [{{host: f{file}r{round}.example.com}}]\n");
    match file {
        0 => Install::policy_text("lab", &format!("include: [includes/extra.yaml]\n{rules}")),
        _ => rules,
    }
}

fn passes(agent: &mut Process, host: &str) -> bool {
    agent.ask(&format!("https('{host}.example.com')")) == "200"
}

fn write_first_versions(lab: &Lab) {
    for (file, name) in FILES.iter().enumerate() {
        lab.write_home(&format!("policies/{name}"), version(file, 0));
    }
}

/// Saves each file three times, and demands that a run under way follows every save.
fn assert_saves_apply(lab: &Lab, mut save: impl FnMut(&str, &str)) {
    let mut agent = lab.agent();
    for round in 1..=3 {
        for (file, name) in FILES.iter().enumerate() {
            save(name, &version(file, round));
            eventually(&format!("save {round} of {name} applies"), || {
                passes(&mut agent, &format!("f{file}r{round}"))
            });
            assert!(!passes(&mut agent, &format!("f{file}r{}", round - 1)), "the old rule outlived the save");
        }
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn saves_by_rename_apply() {
    let lab = lab(&[]);
    write_first_versions(&lab);
    assert_saves_apply(&lab, |name, text| drop(lab.write_home(&format!("policies/{name}"), text)));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn saves_by_truncate_and_write_apply() {
    let lab = lab(&[]);
    write_first_versions(&lab);
    assert_saves_apply(&lab, |name, text| {
        lab.command("tee").arg(lab.home_path("policies").join(name)).input(text).ok();
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn saves_by_git_checkout_apply() {
    let lab = lab(&[]);
    write_first_versions(&lab);
    let git = |line: &str| lab.command(&format!("git {line}")).dir(lab.home_path("policies"));
    git("init -q").ok();
    assert_saves_apply(&lab, |name, text| {
        let blob = git("hash-object -w --stdin").input(text).ok();
        git(&format!("update-index --add --cacheinfo 100644,{blob},{name}")).ok();
        git(&format!("checkout -- {name}")).ok();
    });
}

/// This is how Kubernetes updates a ConfigMap.
#[test]
#[ignore = "needs root: cargo xtask test"]
fn saves_by_swapping_a_symlinked_folder_apply() {
    let lab = lab(&[]);
    let policies = lab.home_path("policies");
    let (mut texts, mut generation) = ([version(0, 0), version(1, 0)], 0);
    let mut swap = |name: &str, text: &str| {
        texts[usize::from(name != FILES[0])] = text.into();
        generation += 1;
        for (name, text) in FILES.iter().zip(&texts) {
            lab.write(policies.join(format!("..{generation}/{name}")), text);
        }
        symlink(format!("..{generation}"), policies.join("..next")).unwrap();
        fs::rename(policies.join("..next"), policies.join("..data")).unwrap();
        if generation > 1 {
            fs::remove_dir_all(policies.join(format!("..{}", generation - 1))).unwrap();
        }
    };
    swap(FILES[0], &version(0, 0));
    fs::remove_file(policies.join("main.yaml")).unwrap();
    for name in ["main.yaml", "includes"] {
        symlink(format!("..data/{name}"), policies.join(name)).unwrap();
    }
    assert_saves_apply(&lab, swap);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_file_that_its_writer_holds_open_never_takes_effect() {
    let lab = lab(&[]);
    write_first_versions(&lab);
    let mut agent = lab.agent();
    let mut writer = File::create(lab.home_path("policies/includes/extra.yaml")).unwrap();
    writer.write_all(b"allow: [{host: \"*.example.com\"}]\n").unwrap();
    // Nor does a finished save of another file bring the half-written one in.
    lab.write_home("policies/main.yaml", version(0, 1));
    std::thread::sleep(SETTLE);
    assert!(!passes(&mut agent, "secret") && passes(&mut agent, "f1r0"));

    writer.write_all(b"deny: [{host: secret.example.com}]\n").unwrap();
    drop(writer);
    eventually("the closed file applies", || passes(&mut agent, "other"));
    assert!(!passes(&mut agent, "secret"));
    lab.internet.assert_never_saw("secret.example.com");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_cached_stand_in_works_once_the_rule_is_added() {
    let lab = lab(&[]);
    let mut agent = lab.agent();
    agent.ask("(cached := socket.gethostbyname('new.example.com'))");
    let tries =
        ["https('new.example.com', cached)", "http('new.example.com', cached)", "echo(connect(cached, 7))"];
    for attempt in tries {
        agent.ask(&format!("refused(lambda: {attempt})"));
    }
    lab.internet.assert_untouched();
    lab.allow(&["new.example.com:7, 80, 443"]);
    lab.reload();
    assert_eq!(tries.map(|attempt| agent.ask(attempt)), ["200", "200", "ping"]);
    assert!(lab.internet.contacts().iter().all(|packet| packet.address == lab::address::WEB));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_download_survives_reloads_that_still_allow_it() {
    let lab = lab(&["files.example.com"]);
    lab.internet.route("/big", |_| lab::internet::Response::new(vec![b'x'; 40_000_000]));
    let mut agent = lab.agent();
    agent.ask("(s := tls(connect('files.example.com', 443), 'files.example.com'))");
    agent.ask(r"s.sendall(b'GET /big HTTP/1.1\r\nHost: files.example.com\r\n\r\n'), read_head(s)");
    agent.ask("(body := s.makefile('rb'))");
    for rules in [&["*.example.com"][..], &["a.example.net", "files.example.com:80, 443"]].repeat(2) {
        lab.allow(rules);
        lab.reload();
        assert_eq!(agent.ask("body.read(10_000_000).count(b'x')"), "10000000");
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_reload_closes_the_connections_that_it_denies_and_no_others() {
    let lab = lab(&["kept.example.com:7", "cut.example.com:7"]);
    lab.internet.dns.set("cut.example.com", &[lab::address::OTHER]);
    let mut agent = lab.agent();
    assert_eq!(agent.ask("echo(kept := connect('kept.example.com', 7))"), "ping");
    assert_eq!(agent.ask("echo(cut := connect('cut.example.com', 7))"), "ping");
    lab.allow(&["kept.example.com:7"]);
    lab.reload();
    let end = agent.ask("cut.recv(1)");
    assert!(end == "ECONNRESET" || end == "b''", "{end}");
    assert_eq!(agent.ask("echo(kept)"), "ping");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_bad_file_leaves_the_last_good_policy_in_force_and_says_so() {
    for bad in ["", "version: \"1\"\nnetwork:\n  default: allow\n  alow: []\n"] {
        let lab = lab(&["good.example.com"]);
        let mut agent = lab.agent();
        let reloads = lab.events("reload").len();
        lab.write_home("policies/main.yaml", bad);
        eventually("the log tells of it", || {
            lab.events("reload")[reloads..].iter().any(|event| event.to_string().contains("main.yaml"))
        });
        lab.openshell("policy reload").exits(2).says("main.yaml");
        lab.openshell("status").output().says("main.yaml");
        lab.run("true").exits(125).says("main.yaml");
        assert!(passes(&mut agent, "good") && !passes(&mut agent, "bad"));

        lab::kill(lab.gateway_pid(), Signal::SIGKILL);
        eventually("the restarted gateway has the last good policy", || passes(&mut agent, "good"));
        assert!(!passes(&mut agent, "bad"));
        lab.internet.assert_never_saw("bad.example.com");

        lab.allow(&["mended.example.com"]);
        eventually("the mended file applies", || passes(&mut agent, "mended"));
    }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_whose_sandbox_is_removed_is_denied_everything_and_told_why() {
    let lab = lab(&["good.example.com:80"]);
    let mut run = lab.sh("echo ready; read line; curl -s http://good.example.com/").spawn();
    run.expect("ready");
    lab.policy(&Install::policy_text("renamed", "default: allow"));
    lab.reload();
    run.send("go");
    run.expect("denied good.example.com:80 in sandbox lab.");
    assert_eq!(lab.denied("good.example.com", 80)["rule"], "sandbox.removed");
    lab.internet.assert_untouched();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_last_good_policy_never_stands_in_for_another_file() {
    let lab = lab(&["good.example.com"]);
    lab.run("true").ok();
    lab.openshell("stop").ok();
    lab.write("strict.yaml", "network: {alow: []}\n");
    lab.openshell("serve --policy strict.yaml").exits(2).says("alow");
}
