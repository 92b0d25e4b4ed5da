//! The guest that xtask/src/vm boots: it has the units, the users `agent` and `developer`, no sudoers file, and only loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Output};

pub struct Guest;

impl Guest {
    pub fn enter() -> Self {
        let hostname = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let inside = hostname == "guest\n" && fs::exists("/etc/systemd/system/tests.service").unwrap();
        assert!(inside, "this changes the whole machine, so it runs only in `cargo xtask test --vm`");
        Self
    }

    /// Runs a script as root, demands success, and gives what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = run(script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }

    pub fn succeeds(&self, script: &str) -> bool {
        run(script).status.success()
    }

    #[track_caller]
    pub fn property(&self, unit: &str, name: &str) -> String {
        self.sh(&format!("systemctl show --value -p {name} {unit}"))
    }

    /// A web server on loopback. Returns its port.
    pub fn serve(&self) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ =
                    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            }
        });
        port
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the journal\n{}", String::from_utf8_lossy(&run("journalctl -n 60").stdout));
        }
    }
}

fn run(script: &str) -> Output {
    let mut shell = Command::new("timeout");
    shell.args(["240", "sh", "-ec", script]).env("OPENSHELL_HOME", "/home/agent/.openShell").output().unwrap()
}
