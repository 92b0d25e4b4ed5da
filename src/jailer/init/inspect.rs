//! Finds out what a waiting system call is about, from its caller's memory and /proc.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    process::{PidfdGetfdFlags, Signal, pidfd_getfd},
};

use crate::{
    jailer::protocol::Execution,
    os::{
        self,
        notify::{Call, Memory},
        paths::rebase,
    },
};

/// How much of a command line is read: for rules, all that the kernel would take; for the record, its start.
const WHOLE_LINE: usize = 6 << 20;
const START_OF_LINE: usize = 32 << 10;

pub enum Seen {
    Execution(Execution),
    /// The absolute path of a file that is not there.
    NotFound(PathBuf),
    /// The call needs nothing of us: it only looks at a file, or will fail anyway.
    Nothing,
}

/// `named` are the programs that rules name, if there are rules.
pub fn inspect(call: &Call, named: Option<&[String]>, search_path: &[PathBuf]) -> Seen {
    let mut memory = Memory::of(call.pid);
    match (read_call(call, &mut memory, named, search_path), call.arguments) {
        (Ok(seen), _) => seen,
        (Err(error), Some(_)) if error.kind() != io::ErrorKind::ArgumentListTooLong => {
            Seen::Execution(caller(call.pid))
        }
        (Err(_), _) => Seen::Nothing,
    }
}

/// An execution of which only the caller is known.
pub fn caller(pid: u32) -> Execution {
    let mut bytes = [0; 128];
    let length =
        File::open(format!("/proc/{pid}/stat")).and_then(|mut file| file.read(&mut bytes)).unwrap_or(0);
    let stat = String::from_utf8_lossy(&bytes[..length]);
    let (name, rest) = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") ")).unwrap_or_default();
    let parent = rest.split(' ').nth(1).and_then(|parent| parent.parse().ok()).unwrap_or(0);
    Execution { pid, parent, caller: name.into(), ..Execution::default() }
}

/// Writes a line to a thread's standard error, unless that would have to wait.
pub fn tell(pid: u32, line: &str) -> io::Result<()> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let group = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    let errors = pidfd_getfd(os::open_process(group.unwrap_or(0))?, 2, PidfdGetfdFlags::empty())?;
    if os::is_writable(&errors) {
        rustix::io::write(errors, format!("openshell: {line}\n").as_bytes())?;
    }
    Ok(())
}

/// Whether a signal that asks a process to stop is waiting for it.
pub fn is_interrupted(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = |name| {
        status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix(name)?.trim(), 16).ok())
            .unwrap_or(0)
    };
    let pending = (mask("SigPnd:") | mask("ShdPnd:")) & !mask("SigBlk:");
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT]
        .iter()
        .any(|signal| pending & (1 << (signal.as_raw() - 1)) != 0)
}

/// Until we have picked a call up, a signal interrupts it, and it fails with EINTR unless the handler has SA_RESTART. The
/// Almquist shells handle SIGCHLD without that flag, so `job & exec server` would fail now and then. They wait by
/// `sigsuspend`, which the flag does not affect, so it is added. `action` is the address of the new `sigaction`.
pub fn spare_shell(pid: u32, action: u64) -> io::Result<()> {
    let program = fs::read_link(format!("/proc/{pid}/exe"))?;
    let is_ash = program.ends_with("busybox") && ["sh", "ash"].contains(&&*caller(pid).caller);
    if program.ends_with("dash") || is_ash { Memory::of(pid).add_restart_flag(action) } else { Ok(()) }
}

fn read_call(
    call: &Call,
    memory: &mut Memory,
    named: Option<&[String]>,
    search_path: &[PathBuf],
) -> io::Result<Seen> {
    let (given, pid) = (memory.string(call.path)?, call.pid);
    let given = Path::new(OsStr::from_bytes(&given));
    let start =
        PathBuf::from(call.folder.map_or(format!("/proc/{pid}/cwd"), |fd| format!("/proc/{pid}/fd/{fd}")));
    let own = [("/proc/self", format!("/proc/{pid}")), ("/dev/fd", format!("/proc/{pid}/fd"))];
    let path = own.iter().find_map(|(theirs, ours)| rebase(given, theirs.as_ref(), ours.as_ref()));
    let path =
        path.unwrap_or_else(|| if given.as_os_str().is_empty() { start.clone() } else { start.join(given) });
    let file = match rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Ok(file) => File::from(file),
        Err(rustix::io::Errno::NOENT) if given.is_absolute() => return Ok(Seen::NotFound(given.into())),
        Err(rustix::io::Errno::NOENT) => {
            return Ok(fs::read_link(start).map_or(Seen::Nothing, |start| Seen::NotFound(start.join(given))));
        }
        Err(_) => return Ok(Seen::Nothing),
    };
    let found = file.metadata()?;
    let Some(arguments) = call.arguments.filter(|_| found.is_file() && found.mode() & 0o111 != 0) else {
        return Ok(Seen::Nothing);
    };
    let (arguments, is_cut) =
        memory.strings(arguments, if named.is_some() { WHOLE_LINE } else { START_OF_LINE })?;
    let arguments = arguments.iter().skip(1).map(|word| String::from_utf8_lossy(word).into_owned());
    let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let called = if given.as_os_str().is_empty() || given.starts_with("/proc") || given.starts_with("/dev/fd")
    {
        &real
    } else {
        given
    };
    let aliases = named.unwrap_or_default().iter().filter(|name| is_alias(name, called, &found, search_path));
    Ok(Seen::Execution(Execution {
        called: called.to_string_lossy().into(),
        real: real.to_string_lossy().into(),
        aliases: aliases.cloned().collect(),
        arguments: arguments.chain(is_cut.then(|| "…".into())).collect(),
        folder: fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default().to_string_lossy().into(),
        ..caller(pid)
    }))
}

/// Whether a rule's program is the file that was called by another name.
fn is_alias(name: &str, called: &Path, file: &Metadata, search_path: &[PathBuf]) -> bool {
    let is_installed_as = |name: &Path| {
        let mut candidates = search_path.iter().filter_map(|folder| folder.join(name).metadata().ok());
        candidates.any(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
    };
    let [ours, theirs] = [name.as_ref(), called].map(|path| path.file_name().unwrap_or_default().as_bytes());
    // `ls` and `rm` may be one file, as with BusyBox, and are two programs. `python` and `python3` are one.
    let is_version = |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_digit() || b".-".contains(byte));
    let is_related = ours.strip_prefix(theirs).or(theirs.strip_prefix(ours)).is_some_and(is_version);
    ours != theirs
        && is_installed_as(name.as_ref())
        && (is_related || !is_installed_as(OsStr::from_bytes(theirs).as_ref()))
}
