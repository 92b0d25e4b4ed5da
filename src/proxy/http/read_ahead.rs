//! A request's body, of which the start or the whole is read before the request is decided.

use std::{
    future::poll_fn,
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};

use super::message::{Broken, Chunk, Framing, Source};
use crate::{net::http::Headers, workload::Lease};

/// It gives what it has read, and then the rest.
pub struct ReadAhead<'a, B> {
    source: &'a mut B,
    pub bytes: Bytes,
    /// Whether `bytes` is all of the body.
    pub is_whole: bool,
    trailers: Option<Headers>,
    has_unsent: bool,
    lease: Lease,
}

#[derive(Debug, PartialEq)]
pub enum Unread {
    TooLong,
    Broken(Broken),
}

impl<'a, B: Source> ReadAhead<'a, B> {
    pub fn new(source: &'a mut B, lease: Lease) -> Self {
        Self { source, bytes: Bytes::new(), is_whole: false, trailers: None, has_unsent: false, lease }
    }

    /// Reads until the body ends, or what there is of it `is_enough`. Call it at most once.
    pub async fn read(
        &mut self,
        framing: Framing,
        limit: usize,
        mut is_enough: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Unread> {
        let mut bytes = BytesMut::new();
        while !self.is_whole && !is_enough(&bytes) {
            if bytes.len() > limit {
                return Err(Unread::TooLong);
            }
            let chunk = poll_fn(|cx| self.source.poll_chunk(cx)).await.map_err(Unread::Broken)?;
            self.lease.grow(chunk.data().len()).map_err(|over| Unread::Broken(over.into()))?;
            bytes.extend_from_slice(chunk.data());
            self.is_whole = chunk.is_last();
            self.trailers = if let Chunk::Trailers(trailers) = chunk { Some(trailers) } else { None };
        }
        // Else the server would end the body at another place than that at which we have read it to end.
        if matches!(framing, Framing::Length(declared) if self.is_whole && declared != bytes.len() as u64) {
            return Err(Unread::Broken(Broken::Invalid("its body is not as long as it said")));
        }
        (self.bytes, self.has_unsent) = (bytes.freeze(), true);
        Ok(())
    }
}

impl<B: Source> Source for ReadAhead<'_, B> {
    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Chunk, Broken>> {
        if std::mem::take(&mut self.has_unsent) {
            let bytes = std::mem::take(&mut self.bytes);
            let is_last = self.is_whole && self.trailers.is_none();
            return Poll::Ready(Ok(if is_last { Chunk::Last(bytes) } else { Chunk::Data(bytes) }));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Ok(Chunk::Trailers(trailers))),
            None => self.source.poll_chunk(cx),
        }
    }

    fn poll_hangup(&mut self, cx: &mut Context) -> Poll<Broken> {
        // It is asked for only once the body has been sent.
        self.lease.shrink_to(0);
        self.source.poll_hangup(cx)
    }
}
