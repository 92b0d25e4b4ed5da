//! A client's first bytes, kept while they are being detected, so that they can be sent on or read again as HTTP.

use std::{future::poll_fn, io, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    detect::{Detector, Progress},
    relay::{self, BUFFER_SIZE},
    socket::Socket,
};
use crate::{
    policy::Builtin,
    workload::{Budget, Lease},
};

/// How long a client may take over a ClientHello or a request line that is being waited for.
pub const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PREFIX: usize = 128 << 10;
/// So many bytes are not charged to the run's budget. A usual ClientHello fits.
const FREE: usize = 2 << 10;

pub struct Prefix {
    pub detector: Detector,
    bytes: Vec<u8>,
    /// How many of `bytes` the server has been sent.
    passed: usize,
    /// Why the start of the stream is no longer kept, if it is not.
    dropped: Option<Builtin>,
    lease: Lease,
}

impl Prefix {
    pub fn new(unread: &[u8], budget: &Arc<Budget>) -> Self {
        let mut detector = Detector::default();
        detector.feed(unread);
        // These bytes are in memory already, under the HTTP connection that read them.
        let lease = budget.charge(unread.len().saturating_sub(FREE));
        Self { detector, bytes: unread.to_vec(), passed: 0, dropped: None, lease }
    }

    /// Reads once. False means a FIN.
    pub async fn read(&mut self, client: &Socket) -> io::Result<bool> {
        poll_fn(|cx| {
            let has_room = self.lease.grow_to(self.bytes.len() + BUFFER_SIZE - FREE).is_ok();
            let read = relay::poll_read_with(client, cx, if has_room { BUFFER_SIZE } else { FREE }, |more| {
                self.bytes.extend_from_slice(more);
                self.detector.feed(more);
                !more.is_empty()
            });
            self.lease.shrink_to(self.bytes.len().saturating_sub(FREE));
            read
        })
        .await
    }

    pub fn progress(&self) -> &Progress {
        self.detector.progress()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The limit that keeping any more bytes would break.
    pub fn check_room(&self) -> Result<(), Builtin> {
        match self.bytes.len() {
            length if length > MAX_PREFIX => Err(Builtin::MALFORMED),
            length if length > FREE + self.lease.bytes() => Err(Builtin::HELLOS),
            _ => Ok(()),
        }
    }

    /// Sends the server what it has not had yet. The bytes are still kept, for as long as there is room.
    pub async fn pass_on(&mut self, server: &Socket) -> io::Result<()> {
        server.write_all(&self.bytes[self.passed..]).await?;
        self.passed = self.bytes.len();
        self.dropped = self.dropped.or(self.check_room().err());
        if self.dropped.is_some() {
            self.clear();
        }
        Ok(())
    }

    /// Takes the stream from its first byte, and the part of it that has been passed on.
    pub fn take(&mut self) -> Result<(Bytes, Vec<u8>), Builtin> {
        let passed = self.bytes[..self.passed].to_vec();
        let all = std::mem::take(&mut self.bytes).into();
        self.clear();
        self.dropped.map_or(Ok((all, passed)), Err)
    }

    /// Has the next `pass_on` start from the first byte, for another server.
    pub fn rewind(&mut self) -> Result<(), Builtin> {
        self.passed = 0;
        self.dropped.map_or(Ok(()), Err)
    }

    pub fn clear(&mut self) {
        (self.bytes, self.passed) = (Vec::new(), 0);
        self.lease.shrink_to(0);
    }
}
