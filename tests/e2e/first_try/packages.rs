//! `policy add npm` and its like.

use std::time::Duration;

use crate::projects::Developer;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_denied_npm_install_says_why_and_the_fix_opens_downloads_only() {
    let developer = Developer::new();
    developer.write(
        developer.home.join(".npmrc"),
        "registry=https://packages.example.com/npm/\nupdate-notifier=false\n",
    );
    developer.put("package.json", "{}");
    // npm would go on trying for over a minute if it took the denial for a fault of the network.
    let denied = developer.inside("npm install left 2>&1").timeout(Duration::from_secs(45)).fails();
    assert!(denied.stdout.contains("OpenShell denied packages.example.com:443"), "{denied}");
    denied.says("→ openshell policy add npm");
    developer.internet.assert_never_saw("packages.example.com");

    developer.put(".npmrc", "registry=https://bad.example.com/");
    developer
        .here("policy add npm")
        .exits(2)
        .says("npm downloads from packages.example.com:443")
        .says("--yes");
    developer.here("policy add npm --yes").ok();
    let url = "https://packages.example.com/npm";
    let lines = [
        format!("{url}/left"),
        format!("-T lib/code {url}/left"),
        format!("-d a {url}/-/npm/v1/security/advisories/bulk"),
        "https://bad.example.com/".into(),
    ];
    assert_eq!(developer.statuses(&lines.each_ref().map(String::as_str)), "200 403 200 403");
    assert!(developer.arrived().iter().all(|request| !request.starts_with("PUT")));

    developer.here("policy remove npm").ok();
    assert_eq!(developer.statuses(&[&lines[0]]), "403");
    let include = developer.home_path("policies/includes/npm.yaml");
    assert!(!include.exists());

    developer.here("policy add npm --yes").ok();
    let edited = std::fs::read_to_string(&include).unwrap() + "# mine\n";
    developer.write(&include, &edited);
    developer.here("policy remove npm").ok();
    assert_eq!(std::fs::read_to_string(&include).unwrap(), edited);
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn each_ecosystems_hosts_come_from_the_users_own_tool() {
    let developer = Developer::new();
    let write = |path: &str, text: &str| developer.write(developer.home.join(path), text);
    developer.here("policy add cargo --yes").exits(2).says("no registry was found for cargo");
    write(".config/pip/pip.conf", "[global]\nindex-url = https://me:S3CRET@python.example.com:8443/simple\n");
    write(".cargo/config.toml", "[source.mirror]\nregistry = \"sparse+https://index.example.com/\"\n");
    write(
        ".cargo/registry/index/index.example.com-1949cf8c/config.json",
        r#"{"dl": "https://crates.example.com/dl", "api": "https://api.example.com"}"#,
    );
    write(".config/go/env", "GOPROXY=https://go.example.com,direct\nGOSUMDB=sums.example.com\n");
    let mirror = "<id>own</id><mirrorOf>*</mirrorOf><url>https://maven.example.com/all</url>";
    write(".m2/settings.xml", &format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"));
    let added = developer.here("policy add pypi cargo go maven --yes").timeout(lab::PATIENCE * 3).exits(0);
    added
        .says("pypi downloads from python.example.com:8443\n")
        .says("cargo downloads from crates.example.com:443, index.example.com:443\n")
        .says("go downloads from go.example.com:443, sums.example.com:443\n")
        .says("maven downloads from maven.example.com:443\n");
    assert!(!added.to_string().contains("S3CRET"));
    developer.here("policy check maven.example.com --method PUT").exits(1);
}
