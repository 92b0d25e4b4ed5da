//! Finds the process that holds a socket, by the links in `/proc/PID/fd`.

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    os::unix::fs::FileExt,
};

use parking_lot::Mutex;
use rustix::fs::{Dir, readlinkat_raw};

use super::{Members, ProcessId, process::parent};

const RECENT_PROCESSES: usize = 4;
const RECENT_DESCRIPTORS: usize = 32;

/// A socket's inode number.
pub type Inode = u32;

pub struct SocketOwners {
    members: Members,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The latest is first.
    recent: VecDeque<Holder>,
    /// The other sockets of the process that the last search found, so that a burst of connections takes one search.
    seen: HashMap<Inode, ProcessId>,
}

/// A process whose files in /proc are kept open. They stop working when it ends, so a reused pid misleads nobody.
struct Holder {
    pid: u32,
    descriptors: File,
    comm: File,
    /// The descriptors at which its sockets were found. The latest is last.
    numbers: VecDeque<u32>,
}

impl SocketOwners {
    pub fn new(members: Members) -> Self {
        Self { members, memory: Mutex::default() }
    }

    /// Looks only where sockets were found lately, since programs reuse their descriptors. It does not block.
    pub fn guess(&self, socket: Inode) -> Option<ProcessId> {
        self.memory.try_lock()?.guess(socket)
    }

    /// Looks through the run's processes, the newest first. Of a parent and a child that both hold the socket, the
    /// parent made it.
    pub fn find(&self, socket: Inode) -> Option<ProcessId> {
        let mut memory = self.memory.lock();
        if let Some(found) = memory.guess(socket) {
            return Some(found);
        }
        let with_sockets = |pid| Holder::open(pid).map(|holder| (holder.sockets(), holder));
        let recent: Vec<_> = memory.recent.iter().map(|holder| holder.pid).collect();
        let everyone = std::iter::once_with(|| self.members.newest_first()).flatten();
        let candidates = recent.into_iter().filter(|pid| self.members.contains(*pid)).chain(everyone);
        let (mut sockets, mut holder) =
            candidates.filter_map(with_sockets).find(|(sockets, _)| sockets.contains_key(&socket))?;
        while let Some((above, its_parent)) =
            parent(holder.pid).filter(|pid| self.members.contains(*pid)).and_then(with_sockets)
        {
            if !above.contains_key(&socket) {
                sockets.retain(|inode, _| !above.contains_key(inode));
                break;
            }
            (sockets, holder) = (above, its_parent);
        }

        let id = holder.id()?;
        if let Some(place) = memory.recent.iter().position(|known| known.pid == holder.pid) {
            holder.numbers = memory.recent.remove(place)?.numbers;
        }
        holder.note(sockets.remove(&socket)?);
        memory.recent.push_front(holder);
        memory.recent.truncate(RECENT_PROCESSES);
        memory.seen = sockets.into_keys().map(|inode| (inode, id)).collect();
        Some(id)
    }
}

impl Memory {
    fn guess(&mut self, socket: Inode) -> Option<ProcessId> {
        if let Some(id) = self.seen.remove(&socket) {
            return Some(id);
        }
        let place = self.recent.iter_mut().position(|holder| holder.holds(socket))?;
        self.recent.swap(0, place);
        self.recent[0].id()
    }
}

impl Holder {
    fn open(pid: u32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/{name}")).ok();
        Some(Self { pid, descriptors: open("fd")?, comm: open("comm")?, numbers: VecDeque::new() })
    }

    /// The name is read each time, since `exec` changes it.
    fn id(&self) -> Option<ProcessId> {
        let mut comm = [0; 16];
        let length = self.comm.read_at(&mut comm, 0).ok()?;
        // In place of the newline.
        comm[length.checked_sub(1)?] = 0;
        Some(ProcessId { pid: self.pid, comm })
    }

    /// Tries the latest descriptor, then the others from the oldest, then the one after the latest.
    fn holds(&mut self, socket: Inode) -> bool {
        let Some(&latest) = self.numbers.back() else { return false };
        let earlier = self.numbers.iter().copied().take(self.numbers.len() - 1);
        let mut likely = [latest].into_iter().chain(earlier).chain([latest + 1]);
        let found = likely.find(|number| self.socket_at(*number) == Some(socket));
        found.map(|number| self.note(number)).is_some()
    }

    fn note(&mut self, number: u32) {
        self.numbers.retain(|known| *known != number);
        if self.numbers.len() == RECENT_DESCRIPTORS {
            self.numbers.pop_front();
        }
        self.numbers.push_back(number);
    }

    /// Each with its descriptor.
    fn sockets(&self) -> HashMap<Inode, u32> {
        let entries = Dir::read_from(&self.descriptors).into_iter().flatten().map_while(Result::ok);
        let numbers = entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
        numbers.filter_map(|number| Some((self.socket_at(number)?, number))).collect()
    }

    /// The link is read and not followed, since it may lead to a file system that hangs.
    fn socket_at(&self, number: u32) -> Option<Inode> {
        let mut target = [0; 24];
        let length =
            readlinkat_raw(&self.descriptors, rustix::path::DecInt::new(number), &mut target[..]).ok()?;
        str::from_utf8(target[..length].strip_prefix(b"socket:[")?.strip_suffix(b"]")?).ok()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        net::UdpSocket,
        os::{fd::OwnedFd, unix::fs::MetadataExt},
        process::Command,
    };

    use super::*;

    fn socket() -> (OwnedFd, Inode) {
        let socket = OwnedFd::from(UdpSocket::bind("127.0.0.1:0").unwrap());
        let inode = rustix::fs::fstat(&socket).unwrap().st_ino as Inode;
        (socket, inode)
    }

    #[test]
    fn a_socket_belongs_to_its_oldest_holder() {
        let owners =
            SocketOwners::new(Members::MountNamespace(fs::metadata("/proc/self/ns/mnt").unwrap().ino()));
        let (socket, inode) = socket();
        let mut child = Command::new("sleep").arg("30").stdin(socket.try_clone().unwrap()).spawn().unwrap();
        assert_eq!(owners.guess(inode), None);
        let found = [owners.find(inode), owners.guess(inode)].map(|id| id.map(|id| id.pid));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(found, [Some(std::process::id()); 2]);
        assert_eq!(SocketOwners::new(Members::MountNamespace(0)).find(inode), None);
    }
}
