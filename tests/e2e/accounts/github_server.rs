//! A stand-in for GitHub: real `git http-backend`, Git LFS as GitHub lays it out, and what `gh` needs of the API.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lab::internet::{Request, Response};
use lab::{Lab, Machine};
use serde_json::{Value, json};

pub const TOKEN: &str = "gho_0123456789therealtokenoftheuser01234";
const REPOSITORIES: [&str; 3] = ["me/app", "me/other", "stranger/loot"];

pub struct GitHub {
    folder: PathBuf,
    machine: Machine,
}

impl GitHub {
    pub fn start(lab: &Lab) -> Self {
        let folder = lab.root().join("github");
        for name in REPOSITORIES {
            lab.internet
                .machine
                .command("git init -q --bare -b main")
                .arg(folder.join(format!("{name}.git")))
                .ok();
        }
        let (served, objects) = (folder.clone(), Arc::new(Mutex::new(HashMap::new())));
        let machine = lab.internet.machine.clone();
        lab.internet.route("/", move |request| {
            let path = request.target.split('?').next().unwrap();
            let object = || path.rsplit('/').next().unwrap().to_owned();
            match &*request.host {
                "github.com" if path.ends_with("/objects/batch") => batch(request, &objects.lock().unwrap()),
                "github.com" if path.ends_with("/locks/verify") => answer(json!({"ours": [], "theirs": []})),
                "github.com" if path.contains("/releases/download/") => release_asset(),
                "github.com" => git(request, &machine, &served),
                "github-cloud.s3.amazonaws.com" => {
                    objects.lock().unwrap().insert(object(), request.body.to_vec());
                    Response::new("")
                }
                "github-cloud.githubusercontent.com" => {
                    Response::new(objects.lock().unwrap()[&object()].clone())
                }
                "release-assets.githubusercontent.com" => Response::new("the asset"),
                "api.github.com" if path == "/graphql" => graphql(request),
                "api.github.com" if path.contains("/releases/assets/") => release_asset(),
                _ if request.method == "HEAD" => Response::new("").status(404),
                _ => answer(release()),
            }
        });
        Self { folder, machine: lab.internet.machine.clone() }
    }

    /// The names of a repository's refs.
    pub fn refs(&self, repository: &str) -> String {
        self.machine
            .command("git for-each-ref --format=%(refname:short)")
            .dir(self.folder.join(format!("{repository}.git")))
            .ok()
            .replace('\n', " ")
    }
}

fn answer(value: Value) -> Response {
    Response::new(value.to_string()).header("content-type", "application/json")
}

fn is_signed_in(request: &Request) -> bool {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")));
    request.header("authorization").is_some_and(|given| given == basic || given.ends_with(TOKEN))
}

fn git(request: &Request, machine: &Machine, folder: &Path) -> Response {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    if request.target.contains("receive-pack") && !is_signed_in(request) {
        return Response::new("").status(401).header("www-authenticate", "Basic realm=\"GitHub\"");
    }
    let (input, output) =
        (tempfile::NamedTempFile::new_in(folder).unwrap(), tempfile::NamedTempFile::new_in(folder).unwrap());
    std::fs::write(&input, &request.body).unwrap();
    let mut backend = machine.command("sh -c").arg(format!(
        "git http-backend <{} >{}",
        input.path().display(),
        output.path().display()
    ));
    for (variable, header) in [
        ("CONTENT_TYPE", "content-type"),
        ("HTTP_CONTENT_ENCODING", "content-encoding"),
        ("GIT_PROTOCOL", "git-protocol"),
    ] {
        backend = backend.env(variable, request.header(header).unwrap_or_default());
    }
    let variables = [
        ("REQUEST_METHOD", &*request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("REMOTE_USER", "me"),
        ("GIT_HTTP_EXPORT_ALL", "1"),
    ];
    variables
        .into_iter()
        .fold(backend, |backend, (name, value)| backend.env(name, value))
        .env("GIT_PROJECT_ROOT", folder)
        .output();
    let output = std::fs::read(output).unwrap();
    let end = output.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]).into_owned();
    let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
    Response::new(output[end + 4..].to_vec())
        .status(field("Status: ").map_or(200, |status| status[..3].parse().unwrap()))
        .header("content-type", field("Content-Type: ").unwrap_or("text/plain"))
}

fn batch(request: &Request, stored: &HashMap<String, Vec<u8>>) -> Response {
    let asked: Value = serde_json::from_slice(&request.body).unwrap();
    let objects = asked["objects"].as_array().unwrap().iter().map(|object| {
        let id = object["oid"].as_str().unwrap();
        let actions = match asked["operation"].as_str() {
            Some("download") => json!({"download": {"href": format!("https://github-cloud.githubusercontent.com/alambic/media/{id}?X-Amz-Credential=AKIA1%2F1&token=1")}}),
            _ if stored.contains_key(id) => json!({}),
            _ => json!({
                "upload": {
                    "href": format!("https://github-cloud.s3.amazonaws.com/alambic/media/{id}?actor_id=1&key_id=0"),
                    "header": {"Authorization": "AWS4-HMAC-SHA256 Credential=AKIA1/1/us-east-1/s3/aws4_request,SignedHeaders=host,Signature=ab"},
                },
                "verify": {"href": format!("https://lfs.github.com/me/app/objects/{id}/verify"), "header": {"Authorization": "RemoteAuth issued"}},
            }),
        };
        json!({"oid": id, "size": object["size"], "actions": actions})
    });
    Response::new(json!({"objects": objects.collect::<Vec<_>>()}).to_string())
        .header("content-type", "application/vnd.git-lfs+json")
}

fn release() -> Value {
    let asset =
        json!({"name": "tool", "size": 9, "url": "https://api.github.com/repos/me/app/releases/assets/1"});
    json!({
        "id": 1, "url": "https://api.github.com/repos/me/app/releases/1", "tag_name": "v1", "assets": [asset], "html_url": "https://github.com/me/app/releases/v1",
        "upload_url": "https://uploads.github.com/repos/me/app/releases/1/assets{?name,label}",
    })
}

fn release_asset() -> Response {
    Response::new("")
        .status(302)
        .header("location", "https://release-assets.githubusercontent.com/1?sig=signed&jwt=issued")
}

/// An id is the kind of its object, and its repository. `gh` refuses a field that it has not asked for.
fn graphql(request: &Request) -> Response {
    let asked: Value = serde_json::from_slice(&request.body).unwrap();
    let (query, variables) = (asked["query"].as_str().unwrap(), &asked["variables"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (owner, name) = (text(&variables["owner"]), text(&variables["name"]) + &text(&variables["repo"]));
    let repository = json!({
        "id": format!("R:{owner}/{name}"), "name": name, "owner": {"login": owner}, "hasIssuesEnabled": true,
        "viewerPermission": "ADMIN", "defaultBranchRef": {"name": "main"}, "pullRequests": {"nodes": []},
        "issue": {"__typename": "Issue", "id": format!("I:{owner}/{name}"), "number": 1, "state": "OPEN", "url": "https://github.com/i/1"},
    });
    let node = |id: &Value| match text(id).split_once(':') {
        Some(("R", name)) => json!({"__typename": "Repository", "nameWithOwner": name}),
        Some((_, name)) => json!({"__typename": "Issue", "repository": {"nameWithOwner": name}}),
        None => Value::Null,
    };
    let made = json!({"url": "https://github.com/made/1"});
    let data = match [
        "nodes(ids",
        "createIssue(",
        "createPullRequest(",
        "addComment(",
        "mutation",
        "__type(",
        "query RepositoryNetwork",
    ]
    .iter()
    .position(|part| query.contains(part))
    {
        _ if !is_signed_in(request) => return Response::new("{}").status(401),
        Some(0) => {
            json!({"nodes": variables["ids"].as_array().unwrap().iter().map(node).collect::<Vec<_>>()})
        }
        Some(1) => json!({"createIssue": {"issue": made}}),
        Some(2) => json!({"createPullRequest": {"pullRequest": made}}),
        Some(3) => json!({"addComment": {"commentEdge": {"node": made}}}),
        Some(4 | 5) => json!({}),
        Some(_) => {
            json!({"viewer": {"login": "me"}, "repo_000": {"id": "R:me/app", "name": "app", "owner": {"login": "me"}, "viewerPermission": "ADMIN", "defaultBranchRef": {"name": "main"}}})
        }
        None if query.contains("release(") => json!({"repository": {"release": null}}),
        None => json!({"repository": repository}),
    };
    answer(json!({ "data": data }))
}
