//! From the pid that the kernel reported to the program behind it.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;

use super::Members;
use crate::os::{Traced, channel::Channel, paths::RealPath, text::clipped};

/// Labels for the log. No decision rests on them.
#[derive(Debug, Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub exe: String,
    pub trigger: String,
    pub command: Arc<str>,
}

/// A process, as the kernel reported it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ProcessId {
    /// 0 when the kernel could not tell.
    pub pid: u32,
    pub comm: [u8; 16],
}

#[derive(Default)]
pub struct Identifier {
    members: Members,
    /// Our own process 1 in the run, which is nobody's ancestor for `process` rules.
    init: u32,
    /// The eBPF programs report the machine's own pids, which mean nothing inside a container.
    pids_are_ours: bool,
    jailer: Option<Mutex<Channel>>,
    recent: Mutex<HashMap<ProcessId, Labelled>>,
}

type Labelled = (Arc<Process>, Instant);

const FRESH: Duration = Duration::from_secs(2);
const INTERPRETERS: [&str; 13] =
    ["node", "nodejs", "bun", "deno", "python", "ruby", "perl", "php", "java", "sh", "bash", "dash", "zsh"];

impl Process {
    /// `inherited` finds the skill of an ancestor, for a process that is of none itself.
    pub fn new(pid: u32, exe: String, words: &[String], inherited: impl FnOnce() -> Option<String>) -> Self {
        let trigger =
            skill(words, &exe).or_else(inherited).unwrap_or_else(|| name(words).chars().take(64).collect());
        let without_query = |word: &'_ String| {
            word.split_once('?')
                .filter(|_| word.contains("://"))
                .map_or(word.clone(), |(url, _)| format!("{url}?…"))
        };
        let command =
            clipped(words.iter().map(without_query).collect::<Vec<_>>().join(" ").as_bytes(), 400).into();
        Self { pid, exe, trigger, command }
    }
}

/// All that is known of a process that has gone.
impl From<ProcessId> for Process {
    fn from(ProcessId { pid, comm }: ProcessId) -> Self {
        let name = clipped(comm.split(|byte| *byte == 0).next().unwrap_or_default(), 16);
        Self { pid, trigger: if name.is_empty() { "unknown".into() } else { name }, ..Self::default() }
    }
}

impl Identifier {
    /// With no `jailer` to ask, the pids are those that the gateway found in its own /proc.
    pub fn new(members: Members, init: u32, jailer: Option<Channel>) -> Self {
        let pids_are_ours = jailer.is_none() || Self::sees_real_pids();
        let jailer = jailer.map(|jailer| {
            jailer.0.set_read_timeout(Some(Duration::from_millis(500))).traced("setting a timeout");
            Mutex::new(jailer)
        });
        Self { members, init, pids_are_ours, jailer, recent: Mutex::default() }
    }

    /// The run's own processes, oldest first, without those through which OpenShell starts commands.
    pub fn processes(&self) -> impl Iterator<Item = Process> {
        let pids: Vec<_> = self.members.newest_first().collect();
        pids.into_iter().rev().filter(|pid| !self.is_ours(*pid)).map(|pid| self.describe(pid))
    }

    pub fn sees_real_pids() -> bool {
        const PROC_PID_INIT_INO: u64 = 0xEFFF_FFFC;
        fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == PROC_PID_INIT_INO)
    }

    /// The label of a process that was read lately. It does not block.
    pub fn recent_label(&self, id: ProcessId) -> Option<Arc<Process>> {
        self.recent.lock().get(&id).filter(|(_, at)| at.elapsed() < FRESH).map(|(process, _)| process.clone())
    }

    /// Reads /proc, which may block.
    pub fn label(&self, id: ProcessId) -> Arc<Process> {
        if let Some(process) = self.recent_label(id) {
            return process;
        }
        let described = (self.pids_are_ours && id.pid != 0).then(|| self.describe(id.pid));
        let process =
            Arc::new(described.filter(|process| !process.trigger.is_empty()).unwrap_or_else(|| id.into()));
        let mut recent = self.recent.lock();
        if recent.len() >= 512 {
            recent.clear();
        }
        recent.insert(id, (process.clone(), Instant::now()));
        process
    }

    fn describe(&self, pid: u32) -> Process {
        let exe =
            self.exe(pid).map(|exe| clipped(exe.as_os_str().as_encoded_bytes(), 512)).unwrap_or_default();
        let of_ancestor = || self.ancestors(pid).take(4).find_map(|ancestor| skill(&arguments(ancestor), ""));
        Process::new(pid, exe, &arguments(pid), of_ancestor)
    }

    /// The executables of the process and of those that started it, read now. `None` if its own is unknown.
    pub fn chain(&self, pid: u32) -> Option<Vec<PathBuf>> {
        let own = (self.pids_are_ours && self.members.contains(pid)).then(|| self.exe(pid))??;
        let ancestors = self.ancestors(pid).take_while(|ancestor| self.members.contains(*ancestor));
        Some([own].into_iter().chain(ancestors.filter_map(|ancestor| self.exe(ancestor))).collect())
    }

    /// Those of `paths` that lead to one of `executables` in the process's own root, as a container's symlinks do.
    pub fn aliases<'p>(
        &self,
        pid: u32,
        executables: &[PathBuf],
        paths: impl Iterator<Item = &'p str>,
    ) -> Vec<PathBuf> {
        let own_look = File::open(format!("/proc/{pid}/root")).ok().map(OwnedFd::from);
        let Some(root) = own_look.or_else(|| self.ask_jailer(pid)?.1.pop()) else { return Vec::new() };
        let read_link = |path: &Path| {
            let target = rustix::fs::readlinkat(&root, path.strip_prefix("/").ok()?, Vec::new()).ok()?;
            Some(OsString::from_vec(target.into_bytes()).into())
        };
        let distinct: HashSet<_> = paths.map(Path::new).collect();
        let leads_there = |path: &&Path| executables.contains(&RealPath::follow_by(path, &read_link).end);
        distinct.into_iter().filter(leads_there).map(Path::to_owned).collect()
    }

    /// Whether this is one of the processes through which OpenShell starts commands.
    fn is_ours(&self, pid: u32) -> bool {
        let is_beside_init =
            [Some(pid), parent(pid)].contains(&Some(self.init)) || parent(self.init) == Some(pid);
        is_beside_init && arguments(pid) == arguments(self.init)
    }

    fn ancestors(&self, pid: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(parent(pid), |pid| parent(*pid))
            .take_while(|pid| *pid > 1 && *pid != self.init)
            .take(64)
    }

    fn exe(&self, pid: u32) -> Option<PathBuf> {
        match fs::read_link(format!("/proc/{pid}/exe")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.ask_jailer(pid)?.0,
            exe => exe.ok(),
        }
    }

    /// The process's executable, and a descriptor of its root folder.
    fn ask_jailer(&self, pid: u32) -> Option<(Option<PathBuf>, Vec<OwnedFd>)> {
        let jailer = self.jailer.as_ref()?.lock();
        jailer.send(&pid, &[]).ok()?;
        // An earlier question's answer may still be on its way.
        let mut answers = std::iter::from_fn(|| jailer.receive::<(u32, Option<PathBuf>)>().ok());
        answers.find(|((answered, _), _)| *answered == pid).map(|((_, exe), root)| (exe, root))
    }
}

/// The start of a file under /proc/PID, in one read.
fn read_start(pid: u32, file: &str) -> String {
    let mut bytes = [0; 2048];
    let length =
        File::open(format!("/proc/{pid}/{file}")).and_then(|mut file| file.read(&mut bytes)).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}

pub(super) fn parent(pid: u32) -> Option<u32> {
    parent_in(&read_start(pid, "stat"))
}

/// From the text of a `/proc/PID/stat`, in which a process chooses its own name.
pub fn parent_in(stat: &str) -> Option<u32> {
    stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

fn arguments(pid: u32) -> Vec<String> {
    read_start(pid, "cmdline").split('\0').filter(|word| !word.is_empty()).map(String::from).collect()
}

fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The script or module that an interpreter was given.
fn script(words: &[String]) -> Option<&str> {
    let (program, mut rest) = (base(words.first()?), words.iter().skip(1).map(String::as_str));
    INTERPRETERS
        .contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        .then_some(())?;
    loop {
        match rest.next()? {
            "-r" | "--require" | "--import" | "-cp" | "-classpath" | "-W" | "-X" => drop(rest.next()),
            word if takes_code(word) => return None,
            word if word.starts_with('-') || word == "run" => {}
            word => return Some(word).filter(|word| !word.contains(['\n', ';', '=', '"', '\''])),
        }
    }
}

/// Whether the program itself follows on the command line. It may hold secrets, so it is no label.
fn takes_code(word: &str) -> bool {
    let short = |flags: &str| flags.len() <= 4 && flags.bytes().all(|byte| byte.is_ascii_alphabetic());
    matches!(word, "-" | "-p" | "--eval" | "--print" | "eval")
        || word
            .strip_prefix('-')
            .is_some_and(|flags| short(flags) && (flags.contains('c') || flags.ends_with(['e', 'E'])))
}

fn name(words: &[String]) -> &str {
    script(words)
        .or(words.first().map(String::as_str))
        // npm puts its whole command line in the first word, as in `npm view @scope/name`.
        .map(|word| {
            word.split_once(' ').filter(|(first, _)| !first.contains('/')).map_or(word, |(first, _)| first)
        })
        .map_or("", |word| base(word).trim_start_matches('-').trim())
}

fn skill(words: &[String], exe: &str) -> Option<String> {
    [script(words), words.first().map(String::as_str), Some(exe)].into_iter().flatten().find_map(|path| {
        let parts: Vec<_> = path.split('/').collect();
        parts
            .windows(3)
            .rfind(|parts| parts[0] == "skills")
            .map(|parts| format!("{}-skill", clipped(parts[1].as_bytes(), 58)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_is_what_a_person_calls_the_program() {
        for (line, expected) in [
            ("/usr/bin/curl https://a.example/skills/x/y", "curl"),
            ("openclaw-gateway", "openclaw-gateway"),
            ("python3.11 -u /srv/fetch.py", "fetch.py"),
            ("python3 -m pip install", "pip"),
            ("node -e fetch()", "node"),
            ("python3 -uc login(secret)", "python3"),
            ("bash -euxc secret", "bash"),
            ("perl -ne secret", "perl"),
            ("deno eval secret", "deno"),
            ("java -ea -cp lib Fetch", "Fetch"),
            ("-bash", "bash"),
            ("bash /home/a/skills/himalaya/run.sh", "himalaya-skill"),
            ("skills/mail/bin/send", "mail-skill"),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(skill(&words, "").unwrap_or(name(&words).into()), expected);
        }
    }
}
