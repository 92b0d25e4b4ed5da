//! Inspected HTTPS. These rows use real TLS: nginx serves it, and wrk and curl are the clients.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::{Cmd, Process};

use super::Bench;
use super::client::{Client, counted, pace_rows};
use super::machine::bytes;
use super::peers::listening;
use super::rounds::{attempt, interleave};
use super::table::Table;
use super::world::{NAME, World};

const PORT: u16 = 8443;
const MITMPROXY_PORT: u16 = 8004;
/// curl's exit status for a certificate from an unknown authority.
const UNTRUSTED: i32 = 60;

const CERTIFICATES: &str = r#"
    new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    $new -subj /CN=bench -keyout authority.key -out authority.pem &&
    $new -subj "/CN=$0" -keyout site.key -out site.pem -CA authority.pem -CAkey authority.key \
        -addext "subjectAltName=DNS:$0" -addext basicConstraints=CA:FALSE
"#;

/// Makes wrk answer as the load generator does.
const REPORT: &str = r#"
    done = function(summary, latency)
        local e = summary.errors
        local failures = e.connect + e.read + e.write + e.status + e.timeout
        if failures > 0 or summary.requests == 0 then
            print(string.format("= error: %d failures, %d answers", failures, summary.requests))
        else
            print(string.format("= %d %f %f", summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e6))
        end
    end
"#;
const CALL: &str = r#"
    wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
    wrk.headers["Authorization"] = "Bearer " .. (os.getenv("KEY") or "none")
    wrk.body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search","arguments":{"q":"' .. string.rep("x", SIZE) .. '"}}}'
"#;
const WRK: &str = r#"
    echo ready
    while read -r count; do
        wrk -t1 -c"$count" -d1s -s report.lua "$0" | sed -n 's/^= //p' | grep . || echo error: wrk failed
    done
"#;

pub fn requests(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let _site = start_site(&world)?;
    world.write("report.lua", REPORT);
    let wrk = |shell: Cmd, host: &str, port, proxy| {
        Ok(Client::start(shell.arg(WRK).arg(format!("https://{host}:{port}/small")), proxy))
    };
    let mut clients = [
        attempt(|| wrk(world.run("sh -c"), NAME, PORT, None)),
        attempt(|| wrk(world.command("sh -c"), NAME, PORT, None)),
        attempt(|| wrk(world.command("sh -c"), "localhost", MITMPROXY_PORT, Some(mitmproxy(&world)?))),
    ];
    let mut table = Table::with_baseline("Inspected HTTPS requests", &["OpenShell", "direct", "mitmproxy"]);
    for count in [1, 16] {
        let paces = interleave(bench.size(3, 1), &mut clients, |client| client.pace(&count.to_string()));
        pace_rows(&mut table, &counted(count, "connection"), &paces);
    }
    Ok(vec![table])
}

/// The same calls of a tool with the guard, a key to put in and a rule on tools, and with none of those.
pub fn accounts(bench: &Bench) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    let rule = format!("host: {NAME}, ports: [{PORT}], inspect: true");
    let policies = [
        format!("providers: [bench]\nnetwork: {{allow: [{{{rule}, tools: [search]}}]}}"),
        format!("network: {{allow: [{{{rule}}}]}}"),
    ];
    let world = World::new(bench)?;
    let _site = start_site(&world)?;
    world.openshell(&format!("provider add bench --env KEY --host {NAME}:{PORT}")).input("k".repeat(40)).ok();
    for (index, policy) in policies.iter().enumerate() {
        world.write_home(
            &format!("policies/p{index}.yaml"),
            format!("sandbox: p{index}\nfilesystem: {{allow: [.]}}\n{policy}"),
        );
    }
    world.reload();
    for size in [200, 1_000_000] {
        world.write("report.lua", format!("{REPORT}{}", CALL.replace("SIZE", &size.to_string())));
        let start = |index| {
            let wrk = world.run("sh -c").flags(&format!("--sandbox p{index}"));
            attempt(|| Ok(Client::start(wrk.arg(WRK).arg(format!("https://{NAME}:{PORT}/small")), None)))
        };
        let mut clients = [0, 1].map(start);
        let paces = interleave(bench.size(3, 1), &mut clients, |client| client.pace("1"));
        let columns = ["with a key and `tools`", "only inspected"];
        let mut table =
            Table::with_baseline(&format!("Calls of a tool, with {size} bytes of arguments"), &columns);
        pace_rows(&mut table, "1 connection", &paces);
        tables.push(table);
    }
    Ok(tables)
}

pub fn big_body(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let _site = start_site(&world)?;
    let length: u64 = bench.size(5_000_000_000, 50_000_000);
    let (curl, size) = (format!("curl -fsS https://{NAME}:{PORT}/{length}"), length as f64 / 1e9);
    let peak = || attempt(|| Ok(bytes(world.gateway_pid(), "status", "VmHWM")? / 1e6));
    let mut table = Table::new(&format!("An inspected body of {size} GB"), &["OpenShell"]);
    table.own_row("the gateway's peak before (RSS), MB", peak());
    let headers = format!("-H Expect: -H Transfer-Encoding: -H Content-Length:{length}");
    for (way, script) in [
        ("down", format!("{curl} -o /dev/null -w %{{size_download}}")),
        ("up", format!("head -c {length} /dev/zero | {curl} --http1.1 -T - {headers}")),
    ] {
        let rate = attempt(|| {
            let start = Instant::now();
            let moved = world.sh(&script).timeout(Duration::from_secs(60)).ok();
            ensure!(moved == length.to_string(), "{moved} bytes of {length} arrived");
            Ok(size / start.elapsed().as_secs_f64())
        });
        table.own_row(&format!("**{way}**, GB/s"), rate);
        table.own_row("the gateway's peak so far (RSS), MB", peak());
    }
    Ok(vec![table])
}

/// Starts the HTTPS server and a gateway, and proves that the gateway inspects it.
fn start_site(world: &World) -> Result<Process> {
    world.command("sh -c").arg(CERTIFICATES).arg(NAME).ok();
    let authority = fs::read_to_string(world.work.join("authority.pem"))?;
    world.host.write_etc("ssl/certs/ca-certificates.crt", &authority);
    world.network(&format!("allow: [{{host: {NAME}, ports: [{PORT}], inspect: true}}]"));
    let (work, answer) = (world.work.display(), "x".repeat(200));
    let config = format!(
        "user nobody nobody;
         daemon off;
         pid {work}/site.pid;
         events {{}}
         http {{
             access_log off;
             keepalive_requests 100000000;
             client_max_body_size 0;
             client_body_buffer_size 256k;
             client_body_temp_path {work}/spool;
             proxy_temp_path {work}/spool;
             fastcgi_temp_path {work}/spool;
             uwsgi_temp_path {work}/spool;
             scgi_temp_path {work}/spool;
             server {{
                 listen {PORT} ssl;
                 ssl_protocols TLSv1.3;
                 ssl_certificate {work}/site.pem;
                 ssl_certificate_key {work}/site.key;
                 location = /small {{ return 200 {answer}; }}
                 location / {{
                     proxy_pass http://127.0.0.1:80;
                     proxy_buffering off;
                     proxy_request_buffering off;
                     proxy_buffer_size 64k;
                     proxy_buffers 4 64k;
                 }}
             }}
         }}"
    );
    let site = world.on_server("nginx -e stderr -c").arg(world.write("site.conf", config)).spawn();
    let curl = format!("curl -fsS https://{NAME}:{PORT}/small");
    let first = world.command(&format!("{curl} --retry 3 --retry-delay 1 --retry-connrefused")).output();
    ensure!(first.status.success(), "{}", if lab::is_alive(site.pid()) { first } else { site.wait() });
    world.run(&curl).ok();
    world.run(&format!("{curl} --cacert authority.pem --capath .")).exits(UNTRUSTED);
    Ok(site)
}

fn mitmproxy(world: &World) -> Result<Process> {
    let script = format!(
        "exec mitmdump --mode reverse:https://{NAME}:{PORT} --listen-host 127.0.0.1 -p {MITMPROXY_PORT} \
         --set confdir=mitmproxy --set ssl_verify_upstream_trusted_ca=authority.pem > mitmproxy.log"
    );
    listening(world, world.command("sh -c").arg(script), MITMPROXY_PORT)
}
