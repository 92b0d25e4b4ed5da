//! Moves bytes between two sockets: by one shared buffer for small messages, by `splice` for bulk.
//!
//! An idle connection holds neither a buffer nor a pipe.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    pin::Pin,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    task::{Poll, ready},
    time::Duration,
};

use rustix::{
    net::sockopt,
    pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice},
};
use tokio::{
    io::{AsyncRead, AsyncWriteExt, Interest, ReadBuf},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
};

use super::connection::Connection;

const BUFFER: usize = 32 << 10;
const PIPE: usize = 1 << 20;
/// For each thread. Stalled readers can hold them all, and others then copy.
const MAX_PIPES: usize = 16;

thread_local! {
    static SHARED: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER].into());
    static IDLE_PIPES: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
    static PIPES_IN_USE: Cell<usize> = const { Cell::new(0) };
}

/// What the two directions of a relay know of each other.
#[derive(Default)]
pub struct Ends {
    one_ended: AtomicBool,
    /// A write failed, so an end of input may really be a reset whose error the write took.
    broken: AtomicBool,
}

/// Relays both ways until both have ended. An error means that each side should get a reset.
pub async fn both_ways(a: &mut TcpStream, b: &mut TcpStream, counts: [&AtomicU64; 2]) -> io::Result<()> {
    let ((from_a, mut to_a), (from_b, mut to_b), ends) = (a.split(), b.split(), Ends::default());
    tokio::try_join!(
        one_way(from_a, &mut to_b, counts[0], &ends),
        one_way(from_b, &mut to_a, counts[1], &ends)
    )?;
    ends.result()
}

/// From a run's client to its server, which gets a reset if the connection is closed before the input ends.
pub(super) async fn upward(
    connection: &Connection,
    from: ReadHalf<'_>,
    to: WriteHalf<'_>,
    ends: &Ends,
) -> io::Result<()> {
    struct Unfinished<'a>(WriteHalf<'a>, &'a Connection);
    impl Drop for Unfinished<'_> {
        fn drop(&mut self) {
            if self.1.broken.load(Relaxed) {
                let _ = self.0.as_ref().set_zero_linger();
            }
        }
    }
    let mut to = Unfinished(to, connection);
    let result = one_way(from, &mut to.0, &connection.traffic.sent, ends).await;
    connection.delivered.store(true, Relaxed);
    result
}

pub async fn one_way(
    mut from: ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    count: &AtomicU64,
    ends: &Ends,
) -> io::Result<()> {
    loop {
        let step = read_with(&mut from, |bytes| {
            let written = if bytes.is_empty() { Ok(0) } else { to.try_write(bytes) };
            let written = written
                .or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(0) } else { Err(error) });
            (bytes.len(), written.map(|written| bytes[written..].to_vec()))
        });
        let (length, rest) = step.await?;
        if length == 0 {
            ends.result()?;
            // After the second end the sockets are closed, which says the same.
            return if ends.one_ended.swap(true, Relaxed) { Ok(()) } else { to.shutdown().await.or(Ok(())) };
        }
        count.fetch_add(length as u64, Relaxed);
        let mut delivered = match rest {
            Ok(rest) => to.write_all(&rest).await.is_ok(),
            Err(_) => false,
        };
        if length < BUFFER {
            super::pace::beat();
        } else if delivered {
            delivered = Box::pin(bulk(from.as_ref(), to.as_ref(), count)).await?;
        }
        // The other direction goes on, since a reply may still be waiting to be read.
        if !delivered {
            ends.broken.store(true, Relaxed);
            return Ok(());
        }
    }
}

/// Hands the next bytes to `take`; none means the end of input.
pub async fn read_with<T>(from: &mut ReadHalf<'_>, mut take: impl FnMut(&[u8]) -> T) -> io::Result<T> {
    poll_fn(|cx| {
        SHARED.with_borrow_mut(|shared| {
            let mut buffer = ReadBuf::new(shared);
            ready!(Pin::new(&mut *from).poll_read(cx, &mut buffer))?;
            Poll::Ready(Ok(take(buffer.filled())))
        })
    })
    .await
}

/// The client's own keep-alives end with us, so the connection to the server gets ours.
pub fn keep_alive(server: impl std::os::fd::AsFd) {
    let _ = sockopt::set_tcp_keepidle(&server, Duration::from_secs(60))
        .and_then(|()| sockopt::set_socket_keepalive(&server, true));
}

impl Ends {
    pub fn result(&self) -> io::Result<()> {
        if self.broken.load(Relaxed) { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }
}

/// Splices until the data thins out. False if the receiver has gone.
async fn bulk(from: &TcpStream, to: &TcpStream, count: &AtomicU64) -> io::Result<bool> {
    loop {
        from.readable().await?;
        let Some(mut lease) = PipeLease::take() else { return Ok(true) };
        let Some((output, input)) = &lease.pipe else { return Ok(true) };
        let length = match from
            .try_io(Interest::READABLE, || Ok(splice(from, None, input, None, PIPE, SpliceFlags::NONBLOCK)?))
        {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            length => length?,
        };
        lease.held = length;
        while lease.held > 0 {
            let drain = || Ok(splice(output, None, to, None, lease.held, SpliceFlags::NONBLOCK)?);
            let Ok(moved) = to.async_io(Interest::WRITABLE, drain).await else { return Ok(false) };
            lease.held -= moved;
            count.fetch_add(moved as u64, Relaxed);
        }
        if length < BUFFER / 4 {
            return Ok(true);
        }
        drop(lease);
        // Each round may be a megabyte, so others get their turn sooner than the runtime would give it.
        for _ in 0..length / BUFFER + 1 {
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Goes back to the pool only when empty, so that no byte reaches another connection.
struct PipeLease {
    pipe: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl PipeLease {
    fn take() -> Option<Self> {
        let fresh = || {
            pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)
                .ok()
                .filter(|(_, input)| fcntl_setpipe_size(input, PIPE).is_ok())
        };
        let pipe = (PIPES_IN_USE.get() < MAX_PIPES)
            .then(|| IDLE_PIPES.with_borrow_mut(Vec::pop).or_else(fresh))??;
        PIPES_IN_USE.set(PIPES_IN_USE.get() + 1);
        Some(Self { pipe: Some(pipe), held: 0 })
    }
}

impl Drop for PipeLease {
    fn drop(&mut self) {
        PIPES_IN_USE.set(PIPES_IN_USE.get().saturating_sub(1));
        IDLE_PIPES.with_borrow_mut(|idle| {
            idle.extend(self.pipe.take().filter(|_| self.held == 0 && idle.len() < 2))
        });
    }
}
