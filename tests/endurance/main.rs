//! The gateway under load, faults and abuse: `cargo xtask test --endurance`. Each test prints what it measured.

mod crashes;
mod faults;
mod floods;
mod load;

use std::{fs, time::Duration};

use lab::{Cmd, Lab, Process};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(240);

/// Lets Python hold as many sockets as the hard limit allows.
const MANY_FILES: &str = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)\n";

/// One thread for any number of connections. Port 7000 echoes, and 7001 sends until its client stops reading.
const SERVER: &str = "
import selectors, socket
watched = selectors.DefaultSelector()
for port in 7000, 7001:
    watched.register(socket.create_server(('0.0.0.0', port), backlog=4096), selectors.EVENT_READ, 'listener')
print('listening')
while True:
    for key, _ in watched.select():
        stream = key.fileobj
        try:
            if key.data == 'listener':
                client = stream.accept()[0]
                client.setblocking(False)
                source = client.getsockname()[1] == 7001
                watched.register(client, selectors.EVENT_WRITE if source else selectors.EVENT_READ, source)
            elif not stream.send(bytes(65536) if key.data else stream.recv(4096)):
                raise OSError
        except BlockingIOError:
            pass
        except OSError:
            watched.unregister(stream)
            stream.close()";

fn lab(allowed: &[&str]) -> Lab {
    let lab =
        Lab::new(std::env::var_os("OPENSHELL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_openshell").into()));
    lab.allow(allowed);
    lab
}

fn start_server(lab: &Lab) -> Process {
    let mut server = lab.internet.machine.command("python3 -uc").arg(format!("{MANY_FILES}{SERVER}")).spawn();
    server.expect("listening");
    server
}

/// A script in a run, with room for many sockets and time to use them.
fn heavy(lab: &Lab, script: &str) -> Cmd {
    let lines = script
        .lines()
        .map(|line| line.strip_prefix("        ").unwrap_or(line))
        .collect::<Vec<_>>()
        .join("\n");
    lab.python(&format!("{MANY_FILES}socket.setdefaulttimeout(120){lines}")).timeout(PATIENCE)
}

fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// In kilobytes: `RssAnon`, or `VmHWM` for the peak of all that is resident.
fn memory(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find(|line| line.starts_with(field))
        .unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

/// From all the log's files.
fn log(lab: &Lab) -> Vec<Value> {
    let lines = lab.openshell("logs policy --all --json").ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Listed or not.
fn counted(lab: &Lab, decision: &str) -> u64 {
    let events = log(lab).into_iter();
    events.filter(|event| event["decision"] == decision).map(|event| event["count"].as_u64().unwrap()).sum()
}

/// Why a part is degraded, if it is.
fn fault(lab: &Lab, part: &str) -> Option<String> {
    lab.openshell("status --json").json()["health"][part].as_str().map(String::from)
}
