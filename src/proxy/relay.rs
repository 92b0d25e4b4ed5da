//! Moves bytes both ways between two sockets, and passes on how each side ended.
//!
//! Small messages go through one buffer for each thread, and bulk through `splice`. An idle connection holds
//! neither a buffer nor a pipe.

use std::{
    cell::RefCell,
    convert::Infallible,
    future::{pending, poll_fn},
    io,
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use tokio::io::{Interest, ReadBuf};

use super::{
    busy_poll,
    socket::Socket,
    splice::{self, Failed},
};

pub const BUFFER_SIZE: usize = 32 << 10;
/// What all relays together may hold for receivers that have stalled. Past it, bytes stay in the kernel until
/// they can be written, which takes one more system call for each read.
const MAX_LEFTOVERS: usize = 8 << 20;

static LEFTOVERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER_SIZE].into());
}

/// Relays until both directions have ended. Dropping the sockets then completes the ending.
pub fn both_ways(
    client: &Socket,
    server: &Socket,
    client_gone: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    both_ways_after::<Infallible>(client, server, async { Ok(()) }, async {}, client_gone).map(drop)
}

/// As `both_ways`, with a step before each direction starts. An error from `before_upload` ends the relay, and
/// leaves both sockets as they are.
pub async fn both_ways_after<E>(
    client: &Socket,
    server: &Socket,
    before_upload: impl Future<Output = Result<(), E>>,
    before_download: impl Future<Output = ()>,
    client_gone: impl Future<Output = ()>,
) -> Result<(), E> {
    let upload = pin!(async {
        before_upload.await?;
        Ok(copy(client, server).await)
    });
    let download = pin!(async {
        before_download.await;
        Ok(copy(server, client).await)
    });
    // The ending is boxed, so that an idle connection does not carry its state.
    match select(upload, download).await {
        Either::Left((first, download)) => {
            Box::pin(finish(first?, client, server, download, client_gone)).await?
        }
        Either::Right((first, upload)) => Box::pin(finish(first?, server, client, upload, pending())).await?,
    }
    if client.was_reset() || server.was_reset() {
        client.reset_on_close();
        server.reset_on_close();
    }
    Ok(())
}

/// Hands the next bytes, at most `limit`, to `take`. None means a FIN.
pub fn poll_read_with<T>(
    from: &Socket,
    cx: &mut Context,
    limit: usize,
    take: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    BUFFER.with_borrow_mut(|shared| {
        let mut buffer = ReadBuf::new(&mut shared[..limit]);
        ready!(from.poll_read(cx, &mut buffer))?;
        Poll::Ready(Ok(take(buffer.filled())))
    })
}

/// Reads and drops all input, until a FIN or an error.
pub async fn discard(from: &Socket) {
    while let Ok(1..) = poll_fn(|cx| poll_read_with(from, cx, BUFFER_SIZE, <[u8]>::len)).await {}
}

/// Sees the `other` direction out, after the one from `source` to `sink` has ended.
async fn finish<E>(
    first: Result<(), Failed>,
    source: &Socket,
    sink: &Socket,
    other: impl Future<Output = Result<Result<(), Failed>, E>>,
    source_gone: impl Future<Output = ()>,
) -> Result<(), E> {
    let no_reason_to_go_on = async {
        match first {
            Ok(()) => {
                sink.shut_down();
                source_gone.await
            }
            Err(Failed::Source) => {}
            // What the sink wrote before it closed is still to be delivered. The source may not read that while
            // it is blocked in a write of its own.
            Err(Failed::Sink) => {
                discard(source).await;
                pending().await
            }
        }
    };
    tokio::select! {
        biased;
        () = no_reason_to_go_on => Ok(()),
        ended = other => ended.map(drop),
    }
}

/// Ends well when the source sends a FIN.
async fn copy(from: &Socket, to: &Socket) -> Result<(), Failed> {
    loop {
        let length = match LEFTOVERS.load(Relaxed) < MAX_LEFTOVERS {
            true => read_and_write(from, to).await?,
            false => Box::pin(peek_and_write(from, to)).await?,
        };
        match length {
            0 => return Ok(()),
            BUFFER_SIZE => Box::pin(splice::while_bulk(from, to)).await?,
            _ => busy_poll::note_event(),
        }
    }
}

async fn read_and_write(from: &Socket, to: &Socket) -> Result<usize, Failed> {
    let write = |bytes: &[u8]| match bytes {
        [] => Ok((0, None)),
        _ => to.try_write(bytes).map(|written| (bytes.len(), Leftover::of(&bytes[written..]))),
    };
    let written =
        poll_fn(|cx| poll_read_with(from, cx, BUFFER_SIZE, write)).await.map_err(|_| Failed::Source)?;
    let (length, leftover) = written.map_err(|_| Failed::Sink)?;
    if let Some(leftover) = leftover {
        to.write_all(&leftover.0).await.map_err(|_| Failed::Sink)?;
    }
    Ok(length)
}

/// Takes from the source only as much as the sink has accepted.
async fn peek_and_write(from: &Socket, to: &Socket) -> Result<usize, Failed> {
    let peek_and_write = |cx: &mut Context| {
        BUFFER.with_borrow_mut(|shared| {
            let mut buffer = ReadBuf::new(shared);
            match ready!(from.stream().poll_peek(cx, &mut buffer)) {
                Ok(1..) => Poll::Ready(to.try_write(buffer.filled()).map(Some).map_err(|_| Failed::Sink)),
                ended => Poll::Ready(from.note_read(ended).map(|_| None).map_err(|_| Failed::Source)),
            }
        })
    };
    loop {
        match poll_fn(peek_and_write).await? {
            None => return Ok(0),
            // Tokio is told that the socket is full, and then waits until it has room.
            Some(0) => {
                let is_full = || match crate::os::is_writable(to.stream()) {
                    true => Ok(()),
                    false => Err(io::ErrorKind::WouldBlock.into()),
                };
                to.stream().async_io(Interest::WRITABLE, is_full).await.map_err(|_| Failed::Sink)?;
            }
            Some(written) => {
                let take = |shared: &mut Box<[u8]>| from.stream().try_read(&mut shared[..written]);
                return from.note_read(BUFFER.with_borrow_mut(take)).map_err(|_| Failed::Source);
            }
        }
    }
}

/// Bytes that were read and could not be written at once.
struct Leftover(Vec<u8>);

impl Leftover {
    fn of(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| {
            LEFTOVERS.fetch_add(bytes.len(), Relaxed);
            Self(bytes.to_vec())
        })
    }
}

impl Drop for Leftover {
    fn drop(&mut self) {
        LEFTOVERS.fetch_sub(self.0.len(), Relaxed);
    }
}
