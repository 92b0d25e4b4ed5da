//! `config.yaml`.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    num::NonZero,
};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;

use super::{HistorySettings, Home};
use crate::{
    jailer::protocol::Backend,
    yaml::{Node, Reader},
};

#[derive(Clone)]
pub struct Settings {
    /// `None` is `auto`.
    pub capture: Option<Backend>,
    pub listen: SocketAddr,
    pub proxy: Option<SocketAddr>,
    pub stand_ins: Ipv4Net,
    pub log: LogSettings,
    pub history: HistorySettings,
    pub webhook: Option<hyper::Uri>,
    /// Open connections, for each sandbox. Less if the gateway may not open so many files.
    pub max_connections: usize,
    /// A URL, or `none`; and the hosts to reach without it, as in `NO_PROXY`.
    pub upstream_proxy: Option<String>,
    pub no_proxy: Option<String>,
    /// Where the dashboard may make changes, besides its own loopback origin.
    pub admin_origin: Option<hyper::Uri>,
    /// OpenClaw's settings, whose gateway token may view the dashboard.
    pub openclaw_config: Option<std::path::PathBuf>,
}

#[derive(Debug, Clone, Copy)]
pub struct LogSettings {
    pub file_size: u64,
    pub files: usize,
    pub events_per_second: u32,
}

const KEYS: &[&str] = &[
    "capture",
    "listen",
    "proxy",
    "stand_ins",
    "log",
    "history",
    "webhook",
    "max_connections",
    "admin_origin",
    "openclaw_config",
    "upstream_proxy",
    "no_proxy",
];

impl Default for Settings {
    fn default() -> Self {
        Self {
            capture: None,
            listen: (Ipv4Addr::LOCALHOST, 18700).into(),
            proxy: None,
            stand_ins: Ipv4Net::new_assert(Ipv4Addr::new(28, 128, 0, 0), 12),
            log: LogSettings { file_size: 64 << 20, files: 8, events_per_second: 50 },
            history: HistorySettings::default(),
            webhook: None,
            max_connections: 16384,
            admin_origin: None,
            upstream_proxy: None,
            no_proxy: None,
            openclaw_config: None,
        }
    }
}

impl Settings {
    pub fn load(home: &Home) -> Result<Self> {
        let text = match fs::read_to_string(home.config()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.with_context(|| format!("reading {}", home.config().display()))?,
        };
        let mut reader = Reader::new("config.yaml");
        let settings = reader.parse(&text).map(|root| Self::read(&mut reader, &root));
        // No line is quoted, since the file may hold passwords.
        reader.problems.finish(|_| None);
        settings.filter(|_| reader.problems.first_error().is_none()).ok_or(reader.problems.into())
    }

    /// `ADDR:PORT`, or a port on loopback.
    pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
        port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
            .or(text.parse())
            .map_err(|_| format!("{text:?} is not ADDR:PORT"))
    }

    fn read(reader: &mut Reader, root: &Node) -> Self {
        let default = Self::default();
        let fields = reader.fields(root, "config.yaml", KEYS);
        let nothing = Node::default();
        let log = reader.fields(
            fields.get("log").unwrap_or(&nothing),
            "`log`",
            &["file_size_mb", "files", "events_per_second"],
        );
        let mut number = |node: Option<&Node>| {
            node.and_then(|node| reader.value::<NonZero<u32>>(node, "number", "8")).map(NonZero::get)
        };
        let log = LogSettings {
            file_size: number(log.get("file_size_mb"))
                .map_or(default.log.file_size, |size| u64::from(size) << 20),
            files: number(log.get("files")).map_or(default.log.files, |files| files as usize),
            events_per_second: number(log.get("events_per_second")).unwrap_or(default.log.events_per_second),
        };
        let max_connections =
            number(fields.get("max_connections")).map_or(default.max_connections, |count| count as usize);
        let mut address = |key| {
            fields
                .get(key)
                .and_then(|node| reader.with(node, "address", "127.0.0.1:18700", Self::parse_address))
        };
        let (listen, proxy) = (address("listen").unwrap_or(default.listen), address("proxy"));
        let stand_ins = fields
            .get("stand_ins")
            .and_then(|node| reader.with(node, "`stand_ins`", "28.128.0.0/12", stand_ins));
        let mut url =
            |key| fields.get(key).and_then(|node| reader.with(node, "URL", "https://example.com", url));
        let (webhook, admin_origin) = (url("webhook"), url("admin_origin"));
        let openclaw_config =
            fields.get("openclaw_config").and_then(|node| reader.value(node, "path", "/srv/openclaw.json"));
        let upstream_proxy = fields
            .get("upstream_proxy")
            .and_then(|node| reader.text(node, "`upstream_proxy`"))
            .map(|url| url.trim().into());
        let exceptions: Vec<_> =
            fields.list("no_proxy").iter().filter_map(|node| reader.text(node, "`no_proxy`")).collect();
        let no_proxy = fields.has("no_proxy").then(|| exceptions.join(","));
        let capture = fields.get("capture").and_then(|node| reader.with(node, "`capture`", "auto", capture));
        Self {
            capture: capture.flatten(),
            listen,
            proxy,
            stand_ins: stand_ins.unwrap_or(default.stand_ins),
            log,
            history: HistorySettings::read(reader, fields.get("history").unwrap_or(&nothing)),
            webhook,
            max_connections,
            admin_origin,
            openclaw_config,
            upstream_proxy,
            no_proxy,
        }
    }
}

fn capture(text: &str) -> Result<Option<Backend>, &'static str> {
    match &*text.to_ascii_lowercase() {
        "auto" => Ok(None),
        "ebpf" => Ok(Some(Backend::Ebpf)),
        "rootless" => Ok(Some(Backend::Rootless)),
        _ => Err("it is auto, ebpf or rootless"),
    }
}

fn stand_ins(text: &str) -> Result<Ipv4Net, &'static str> {
    let usable = |block: &Ipv4Net| {
        (8..=28).contains(&block.prefix_len()) && !matches!(block.addr().octets()[0], 0 | 127 | 224..=239)
    };
    text.parse()
        .ok()
        .filter(usable)
        .map(|block| block.trunc())
        .ok_or("it is a block of unicast IPv4 addresses, from /8 to /28")
}

fn url(text: &str) -> Result<hyper::Uri, &'static str> {
    let web = |url: &hyper::Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    text.parse().ok().filter(web).ok_or("it is not an http or https URL")
}
