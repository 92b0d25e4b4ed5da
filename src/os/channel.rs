//! Messages with file descriptors over a Unix socket: a four-byte length, then JSON.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    time::Duration,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Serialize, de::DeserializeOwned};

const MAX_DESCRIPTORS: usize = 16;
const MAX_MESSAGE: usize = 256 << 20;

#[derive(Debug)]
pub struct Channel(pub UnixStream);

/// Who is at the other end, as the kernel recorded it.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub pid: i32,
    pub uid: u32,
    pub gid: u32,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(a, b)| (Self(a), Self(b)))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        by_short_path(path, |path| UnixStream::connect(path)).map(Self)
    }

    pub fn listen(path: &Path) -> io::Result<UnixListener> {
        by_short_path(path, |path| UnixListener::bind(path))
    }

    /// Our own user's connections, for ever. Running out of descriptors only holds them up.
    pub fn incoming(listener: &UnixListener) -> impl Iterator<Item = Self> {
        let pause = |_: &io::Error| std::thread::sleep(Duration::from_millis(50));
        let accepted = listener.incoming().filter_map(move |stream| stream.inspect_err(pause).ok());
        accepted
            .map(Self)
            .filter(|channel| channel.peer().is_ok_and(|peer| peer.uid == nix::unistd::geteuid().as_raw()))
    }

    pub fn peer(&self) -> io::Result<Peer> {
        let peer = nix::sys::socket::getsockopt(&self.0, nix::sys::socket::sockopt::PeerCredentials)?;
        Ok(Peer { pid: peer.pid(), uid: peer.uid(), gid: peer.gid() })
    }

    /// A message as it is sent.
    pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; 4];
        serde_json::to_writer(&mut bytes, message)?;
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Ok(bytes)
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let bytes = Self::frame(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let send =
            || rustix::net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL);
        let sent = rustix::io::retry_on_intr(send)?;
        (&self.0).write_all(&bytes[sent..])
    }

    /// Fails with `UnexpectedEof` once the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_up_to(MAX_MESSAGE)
    }

    /// Refuses a message of more than `most` bytes, and closes any descriptors that come with it.
    pub fn receive_small<T: DeserializeOwned>(&self, most: usize) -> io::Result<T> {
        Ok(self.receive_up_to(most)?.0)
    }

    /// The same, with the descriptors.
    pub fn receive_up_to<T: DeserializeOwned>(&self, most: usize) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let head = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        (&self.0).read_exact(&mut length[head.bytes..])?;
        let length = u32::from_le_bytes(length) as usize;
        if length > most {
            return Err(io::Error::other("the message is too long"));
        }
        let mut bytes = vec![0; length];
        (&self.0).read_exact(&mut bytes)?;
        if head.flags.contains(ReturnFlags::CTRUNC) {
            return Err(rustix::io::Errno::MFILE.into());
        }
        Ok((serde_json::from_slice(&bytes)?, descriptors))
    }

    /// Sends a request, and waits for an answer that is a value or the text of an error.
    pub fn ask<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        descriptors: &[BorrowedFd],
    ) -> anyhow::Result<(T, Vec<OwnedFd>)> {
        self.send(request, descriptors)?;
        let (answer, descriptors) = self.receive::<Result<T, String>>()?;
        Ok((answer.map_err(anyhow::Error::msg)?, descriptors))
    }

    /// The other half of `ask`.
    pub fn answer<T: Serialize>(
        &self,
        answer: anyhow::Result<T>,
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        self.send(&answer.map_err(|error| format!("{error:#}")), descriptors)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

/// A socket's path may be only 107 bytes long, so it is named through its folder's descriptor.
fn by_short_path<T>(path: &Path, operation: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    operation(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_accept_does_not_end_the_listening() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = Channel::listen(&path).unwrap();
        // Every accept fails until the client comes.
        listener.set_nonblocking(true).unwrap();
        let server = std::thread::spawn(move || Channel::incoming(&listener).next().is_some());
        std::thread::sleep(Duration::from_millis(100));
        let _client = Channel::connect(&path).unwrap();
        assert!(server.join().unwrap());
    }
}
