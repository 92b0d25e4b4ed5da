//! The paths from a client to the server, and the peers' settings. Each allows one name, and logs.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Result, bail};
use lab::{Cmd, Process};

use super::Bench;
use super::client::Client;
use super::machine::{cores, family, field};
use super::rounds::{Outcome, attempt};
use super::world::{NAME, SERVER, World};

pub const NGINX_STREAM: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";
const CONNECTIONS: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    OpenShell,
    Direct,
    Nginx,
    HaProxy,
    Squid,
    SandboxRuntime,
}

impl Path {
    pub const ALL: [Self; 6] =
        [Self::OpenShell, Self::Direct, Self::Nginx, Self::HaProxy, Self::Squid, Self::SandboxRuntime];

    pub const PROXIES: [Self; 5] =
        [Self::OpenShell, Self::Nginx, Self::HaProxy, Self::Squid, Self::SandboxRuntime];

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenShell => "OpenShell",
            Self::Direct => "direct",
            Self::Nginx => "nginx",
            Self::HaProxy => "HAProxy",
            Self::Squid => "Squid",
            Self::SandboxRuntime => "sandbox-runtime",
        }
    }

    /// Starts the path with a client on it, and warms both up.
    pub fn open(self, bench: &Bench, world: &World) -> Outcome<Client> {
        let beside = |kind, port, command| -> Result<Client> {
            let proxy = listening(world, command, port)?;
            Ok(Client::start(world.command(&Client::line(&format!("{kind}=127.0.0.1:{port}"))), Some(proxy)))
        };
        attempt(|| {
            let mut client = match self {
                Self::OpenShell => Client::start(world.run(&Client::line("direct")), None),
                Self::Direct => Client::start(world.command(&Client::line("direct")), None),
                Self::Nginx => beside("via", 8001, nginx(world, 8001)?)?,
                Self::HaProxy => beside("via", 8002, haproxy(world, 8002)?)?,
                Self::Squid => beside("proxy", 8003, squid(world, 8003)?)?,
                Self::SandboxRuntime => {
                    Client::start(sandbox_runtime(bench, world, &Client::line("env")), None)
                }
            };
            // A peer may open its port a moment before it serves it.
            for _ in 0..10 {
                if client.pace("connect 1 20").is_ok() {
                    break;
                }
                thread::sleep(std::time::Duration::from_millis(100));
            }
            client.pace("connect 2 50")?;
            Ok(client)
        })
    }

    /// The processes that the path adds to a client.
    pub fn processes(self, world: &World, client: &Client) -> Vec<u32> {
        let mut roots = vec![client.process.pid()];
        roots.extend(client.proxy.as_ref().map(Process::pid));
        roots.extend((self == Self::OpenShell).then(|| world.gateway_pid()));
        let is_ours =
            |pid: &u32| field(&format!("/proc/{pid}/status"), "Name").is_ok_and(|name| name != "load");
        family(roots).into_iter().filter(is_ours).collect()
    }
}

/// Starts a server on the host. If it never listens, the error has what it printed.
pub fn listening(world: &World, command: Cmd, port: u16) -> Result<Process> {
    let server = command.spawn();
    let listens = || !world.command(&format!("ss -Hltn sport = :{port}")).ok().is_empty();
    let _ = attempt(|| {
        lab::eventually("it listens or ends", || listens() || !lab::is_alive(server.pid()));
        Ok(())
    });
    if !listens() {
        server.signal(lab::Signal::SIGTERM);
        bail!("nothing listens on port {port}: {}", server.wait());
    }
    Ok(server)
}

/// A folder that a peer can write to after it has given up root.
fn log_folder(world: &World) -> Result<PathBuf> {
    let folder = world.root().join("peer-logs");
    fs::create_dir_all(&folder)?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
    Ok(folder)
}

fn nginx(world: &World, port: u16) -> Result<Cmd> {
    let (logs, cores) = (log_folder(world)?, cores());
    let (logs, sockets) = (logs.display(), 2 * CONNECTIONS);
    let config = format!(
        "load_module {NGINX_STREAM};
         user nobody nobody;
         daemon off;
         pid {logs}/nginx.pid;
         worker_processes {cores};
         worker_rlimit_nofile {sockets};
         events {{ worker_connections {sockets}; }}
         stream {{
             log_format brief '$time_iso8601 $remote_addr $ssl_preread_server_name $status $bytes_sent';
             access_log {logs}/nginx.log brief buffer=64k flush=1s;
             upstream allowed {{ server {SERVER}:443; }}
             map $ssl_preread_server_name $upstream {{ {NAME} allowed; }}
             server {{
                 listen 127.0.0.1:{port} reuseport;
                 ssl_preread on;
                 proxy_buffer_size 256k;
                 proxy_pass $upstream;
             }}
         }}"
    );
    Ok(world.command("nginx -e stderr -c").arg(world.write("nginx.conf", config)))
}

fn haproxy(world: &World, port: u16) -> Result<Cmd> {
    let cores = cores();
    let config = format!(
        "global
             user nobody
             nbthread {cores}
             maxconn {CONNECTIONS}
             tune.bufsize 262144
             tune.pipesize 1048576
             log stdout format raw local0
         listen relay
             bind 127.0.0.1:{port}
             mode tcp
             log global
             option tcplog
             option splice-auto
             timeout connect 5s
             timeout client 60s
             timeout server 60s
             tcp-request inspect-delay 5s
             tcp-request content accept if {{ req.ssl_sni -i {NAME} }}
             tcp-request content reject
             server allowed {SERVER}:443\n"
    );
    let script = "exec haproxy -db -f \"$0\" > \"$1\"/haproxy.log";
    Ok(world.command("sh -c").arg(script).arg(world.write("haproxy.conf", config)).arg(log_folder(world)?))
}

fn squid(world: &World, port: u16) -> Result<Cmd> {
    let (logs, cores) = (log_folder(world)?, cores());
    let (logs, sockets) = (logs.display(), 2 * CONNECTIONS);
    let config = format!(
        "http_port 127.0.0.1:{port}
         workers {cores}
         max_filedescriptors {sockets}
         acl allowed dstdomain -n {NAME}
         http_access allow CONNECT allowed
         http_access deny all
         cache deny all
         cache_mem 0 MB
         access_log stdio:{logs}/squid.log buffer-size=64KB
         cache_log {logs}/squid-notes.log
         cache_effective_user nobody
         visible_hostname localhost
         pinger_enable off
         pid_filename {logs}/squid.pid
         shutdown_lifetime 0 seconds\n"
    );
    // Its workers meet in /run/squid and /dev/shm. These mounts end with it.
    let script =
        "mount -t tmpfs shm /dev/shm && install -d -o nobody /run/squid && exec squid --foreground -f \"$0\"";
    Ok(world.command("unshare --mount sh -c").arg(script).arg(world.write("squid.conf", config)))
}

/// `srt LINE`, under a policy like ours.
pub fn sandbox_runtime(bench: &Bench, world: &World, line: &str) -> Cmd {
    let settings = format!(
        r#"{{"network": {{"allowedDomains": ["{NAME}"], "deniedDomains": []}},
            "filesystem": {{"denyRead": [], "allowWrite": ["."], "denyWrite": []}}}}"#
    );
    world.write("srt.json", settings);
    let temporary = world.root().join("tmp");
    world.make_folder(&temporary);
    let path = format!("{}:{}", bench.programs.npm.join("bin").display(), lab::PATH);
    world.command(&format!("srt --settings srt.json {line}")).env("PATH", path).env("TMPDIR", temporary)
}
