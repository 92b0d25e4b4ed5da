//! A request is checked the same however it arrives, and reaches the rules only with one host and one framing.
//!
//! The policy denies everything, so nothing is looked up or dialled, and each 403 tells what was checked.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use openshell::{
    audit::Audit,
    capture::{Identifier, ProcessId},
    config::Settings,
    dns::NameTable,
    net::Target,
    proxy::{
        self, Proxy,
        http::{Entry, serve_transport},
    },
    workload::{Connection, MemoryPool, Resources, RunInfo, Slots, WorkerPool, Workload},
};
use openshell_fuzz::{HOME, assert_plain, policy};

use crate::client::Client;

pub const TOKEN: &str = "token";
const DENIED: &str = "OpenShell denied ";

static GATEWAY: LazyLock<(Arc<Proxy>, Arc<Workload>)> = LazyLock::new(|| {
    let settings = Settings { upstream_proxy: Some("none".into()), ..Settings::default() };
    let audit = Audit::start(&HOME.logs(), settings.log).unwrap();
    let proxy = Proxy::new(&HOME, &settings, &audit, Vec::new()).unwrap();
    let (slots, workers) = (Slots::new(10, 1024, audit.faults.clone()), WorkerPool::start().unwrap());
    let resources = Resources { audit, workers, slots, memory: MemoryPool::default() };
    let names = NameTable::open(settings.stand_ins, None);
    let workload = Workload::new(RunInfo::default(), &resources, Identifier::default(), names, None);
    workload
        .policy
        .send_replace(policy("network: {deny: [{host: a.example, methods: DELETE, paths: /a/**}]}"));
    (proxy, workload)
});

#[derive(Debug, PartialEq)]
enum Verdict {
    Unread,
    WantsToken,
    /// The body is empty for `HEAD`.
    Refused {
        rule: String,
        body: String,
    },
}

pub fn http1(entry: impl Fn() -> Entry, bytes: &[u8], step: usize) {
    let verdict = first_verdict(&serve(entry(), bytes, usize::MAX, false));
    assert_eq!(verdict, first_verdict(&serve(entry(), bytes, step, false)));
    let Verdict::Refused { rule, body } = verdict else { return };
    assert_plain(&body);

    let mut headers = [httparse::EMPTY_HEADER; 1000];
    let mut request = httparse::Request::new(&mut headers);
    // Like nginx, the proxy skips any CR and LF before a request, and passes none of them on.
    let skipped = bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    assert!(request.parse(&bytes[skipped..]).unwrap().is_complete());
    let values = |name: &str| -> Vec<_> {
        let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| String::from_utf8_lossy(header.value)).collect()
    };
    if let Entry::Explicit(Some(_)) = entry() {
        let credentials = &values("proxy-authorization")[0];
        let word = credentials.split_once(' ').unwrap().1;
        assert!(word == TOKEN || BASE64_STANDARD.decode(word).unwrap().ends_with(TOKEN.as_bytes()));
    }
    if !rule.starts_with("network.") {
        return;
    }
    let hosts = values("host");
    assert!(hosts.len() <= 1);
    assert!(values("content-length").is_empty() || values("transfer-encoding").is_empty());
    let Some(checked) = body.strip_prefix(DENIED).and_then(|rest| rest.split(' ').next()) else { return };
    let checked: Target = checked.parse().unwrap();
    if let Some(host) = hosts.first().filter(|_| request.method != Some("CONNECT")) {
        assert_eq!(host.parse::<Target>().unwrap().host, checked.host);
    }
    if let Entry::Plain(tunnel) | Entry::Inspected(tunnel) = entry() {
        assert!(tunnel.dialled.is_some() || tunnel.target == checked);
    }
}

/// The frames follow a client's preface and empty settings.
pub fn http2(entry: Entry, frames: &[u8], step: usize) {
    serve(entry, &[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0", frames].concat(), step, true);
}

fn serve(entry: Entry, bytes: &[u8], step: usize, h2: bool) -> Vec<u8> {
    let client = Client::new(bytes, step);
    let heard = client.heard.clone();
    let (proxy, workload) = &*GATEWAY;
    let connection = Connection::open(workload, ProcessId::default()).unwrap();
    crate::block_on(serve_transport(
        &proxy::Client { proxy: proxy.clone(), connection },
        entry,
        Box::new(client),
        h2,
    ));
    assert_eq!(workload.connection_count(), 0, "a connection outlived its client");
    std::mem::take(&mut heard.lock())
}

/// Only the first: the connection ends after a request whose body is left unread.
fn first_verdict(heard: &[u8]) -> Verdict {
    if heard.is_empty() {
        return Verdict::Unread;
    }
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut reply = httparse::Response::new(&mut headers);
    let rest = &heard[reply.parse(heard).unwrap().unwrap()..];
    let value = |name: &str| {
        let header = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        str::from_utf8(header.unwrap().value).unwrap()
    };
    match reply.code.unwrap() {
        400 | 414 | 431 => Verdict::Unread,
        407 => Verdict::WantsToken,
        403 => {
            let length = if rest.starts_with(DENIED.as_bytes()) {
                value("content-length").parse().unwrap()
            } else {
                0
            };
            let body = str::from_utf8(&rest[..length]).unwrap().into();
            Verdict::Refused { rule: value("x-openshell-rule").into(), body }
        }
        status => panic!("a request that nothing allows got {status}"),
    }
}
