//! A private package registry's downloads get its key, which the package manager never has.

use lab::internet::Response;
use serde_json::json;

use super::Developer;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn npm_installs_from_it_and_can_neither_publish_nor_use_the_key_elsewhere() {
    let developer = Developer::new();
    developer.add_key("work --registry https://packages.example.com/npm", "real-token");
    developer.policy("extends: standard\nproviders: [work]");
    developer.write(
        developer.home.join(".npmrc"),
        "registry=https://packages.example.com/npm/\n//packages.example.com/npm/:_authToken=real-token\n",
    );
    developer.put("package/package.json", r#"{"name": "tool", "version": "1.0.0"}"#);
    developer.outside("tar czf tool.tgz package").ok();
    let archive = std::fs::read(developer.project.join("tool.tgz")).unwrap();
    developer.internet.route("/npm/", move |sent| match &*sent.target {
        _ if sent.header("authorization") != Some("Bearer real-token") => Response::new("").status(401),
        "/npm/tool.tgz" => Response::new(archive.clone()),
        _ => {
            let version = json!({"name": "tool", "version": "1.0.0", "dist": {"tarball": "https://packages.example.com/npm/tool.tgz"}});
            Response::new(json!({"name": "tool", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}).to_string())
        }
    });
    developer.inside("npm install tool; ! grep -r real-token ~/.npmrc ~/.npm").ok();
    assert!(developer.read("node_modules/tool/package.json").contains("1.0.0"));

    let before = developer.internet.requests().len();
    let lines = [
        "-T tool.tgz https://packages.example.com/npm/tool",
        "--path-as-is https://packages.example.com/npm/../admin",
    ];
    assert_eq!(developer.statuses(&lines), "403 401");
    let later: Vec<_> = developer.internet.requests().split_off(before);
    assert!(later.len() == 1 && later[0].header("authorization").is_none());

    developer.add_key("work --registry https://packages.example.com/my%20simple/ --user me", "pw");
    assert_eq!(developer.statuses(&["https://packages.example.com/my%20simple/tool/"]), "200");
    assert_eq!(developer.internet.requests().pop().unwrap().header("authorization"), Some("Basic bWU6cHc="));
}
