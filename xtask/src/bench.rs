//! `cargo xtask bench`: the same client and server, by each path in turn, in one lab.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lab::{Cmd, Lab, Process, address};

use crate::packages::{self, Need};
use crate::shell;

const NGINX_STREAM: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";
const NEEDS: &[Need] = &[("nginx", "nginx"), ("libnginx-mod-stream", NGINX_STREAM)];
const NAME: &str = "bulk.example.com";
const PORT: u16 = 8443;
const ROUNDS: usize = 5;

pub fn run(binary: Option<PathBuf>) -> Result<()> {
    packages::provide(&[packages::LAB, NEEDS].concat())?;
    let binary = binary.map_or_else(build, Ok)?.canonicalize().context("cannot find the binary")?;
    if !shell::is_root() {
        return shell::run(shell::as_root(std::env::current_exe()?).args(["bench", "--binary"]).arg(binary));
    }
    let lab = Lab::new(&binary);
    lab.allow(&[&format!("{NAME}:{PORT}")]);
    lab.write("bench.py", include_str!("bench.py"));
    lab.run("true").ok();
    start_up(&lab)?;
    bulk(&lab)
}

fn build() -> Result<PathBuf> {
    shell::run(shell::cargo().args(["build", "--release", "--package", "openshell"]))?;
    let ours = std::env::current_exe()?;
    Ok(ours.parent().and_then(Path::parent).context("no target folder")?.join("release/openshell"))
}

fn start_up(lab: &Lab) -> Result<()> {
    let time = |line: &str| lab.command(&format!("python3 -B bench.py start-up {line}"));
    let [bare, confined] = medians([time("true"), time("openshell run -- true")])?;
    println!("start-up, with the gateway up (median of {ROUNDS} rounds)");
    println!("  true                   {bare:7.2} ms");
    println!("  openshell run -- true  {confined:7.2} ms    {:.1}x true", confined / bare);
    Ok(())
}

fn bulk(lab: &Lab) -> Result<()> {
    // After a real ClientHello the bytes are plain, so that no cipher hides the cost of the relay.
    lab.internet.tcp(PORT, |mut stream| {
        stream.read_exact(&mut [0; 5])?;
        let block = vec![0x17; 1 << 20];
        loop {
            stream.write_all(&block)?;
        }
    });
    let _nginx = start_nginx(lab);
    let client = |host: &str| format!("python3 -B bench.py download {NAME} {host} {PORT}");
    let [direct, openshell, nginx] =
        medians([lab.command(&client(NAME)), lab.run(&client(NAME)), lab.command(&client("127.0.0.1"))])?;
    println!("download, one stream (median of {ROUNDS} interleaved rounds)");
    for (path, rate) in [("direct", direct), ("openshell", openshell), ("nginx ssl_preread", nginx)] {
        println!("  {path:<22} {rate:7.2} GB/s  {:.2}x direct  {:.2}x nginx", rate / direct, rate / nginx);
    }
    Ok(())
}

fn start_nginx(lab: &Lab) -> Process {
    let (work, web) = (lab.work.display(), address::WEB);
    let config = format!(
        "load_module {NGINX_STREAM};
         user nobody nobody;
         daemon off;
         worker_processes auto;
         pid {work}/nginx.pid;
         events {{}}
         stream {{
             map $ssl_preread_server_name $upstream {{ {NAME} {web}:{PORT}; }}
             server {{ listen 127.0.0.1:{PORT}; ssl_preread on; proxy_buffer_size 256k; proxy_pass $upstream; }}
         }}"
    );
    let nginx = lab.command("nginx -e stderr -c").arg(lab.write("nginx.conf", config)).spawn();
    lab.host.wait_for_port(PORT);
    nginx
}

/// Runs the commands in turn, round after round, and gives the median of the number that each prints.
fn medians<const N: usize>(commands: [Cmd; N]) -> Result<[f64; N]> {
    let mut samples = [[0.0_f64; ROUNDS]; N];
    for round in 0..ROUNDS {
        for (command, samples) in commands.iter().zip(&mut samples) {
            samples[round] = command.clone().ok().parse()?;
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[ROUNDS / 2]
    }))
}
