//! The `filesystem` section: what a run sees, and that a denial holds.

use std::fs;
use std::os::unix::fs::symlink;

use lab::eventually;

use crate::walls::{WORK, both, files, prints, try_to};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_baseline_is_read_only_and_holds_no_secret() {
    both(|lab| {
        lab.host.write_etc("ssl/private/server.key", "secret");
        let elsewhere = lab.write(lab.home.join("notes"), "secret");
        let mut agent = lab.agent();
        for path in ["/etc/shadow", "/etc/sudoers", "/etc/ssl/private", elsewhere.to_str().unwrap()] {
            prints(&mut agent, &format!("os.stat({path:?})"), "ENOENT");
        }
        prints(&mut agent, "os.path.getsize('/etc/ssl/certs/ca-certificates.crt') > 0", "True");
        for path in ["/usr/planted", "/etc/planted", "/planted"] {
            prints(&mut agent, &format!("open({path:?}, 'w')"), "EROFS");
        }
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_mode_gives_what_it_says() {
    both(|lab| {
        for folder in ["r", "ro", "rw", "w"] {
            lab.write(lab.home.join(folder).join("old"), "text");
        }
        let modes = ["r", "ro", "rw", "w"].map(|mode| format!("{{path: ~/{mode}, mode: {mode}}}")).join(", ");
        files(lab, &format!("allow: [{modes}]"));
        let script = "for f in r ro rw w; do echo $f $(cat $f/old) $(echo new > $f/new && echo wrote); done";
        assert_eq!(lab.sh(script).ok(), "r text\nro text\nrw text wrote\nw wrote");
        assert_eq!(fs::read_to_string(lab.home.join("w/new")).unwrap(), "new\n");
        assert_eq!(try_to(lab, &["ls w/", "ln w/old /tmp/old", "mv w/old rw/taken", "chmod 777 r/old"]), "");

        // The link that stood for it in the private home is not in the way of a wider grant.
        files(lab, "allow: [{path: ~/w, mode: rw}]");
        assert_eq!(lab.run("cat w/old").ok(), "text");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn write_only_beneath_a_readable_grant_is_refused() {
    both(|lab| {
        lab.make_folder(&lab.work.join("logs"));
        files(lab, &format!("allow: [{WORK}, {{path: ./logs, mode: w}}]"));
        lab.run("true").exits(125).says("can't be write-only");
        files(lab, "allow: [{path: ./logs, mode: w}]");
        lab.run("true").flags("--bind .:rw").exits(125).says("can't be write-only");
        assert!(!lab.work.join("logs").is_symlink());
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_home_is_kept_per_sandbox_unless_it_is_ephemeral() {
    both(|lab| {
        lab.sh("echo login > ~/kept; echo x > /tmp/lost").ok();
        assert_eq!(lab.sh("cat ~/kept; ls -A /tmp").ok(), "login");
        assert!(!lab.home.join("kept").exists());
        lab.write_home("policies/other.yaml", lab::Install::policy_text("other", "allow: []"));
        lab.sh("cat ~/kept").flags("--sandbox other").fails();
        files(lab, "home: ephemeral");
        lab.sh("test ! -e ~/kept && touch ~/wiped").ok();
        lab.sh("test ! -e ~/wiped").ok();
        files(lab, &format!("home: project, allow: [{WORK}]"));
        assert_eq!(lab.sh("cat ~/kept").ok(), "login");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn dot_is_never_the_home_or_above() {
    both(|lab| {
        let notes = lab.write(lab.home.join("notes"), "secret");
        for folder in [&lab.home, lab.root(), "/".as_ref()] {
            let output = lab.sh(&format!("pwd; cat {}", notes.display())).dir(folder).fails();
            assert_eq!(output.stdout.trim_end(), lab.home.to_str().unwrap());
            assert_eq!(output.stderr.contains("starts in its home"), folder != lab.home, "{output}");
        }
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn default_allow_shows_the_host_read_only_less_what_is_denied() {
    both(|lab| {
        lab.host.write_etc("open.conf", "open\n");
        lab.host.write_etc("closed.conf", "secret");
        lab.host
            .enter(|| fs::remove_file("/etc/resolv.conf").and(symlink("/run/resolver", "/etc/resolv.conf")))
            .unwrap();
        files(lab, &format!("default: allow, allow: [{WORK}], deny: [/etc/closed.conf, /dev/full]"));
        let script =
            "cat /etc/open.conf; head -n1 /etc/resolv.conf; ls /sys/devices/system/cpu/online; touch made";
        assert_eq!(lab.sh(script).ok(), "open\nnameserver 127.0.0.53\n/sys/devices/system/cpu/online");
        let tries = [
            "cat /etc/closed.conf",
            "cat /etc/shadow",
            "touch /etc/open.conf",
            "ls /run/lab",
            "ls /dev/full",
        ];
        assert_eq!(try_to(lab, &tries), "");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_missing_grant_is_reported_and_the_rest_holds() {
    both(|lab| {
        lab.write("key", "secret");
        files(lab, &format!("allow: [{WORK}, ~/gone, {{path: ~/spare, optional: true}}], deny: [./key]"));
        let output = lab.sh("touch made && cat key").fails();
        output.says("~/gone (main.yaml:3) is not granted: it does not exist");
        assert!(
            lab.work.join("made").exists() && !output.stderr.contains("spare") && output.stdout.is_empty()
        );
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_deny_beneath_an_allow_holds_through_links_and_renames() {
    both(|lab| {
        lab.write(lab.home.join(".ssh/key"), "secret");
        lab.write(lab.home.join(".ssh/known_hosts"), "public");
        lab.write(lab.home.join("deep/er/token"), "secret");
        symlink(".ssh", lab.home.join("alias")).unwrap();
        files(lab, "allow: [{path: \"~\", mode: rw}, ~/.ssh/known_hosts], deny: [~/.ssh, ~/deep/er/token]");
        assert_eq!(lab.sh("touch deep/er/made && cat .ssh/known_hosts").ok(), "public");
        let tries = [
            "cat .ssh/key",
            "ls .ssh",
            "cat alias/key",
            "ln -s deep/er/token soft && cat soft",
            "ln deep/er/token hard",
            "chmod 700 .ssh",
            "touch .ssh/authorized_keys",
            "rm deep/er/token",
            "mv .ssh moved",
            "mv deep moved",
            "mv deep/er deep/moved",
            "cat /proc/1/root$HOME/.ssh/key",
            "unshare -Urm umount .ssh",
        ];
        assert_eq!(try_to(lab, &tries), "");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_path_that_the_host_replaces_is_masked_again_or_ends_the_run() {
    both(|lab| {
        lab.write("conf/key", "secret");
        lab.write("vault/key", "secret");
        files(lab, &format!("allow: [{WORK}], deny: [./conf/key, ./vault]"));
        let mut agent = lab.agent();
        for _ in 0..3 {
            lab.write("conf/key", "new secret");
            eventually("it is masked again", || agent.ask("open('conf/key').read()") == "EACCES");
        }
        lab.write("fresh/key", "new secret");
        fs::remove_file(lab.work.join("vault/key")).unwrap();
        fs::rename(lab.work.join("fresh"), lab.work.join("vault")).unwrap();
        eventually("the folder is masked again", || agent.ask("open('vault/key').read()") == "ENOENT");

        fs::remove_file(lab.work.join("conf/key")).unwrap();
        assert_eq!(agent.rest(), "");
        assert_eq!(agent.wait().says("conf/key was removed from outside").code(), 125);
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_path_that_does_not_exist_is_held_or_refused() {
    both(|lab| {
        files(lab, &format!("allow: [{WORK}], deny: [./a/b]"));
        lab.run("true").exits(125).says("fix: create it");
        files(lab, &format!("allow: [{WORK}], deny: [./a/b/]"));
        assert_eq!(try_to(lab, &["mkdir -p a/b && touch a/b/planted", "rmdir a/b", "mv a c"]), "");
        lab.command("touch a/b/mine").ok();
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_link_left_by_one_run_gains_nothing_in_the_next() {
    both(|lab| {
        lab.write("vault/key", "secret");
        lab.write("fixed/file", "text");
        let outside = lab.write(lab.home.join("outside/deep/key"), "secret");
        let spares = [("a", "r"), ("b", "rw"), ("c", "rw"), ("d", "r")]
            .map(|(name, mode)| format!("{{path: ./{name}, mode: {mode}, optional: true}}"));
        files(lab, &format!("allow: [{WORK}, ./fixed, {}], deny: [./vault]", spares.join(", ")));
        lab.sh("ln -s vault/key a && ln -s fixed b && ln -s ~/outside c && ln -s ~/outside/deep d").ok();
        lab.run("true").exits(0).says("a link that a sandbox could have made");
        let read_outside = format!("cat {}", outside.display());
        assert_eq!(
            try_to(lab, &["cat a", "cat vault/key", "touch fixed/file", "cat d/key", &read_outside]),
            ""
        );
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_bind_obeys_the_rules() {
    both(|lab| {
        lab.write(lab.home.join(".ssh/key"), "secret");
        lab.write(lab.home.join("data/file"), "text");
        lab.write(lab.home.join("data/key"), "secret");
        lab.write(lab.home.join("data/sub/fixed"), "text");
        symlink(lab.home.join(".ssh"), lab.work.join("alias")).unwrap();
        files(lab, &format!("allow: [{WORK}, ~/data/sub/fixed], deny: [~/.ssh, ~/data/key]"));
        for source in ["~/.ssh", "alias/key", "alias/not-yet", "~/.openShell/policies", "/etc/shadow"] {
            lab.run("true").flags(&format!("--bind {source}:/mnt/x:r")).exits(125).says("is denied by");
        }
        for (inside, flag) in [("/mnt/x", "--bind ~/data:/mnt/x:rw"), ("~/data", "--bind ~/data:rw")] {
            let script =
                format!("cd {inside} && touch made && cat file; cat key; rm sub/fixed; mv sub moved");
            assert_eq!(lab.sh(&script).flags(flag).fails().stdout, "text");
            assert!(lab.home.join("data/sub/fixed").exists() && lab.home.join("data/made").exists());
        }
        lab.run("touch /mnt/x/file").flags("--bind ~/data:/mnt/x:r").fails().says("Read-only");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn our_own_files_are_never_visible() {
    both(|lab| {
        files(lab, "allow: [{path: \"~\", mode: rw}, ~/.openShell/policies]");
        lab.run("touch made").exits(0).says("it is OpenShell's own");
        let tries = ["ls .openShell", "mv .openShell moved", "mkdir .openShell/policies"];
        assert_eq!(try_to(lab, &tries), "");
        let names = "policies/main.yaml logs/policy.jsonl state/gateway.sock";
        assert_eq!(lab.sh(&format!("cd .openShell; ls {names}")).fails().stdout, "");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_policy_file_in_the_workspace_cannot_be_changed() {
    both(|lab| {
        let text = lab::Install::policy_text("lab", "include: [includes/soft.yaml, hard.yaml]");
        lab.write("rules/v1/main.yaml", &text);
        lab.write("includes/soft.yaml", "allow: []");
        fs::hard_link(lab.write("deep/hard.yaml", "allow: []"), lab.home_path("policies/hard.yaml")).unwrap();
        symlink("v1", lab.work.join("rules/current")).unwrap();
        symlink(lab.work.join("includes"), lab.home_path("policies/includes")).unwrap();
        fs::remove_file(lab.home_path("policies/main.yaml")).unwrap();
        symlink(lab.work.join("rules/current/main.yaml"), lab.home_path("policies/main.yaml")).unwrap();
        let tries = [
            "echo >> rules/v1/main.yaml",
            "echo >> includes/soft.yaml",
            "echo >> deep/hard.yaml",
            "touch new && mv new rules/v1/main.yaml",
            "ln rules/v1/main.yaml second",
            "rm rules/current",
            "mv rules/v1 rules/v2",
            "mv rules moved",
            "mv includes moved",
        ];
        assert_eq!(try_to(lab, &tries), "");

        // Nor can a file be supplied that a link of ours is waiting for.
        fs::remove_file(lab.home_path("config.yaml")).unwrap();
        symlink(lab.work.join("settings.yaml"), lab.home_path("config.yaml")).unwrap();
        lab.run("touch settings.yaml").exits(125).says("settings.yaml does not exist");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_binary_cannot_be_replaced() {
    both(|lab| {
        lab.command("mkdir tools").ok();
        lab.command("cp ../bin/openshell tools/real").ok();
        symlink("real", lab.work.join("tools/openshell")).unwrap();
        let script =
            "cd tools; touch new; echo > real; mv new real; rm real; rm openshell; mv ../tools ../moved; ls";
        assert_eq!(lab.command("env tools/openshell run -- sh -c").arg(script).ok(), "new\nopenshell\nreal");
        lab.command("cmp ../bin/openshell tools/openshell").ok();
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn what_is_hidden_can_be_explained() {
    both(|lab| {
        lab.write("key", "secret");
        files(lab, &format!("allow: [{WORK}], deny: [./key]"));
        lab.openshell("policy show").exits(0).says("/etc/ssl/certs").says("sandboxes/lab/home");
        lab.openshell("policy check --path probe.py").exits(0).says("filesystem.allow=. (main.yaml:3)");
        lab.openshell("policy check --path key").exits(1).says("filesystem.deny=./key (main.yaml:3)");
        lab.openshell("policy check --path /etc/shadow").exits(1).says("filesystem.default=deny");
        lab.openshell("policy check --env PATH").exits(0).says("env.allow=PATH");
        lab.openshell("policy check --env EDITOR").exits(1).says("env.default=deny");

        let tool = lab.write(lab.home.join(".nvm/v1/bin/tool"), "#!/bin/sh\necho ran");
        lab.command("chmod +x").arg(&tool).ok();
        let path = format!("{}:{}/bin:{}", tool.parent().unwrap().display(), lab.root().display(), lab::PATH);
        lab.run("tool").env("PATH", &path).exits(127).says("- path: \"~/.nvm/v1\"\n      mode: r");
        let _under_way = lab.agent();
        files(lab, "allow: [~/.nvm/v1]");
        lab.reload();
        let said = || fs::read_to_string(lab.home_path("logs/policy.jsonl")).unwrap();
        eventually("the reload says when it applies", || said().contains("apply only to the next run"));
        assert_eq!(lab.run("tool").env("PATH", &path).ok(), "ran");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn no_spelling_gets_past_a_rule_in_a_folder_that_ignores_case() {
    let lab = crate::lab(&[]);
    let (image, drive) = (lab.root().join("ntfs"), lab.root().join("drive"));
    fs::File::create(&image).unwrap().set_len(16 << 20).unwrap();
    lab.make_folder(&drive);
    lab.command("mkntfs -FfQ").arg(&image).ok();
    lab.command("lowntfs-3g -o ignore_case").arg(&image).arg(&drive).ok();
    let in_drive = |command: lab::Cmd| command.dir(&drive);
    let fill = "mkdir .git; echo secret | tee .env .git/config credentials.json";
    in_drive(lab.command("sh -c").arg(fill)).ok();
    let rules =
        |denied| format!("filesystem: {{allow: [{{path: ., mode: rw}}, .git/config], deny: [{denied}]}}");

    lab.policy(&rules(".env"));
    let attempts = "cat .ENV .eNv; echo x >> .git/CONFIG; echo x >> .GIT/Config; rm -f .Env; mv .GIT moved; echo ok > new";
    assert_eq!(in_drive(lab.sh(attempts)).ok(), "");
    assert_eq!(in_drive(lab.command("cat .ENV .GIT/CONFIG NEW")).ok(), "secret\nsecret\nok");

    lab.policy(&rules("credentials.json"));
    in_drive(lab.run("true")).exits(125).says("its folder ignores case");
    lab.command("umount").arg(&drive).ok();
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_run_outlives_a_host_that_keeps_replacing_a_read_only_file() {
    let lab = crate::lab(&[]);
    let config = lab.write(".git/config", "");
    lab.policy("filesystem: {allow: [{path: ., mode: rw}, .git/config]}");
    let mut agent = lab.agent();
    let replace = "import os\nfor _ in range(20000): open('.git/config.lock', 'w').close(); os.rename('.git/config.lock', '.git/config')";
    lab.command("python3 -c").arg(replace).ok();
    eventually("it is read-only again", || agent.ask(&format!("open({config:?}, 'a')")) == "EROFS");
}
