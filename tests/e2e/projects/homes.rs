//! Each project has a home of its own, and nothing is written out of sight.

use super::Developer;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn projects_share_no_home_unless_it_is_persistent() {
    let developer = Developer::new();
    let other = developer.home.join("src/other");
    developer.make_folder(&other);
    developer
        .inside("echo transcript > ~/notes; echo edited > ../file")
        .dir(developer.project.join("lib"))
        .ok();
    assert_eq!(developer.read("file"), "edited\n");
    assert_eq!(developer.inside("cat ~/notes").ok(), "transcript");
    developer.inside("test ! -e ~/notes; test ! -e ../app").dir(&other).ok();

    developer.policy("extends: standard\nfilesystem: {home: persistent}");
    developer.inside("echo shared > ~/notes").ok();
    assert_eq!(developer.inside("cat ~/notes").dir(&other).ok(), "shared");
    assert!(developer.home_path("state/homes/default/notes").exists());
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_write_beside_the_project_fails_or_is_reported() {
    let developer = Developer::new();
    for line in ["git worktree add ../feature", "mkdir ~/src/new"] {
        developer.inside(line).fails().says("Read-only file system");
    }
    for home in ["persistent", "project"] {
        developer.policy(&format!("extends: standard\nfilesystem: {{home: {home}}}"));
        let mut shell = developer.shell();
        for folder in [&developer.project, &developer.work] {
            developer.inside("rmdir ~/src || mv ~/src ~/moved").dir(folder).fails();
        }
        assert_eq!(shell.ask("cat ~/src/app/lib/code"), "first 0");
    }

    let in_home = developer.home.join("top");
    developer.make_folder(&in_home);
    developer.inside("mkdir ../beside ~/.cache").dir(&in_home).exits(0).says("not in yours: beside;");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_home_folder_is_never_a_project() {
    let developer = Developer::new();
    developer.outside("cd; git init -q; mkdir notes; echo private > diary").ok();
    for folder in ["", "notes"] {
        developer.inside("test ! -e ~/diary").dir(developer.home.join(folder)).ok();
    }
}
