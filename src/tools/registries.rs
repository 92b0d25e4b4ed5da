//! Learns where a package manager downloads from, by asking the user's own, so that a company's mirror is found too.
//!
//! The tools start in `/`, and so read none of a project's settings, which a run could have written.

use std::{collections::BTreeSet, net::ToSocketAddrs, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::services;
use crate::{
    config::{Home, Launcher},
    net::{Host, PortSet, Target, is_internal},
    os::{
        paths::{entries, read_small},
        program,
    },
    policy::{Action, Ecosystem, NewRule},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_FILE: u64 = 1 << 20;
/// pip's own index keeps its files on a second host.
const PIP_FILES: &str = "from pip._internal.models.index import PyPI; print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)";
/// `npm install` ends by sending its list of packages here.
const NPM_AUDIT: &str = "/**/-/npm/v1/security/**";

struct Tools<'h> {
    home: &'h Home,
    launcher: Launcher<'h>,
}

/// As an include.
pub fn learn(home: &Home, name: &str, ecosystem: Ecosystem) -> Result<String> {
    let tools = Tools { home, launcher: Launcher::from_environment(home) };
    let (said, fix) = match ecosystem {
        Ecosystem::Npm => (tools.npm(), "install npm"),
        Ecosystem::Pypi => (tools.pypi(), "install pip"),
        Ecosystem::Cargo => (tools.cargo(), "install cargo, and have it fetch one crate outside a run"),
        Ecosystem::Go => (tools.go(), "install go"),
        Ecosystem::Maven => (tools.maven(), "install mvn"),
    };
    let targets = targets_in(&said);
    ensure!(
        !targets.is_empty(),
        "no registry was found for {name}; {fix}, or name its hosts with `openshell policy allow HOST --method GET`"
    );
    let mut rules = Vec::new();
    for Target { host, port } in targets {
        let mut addresses = (host.to_string(), port).to_socket_addrs().into_iter().flatten();
        let private = matches!(host, Host::Name(_))
            && !host.is_loopback()
            && addresses.any(|address| is_internal(address.ip()));
        let on_host = NewRule::new(Action::Allow, host.into(), PortSet::single(port));
        let reads = NewRule {
            methods: vec!["GET".into(), "HEAD".into()],
            private,
            comment: Some(services::comment(name)),
            ..on_host
        };
        let audit = NewRule { methods: vec!["POST".into()], paths: vec![NPM_AUDIT.into()], ..reads.clone() };
        rules.extend([reads].into_iter().chain((ecosystem == Ecosystem::Npm).then_some(audit)));
    }
    let items: String = rules.iter().map(|rule| rule.item().block(2)).collect();
    Ok(services::learned(&format!("allow:\n{items}")))
}

/// The server of each web URL in a text.
pub fn targets_in(text: &str) -> BTreeSet<Target> {
    let with_scheme = |(scheme, port): (&'static str, u16)| {
        text.split(scheme).skip(1).filter_map(move |rest| {
            let authority = rest.split(|c: char| c.is_whitespace() || "/\"'<>),|\\".contains(c)).next()?;
            Target::parse(authority.rsplit('@').next()?, port).ok()
        })
    };
    [("https://", 443), ("http://", 80)].into_iter().flat_map(with_scheme).collect()
}

/// Each returns a text with the URLs in it.
impl Tools<'_> {
    fn npm(&self) -> String {
        let settings: Value =
            serde_json::from_str(&self.ask("npm", &["config", "list", "--json"])).unwrap_or_default();
        let registries = settings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key == "registry" || key.ends_with(":registry"));
        registries.filter_map(|(_, url)| url.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn pypi(&self) -> String {
        let pip = self.ask("python3", &["-m", "pip", "config", "list"]);
        let uv = [self.read("~/.config/uv/uv.toml"), self.read("/etc/uv/uv.toml")].concat();
        let names = ["UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL"];
        let variables =
            names.map(|name| format!("url={}\n", std::env::var(name).unwrap_or_default())).concat();
        let chosen = lines_with(&[&*pip, &uv, &variables].join("\n"), &["url"]);
        // A mirror takes the place of pip's own index, unless it only points at it.
        let own = self.ask("python3", &["-c", PIP_FILES]);
        let is_replaced = pip.contains(".index-url=") && targets_in(&own).is_disjoint(&targets_in(&chosen));
        if is_replaced { chosen } else { chosen + &own }
    }

    /// An index says where its crates are, and cargo keeps a copy of that.
    fn cargo(&self) -> String {
        let top =
            std::env::var_os("CARGO_HOME").map_or("~/.cargo".into(), PathBuf::from).display().to_string();
        let settings =
            [self.read(&format!("{top}/config.toml")), self.read(&format!("{top}/config"))].concat();
        let settings = lines_with(&settings, &["registry", "index"]);
        let cached = entries(&expand(&format!("{top}/registry/index"))).filter_map(|folder| {
            let index: Value = serde_json::from_str(&self.read(folder.join("config.json").to_str()?)).ok()?;
            let (host, _) = folder.file_name()?.to_str()?.rsplit_once('-')?;
            // The folder's name has neither the scheme nor the port, which the settings may have.
            let url = if settings.contains(host) { String::new() } else { format!("https://{host}") };
            Some(format!("{url} {} ", index["dl"].as_str()?))
        });
        cached.collect::<String>() + &settings
    }

    fn go(&self) -> String {
        let said = self.ask("go", &["env", "GOPROXY", "GOSUMDB"]);
        let (proxies, sums) = said.split_once('\n').unwrap_or_default();
        match sums.trim() {
            "" | "off" => proxies.into(),
            sums if sums.contains("://") => format!("{proxies} {sums}"),
            sums => format!("{proxies} https://{}", sums.split('+').next().unwrap_or(sums)),
        }
    }

    /// Offline, it fails to find a plugin that does not exist, and says where it would have looked.
    fn maven(&self) -> String {
        lines_with(
            &self.ask("mvn", &["--batch-mode", "--offline", "none.invalid:none:1:none"]),
            &["Cannot access"],
        )
    }

    /// What a program prints, whatever its status. It is nothing if the program is missing.
    fn ask(&self, name: &str, arguments: &[&str]) -> String {
        let output = self
            .launcher
            .command(name)
            .and_then(|mut command| Ok(program::output(command.args(arguments), &[], TIME_LIMIT)?));
        output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
    }

    /// Nothing, for a file that a run has been able to write.
    fn read(&self, path: &str) -> String {
        let path = expand(path);
        read_small(&path, MAX_FILE)
            .ok()
            .filter(|_| self.home.writable_above(&path).is_none())
            .unwrap_or_default()
    }
}

/// Those that have any of the words, and are no comment.
fn lines_with(text: &str, words: &[&str]) -> String {
    let is_wanted =
        |line: &&str| !line.trim_start().starts_with('#') && words.iter().any(|word| line.contains(word));
    text.lines().filter(is_wanted).map(|line| format!("{line}\n")).collect()
}

fn expand(path: &str) -> PathBuf {
    crate::os::paths::rebase(path.as_ref(), "~".as_ref(), &std::env::home_dir().unwrap_or_default())
        .unwrap_or(path.into())
}
