//! A command under way.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::libc;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::wait::poll;
use crate::{Cmd, Output, Signal};

/// A child in a session of its own. It is killed on drop.
pub struct Process {
    command: Cmd,
    child: Child,
    input: Option<File>,
    stdout: Capture,
    stderr: Capture,
    /// How much of standard output `line` and `expect` have used up.
    consumed: usize,
    terminal: Option<String>,
}

/// Signals one process, which may have gone already.
pub fn kill(pid: u32, signal: Signal) {
    assert!(pid > 1, "{pid} is no process of the lab's");
    let _ = nix::sys::signal::kill(Pid::from_raw(pid.try_into().unwrap()), signal);
}

/// Whether the process exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal);
    }

    /// Writes a line to its input.
    pub fn send(&mut self, line: &str) {
        self.write(format!("{line}\n").as_bytes());
    }

    /// Writes bytes to its input. If it has ended, the next wait says so.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.input.as_mut().expect("its input is open").write_all(bytes);
    }

    /// Waits for the next line of standard output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        self.expect("\n").trim_end().into()
    }

    /// Sends a line, and waits for one in reply.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(line);
        self.line()
    }

    /// Waits for the text on standard output, and gives what came between the last match and it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let found = poll(self.command.limit, || {
            let ended = self.stdout.ended();
            let unread = self.stdout.text().split_off(self.consumed);
            let before = unread.split_once(text).map(|(before, _)| before.to_owned());
            (before.is_some() || ended).then_some(before)
        });
        let Some(before) = found.flatten() else { self.give_up(&format!("never printed {text:?}")) };
        self.consumed += before.len() + text.len();
        before
    }

    /// Waits, with its input still open, until nothing holds its standard output, and gives the rest.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        if poll(self.command.limit, || self.stdout.ended().then_some(())).is_none() {
            self.give_up("kept its output open");
        }
        self.stdout.text().split_off(self.consumed)
    }

    /// Resizes its terminal.
    #[track_caller]
    pub fn resize(&self, rows: u16, columns: u16) {
        resize(self.terminal.as_ref().expect("it has a terminal"), rows, columns);
    }

    /// Closes its input, and waits until it has ended and nothing holds its output open.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.input = None;
        let Some(status) = self.exit_within(self.command.limit) else { self.give_up("did not end") };
        if poll(self.command.limit, || (self.stdout.ended() && self.stderr.ended()).then_some(())).is_none() {
            self.give_up("ended, but something that it started holds its output open");
        }
        Output {
            command: self.command.to_string(),
            status,
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }

    pub(crate) fn finish_quietly(mut self) {
        self.exit_within(Duration::from_secs(5));
    }

    #[track_caller]
    pub(crate) fn with_pipes(command: &Cmd) -> Self {
        let mut child = start(command, [Stdio::piped(), Stdio::piped(), Stdio::piped()], false);
        let input = child.stdin.take().map(|pipe| OwnedFd::from(pipe).into());
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Self { command: command.clone(), child, input, stdout, stderr, consumed: 0, terminal: None }
    }

    #[track_caller]
    pub(crate) fn with_terminal(command: &Cmd) -> Self {
        let open = || {
            let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
            grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
            let path = ptsname_r(&master).unwrap();
            let slave =
                File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&path).unwrap();
            (File::from(OwnedFd::from(master)), slave, path)
        };
        let (master, slave, path) = command.machine.as_ref().map_or_else(open, |machine| machine.enter(open));
        resize(&path, 24, 80);
        let child = start(command, [(); 3].map(|()| slave.try_clone().unwrap().into()), true);
        let (stdout, stderr) = (Capture::of(master.try_clone().unwrap()), Capture::default());
        Self {
            command: command.clone(),
            child,
            input: Some(master),
            stdout,
            stderr,
            consumed: 0,
            terminal: Some(path),
        }
    }

    fn exit_within(&mut self, limit: Duration) -> Option<ExitStatus> {
        poll(limit, || self.child.try_wait().unwrap())
    }

    #[track_caller]
    fn give_up(&self, problem: &str) -> ! {
        panic!(
            "`{}` {problem}\n--- stdout\n{}\n--- stderr\n{}",
            self.command,
            self.stdout.text(),
            self.stderr.text()
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A request first, so that servers and runs can tidy up.
        if let Ok(None) = self.child.try_wait() {
            self.signal(Signal::SIGTERM);
            if self.exit_within(Duration::from_secs(2)).is_none() {
                let _ = self.child.kill();
                let _ = self.child.wait();
            }
        }
    }
}

#[track_caller]
#[expect(unsafe_code)]
fn start(command: &Cmd, [stdin, stdout, stderr]: [Stdio; 3], terminal: bool) -> Child {
    let mut child = command.to_std();
    child.stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: between fork and exec this makes only plain system calls, which take no pointer.
    unsafe {
        child.pre_exec(move || {
            // A shell starts background jobs with these ignored, and that would be inherited.
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            if libc::setsid() < 0 || (terminal && libc::ioctl(0, libc::TIOCSCTTY, 0) < 0) {
                return Err(std::io::Error::last_os_error());
            }
            Ok(())
        });
    }
    let started = match &command.machine {
        Some(machine) => machine.enter(|| child.spawn()),
        None => child.spawn(),
    };
    started.unwrap_or_else(|error| panic!("cannot start `{command}`: {error}"))
}

/// In one ioctl, as a terminal emulator does it. `stty` sets the rows and the columns in turn, with a SIGWINCH for each.
fn resize(terminal: &str, rows: u16, columns: u16) {
    let terminal = File::options().read(true).custom_flags(libc::O_NOCTTY).open(terminal);
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(terminal.expect("the terminal opens"), size).expect("the terminal takes a size");
}

/// All that a stream has given so far. The reading thread holds the only other reference.
#[derive(Default)]
struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let capture = Self::default();
        let bytes = capture.0.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 16 * 1024];
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                bytes.lock().extend_from_slice(&buffer[..length]);
            }
        });
        capture
    }

    fn ended(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into()
    }
}
