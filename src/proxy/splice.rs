//! Moves bulk data between two sockets through a pipe, so that it is never copied out of the kernel.

use std::{
    cell::{Cell, RefCell},
    io::{self, ErrorKind},
    os::fd::OwnedFd,
};

use rustix::{
    io::Errno,
    pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice},
};
use tokio::io::Interest;

use super::socket::Socket;
use crate::os;

const PIPE_SIZE: usize = 1 << 20;
/// For each thread. Stalled readers can hold them all, and others then copy.
const MAX_PIPES: usize = 16;
const MAX_IDLE_PIPES: usize = 2;
/// A round that moves less than this ends the splicing, since copying is cheaper for small messages.
const BULK: usize = 8 << 10;

thread_local! {
    static IDLE_PIPES: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
    static PIPES_IN_USE: Cell<usize> = const { Cell::new(0) };
}

/// Which side of a transfer failed.
pub enum Failed {
    Source,
    Sink,
}

/// Splices until the data thins out, or no pipe is to be had.
pub async fn while_bulk(from: &Socket, to: &Socket) -> Result<(), Failed> {
    let (source, sink) = (from.stream(), to.stream());
    loop {
        source.readable().await.map_err(|_| Failed::Source)?;
        let Some(mut lease) = PipeLease::take() else { return Ok(()) };
        let Some((output, input)) = &lease.pipe else { return Ok(()) };
        let fill = || -> io::Result<_> {
            match splice(source, None, input, None, PIPE_SIZE, SpliceFlags::NONBLOCK) {
                // splice can't pass an urgent byte, and a plain read can.
                Err(Errno::AGAIN) if from.expects_urgent_data() && os::is_readable(source) => Ok(None),
                moved => Ok(Some(moved?)),
            }
        };
        let length = match source.try_io(Interest::READABLE, fill).transpose() {
            None | Some(Ok(0)) => return Ok(()),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => continue,
            Some(result) => from.note_read(result).map_err(|_| Failed::Source)?,
        };
        lease.held = length;
        while lease.held > 0 {
            let drain = || Ok(splice(output, None, sink, None, lease.held, SpliceFlags::NONBLOCK)?);
            lease.held -=
                to.note_written(sink.async_io(Interest::WRITABLE, drain).await).map_err(|_| Failed::Sink)?;
        }
        if length < BULK {
            return Ok(());
        }
        drop(lease);
        // Each round may be a megabyte, so others get their turn sooner than the runtime would give it.
        for _ in 0..=length / (32 << 10) {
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
            let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok();
            pipe.filter(|(_, input)| fcntl_setpipe_size(input, PIPE_SIZE).is_ok())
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
            idle.extend(self.pipe.take().filter(|_| self.held == 0 && idle.len() < MAX_IDLE_PIPES))
        });
    }
}
