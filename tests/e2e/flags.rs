//! A flag that a command's help shows is obeyed or refused.

use crate::install;

#[test]
fn a_preset_goes_to_the_sandbox_that_is_named() {
    let install = install();
    install.openshell("policy preset apply full --sandbox lib").exits(0).says("lib.yaml");
    install.openshell("policy check any.example.com --sandbox lib").ok();
    install.openshell("policy check any.example.com").exits(1);

    std::fs::rename(install.home_path("policies/lib.yaml"), install.home_path("policies/other.yaml"))
        .unwrap();
    install.openshell("policy preset apply strict --sandbox lib").exits(0).says("other.yaml.1.bak");
    install.openshell("policy check any.example.com --sandbox lib").exits(1);
    install.openshell("policy preset apply full --sandbox other").exits(2).says("other.yaml is taken");
    install.openshell("policy preset apply full --sandbox ../up").exits(2).says("bad sandbox name");
}

#[test]
fn diff_and_import_obey_the_sandbox() {
    let install = install();
    install.command("cp -r").arg(install.home_path("policies")).arg("before").ok();
    install.openshell("policy preset apply full --sandbox lib").ok();
    install.openshell("policy diff --against before --sandbox lib").exits(0).says("Access gained");
    install.openshell("policy diff --against before --sandbox lab").exits(0).says("no change");
    install.openshell("policy diff --against before --sandbox none").exits(2).says("sandbox: none");
    install.write("srt.json", r#"{"network": {"allowedDomains": []}}"#);
    install.openshell("policy import srt.json --sandbox mine").exits(0).says("sandbox: mine");
}

#[test]
fn a_shared_flag_that_a_command_would_ignore_is_refused() {
    let install = install();
    for (flag, commands) in [
        (
            "--policy",
            "status,stop,logs,dashboard,exec,cleanup,provider list,approvals list,policy show --active",
        ),
        ("--sandbox", "policy validate,policy test,policy reload,policy schema,policy preset list"),
    ] {
        for command in commands.split(',') {
            install.openshell(&format!("{command} {flag} other")).output().says(&format!("takes no {flag}"));
        }
    }
    for command in ["run", "exec", "serve", "completions bash"] {
        install.openshell(&format!("{command} --json")).output().says("takes no --json");
    }
}

#[test]
fn a_lone_main_yml_is_named() {
    let install = install();
    std::fs::rename(install.home_path("policies/main.yaml"), install.home_path("policies/main.yml")).unwrap();
    install.openshell("policy validate").exits(2).says("there is a main.yml; rename it to main.yaml");
}
