//! Whose run it is: an ordinary user's through sudo, or the one that root names.

use std::os::unix::fs::{MetadataExt, chown};

use lab::{USER, USER_ID};

use crate::{lab, user_lab};

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_command_and_every_file_belong_to_the_user() {
    let lab = user_lab(&["good.example.com"]);
    let ids = lab.sh("curl -fsS -o page https://good.example.com/ && id -u && id -G").ok();
    assert_eq!(ids, format!("{USER_ID}\n{USER_ID}"));
    assert!(lab.work.join("page").exists());
    let foreign = lab.host.command("find").arg(&lab.home).arg(&lab.work).flags(&format!("! -user {USER}"));
    assert_eq!(foreign.ok(), "");
    assert_eq!(std::fs::metadata(format!("/proc/{}", lab.gateway_pid())).unwrap().uid(), USER_ID);
    assert!(crate::text(&lab.allowed("good.example.com", 443), "exe").ends_with("/curl"));
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn sudo_gives_nothing_inside_a_run() {
    let lab = user_lab(&[]);
    lab.sudo_rights("ALL=(ALL:ALL) NOPASSWD: ALL");
    assert_eq!(lab.command("sudo -n id -u").ok(), "0");
    assert_eq!(lab.sh("sudo -n id -u || echo refused").ok(), "refused");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_ebpf_root_can_name_the_user() {
    let lab = lab(&["good.example.com"]);
    chown(&lab.work, Some(USER_ID), Some(USER_ID)).unwrap();
    let script = lab.sh("curl -fsS -o page https://good.example.com/ && id -u && id -G");
    assert_eq!(script.flags(&format!("--user {USER}")).ok(), format!("{USER_ID}\n{USER_ID}"));
    assert_eq!(lab.work.join("page").metadata().unwrap().uid(), USER_ID);
    lab.run("true").flags("--user no-such-user").exits(125).says("no-such-user");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn an_ordinary_user_cannot_name_root() {
    let lab = user_lab(&[]);
    lab.run("touch started").flags("--user root").exits(125);
    assert!(!lab.work.join("started").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn with_ebpf_no_terminal_and_no_passwordless_sudo_it_says_why_and_refuses() {
    let lab = user_lab(&[]);
    lab.sudo_rights("ALL=(ALL:ALL) ALL");
    // Its input stays open and silent, so a prompt would hang.
    let mut run = lab.run("touch started").spawn();
    assert_eq!(run.rest(), "");
    assert_eq!(run.wait().says("sudo").code(), 125);
    assert!(!lab.work.join("started").exists());
}
