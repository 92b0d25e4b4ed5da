//! Reads messages from an HTTP/1 connection. It holds no buffer while the peer is silent.

use std::{
    pin::pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, ReadHalf};

use super::head;
use crate::{
    net::http::{RequestHead, ResponseHead},
    proxy::http::message::{Broken, Chunk, Framing, MAX_HEAD, ResponseSource, Source, Transport},
    workload::Lease,
};

const READ_SIZE: usize = 16 << 10;
/// For a peer that fills each read, while the budget has memory to spare.
const BULK_READ_SIZE: usize = 120 << 10;
/// An unfinished head up to this size is checked on each read, so that rubbish is refused at once.
const CHECKED_EARLY: usize = 2 << 10;
const MAX_CHUNK_LINE: usize = 4 << 10;

pub struct Reader {
    input: ReadHalf<Transport>,
    buffer: BytesMut,
    read_size: usize,
    /// How much of `buffer` has been searched for the end of a head.
    searched: usize,
    body: Body,
    /// How the input ended, once it has.
    ended: Option<Broken>,
    lease: Lease,
    /// The size of `lease` while the buffer is small.
    base_cost: usize,
}

/// What is to be read next of the current body.
#[derive(Clone, Copy, PartialEq)]
enum Body {
    Done,
    Length(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
}

impl Reader {
    pub(super) fn new(input: ReadHalf<Transport>, lease: Lease) -> Self {
        let (buffer, base_cost) = (BytesMut::new(), lease.bytes());
        Self {
            input,
            buffer,
            read_size: READ_SIZE,
            searched: 0,
            body: Body::Done,
            ended: None,
            lease,
            base_cost,
        }
    }

    pub fn poll_request(&mut self, cx: &mut Context) -> Poll<Result<(RequestHead, Framing), Broken>> {
        let head = head::parse_request(ready!(self.poll_head(cx, true))?)?;
        let framing = head::request_framing(&head);
        self.start_body(framing);
        Poll::Ready(Ok((head, framing)))
    }

    /// Whether the last message has been read whole, and nothing has come after it.
    pub fn is_idle(&self) -> bool {
        self.is_between_messages() && self.buffer.is_empty() && self.ended.is_none()
    }

    pub fn is_between_messages(&self) -> bool {
        self.body == Body::Done
    }

    /// What has been read past the last message.
    pub fn take_unread(&mut self) -> Bytes {
        std::mem::take(&mut self.buffer).freeze()
    }

    /// Has `poll_chunk` give all that follows, as after `101 Switching Protocols`.
    pub fn read_until_close(&mut self) {
        self.body = Body::UntilClose;
    }

    fn start_body(&mut self, framing: Framing) {
        self.body = match framing {
            Framing::Empty => Body::Done,
            Framing::Length(length) => Body::Length(length),
            Framing::Streamed => Body::ChunkSize,
            Framing::UntilClose => Body::UntilClose,
        };
    }

    fn poll_head(&mut self, cx: &mut Context, is_request: bool) -> Poll<Result<Bytes, Broken>> {
        loop {
            if self.searched == 0 {
                self.buffer.advance(self.leading_newlines());
            }
            if let Some(head) = self.take_lines()? {
                return Poll::Ready(Ok(head));
            } else if (1..=CHECKED_EARLY).contains(&self.buffer.len())
                && !head::may_start_head(&self.buffer, is_request)
            {
                return Poll::Ready(Err(Broken::Invalid("its head is malformed")));
            }
            ready!(self.poll_fill(cx))?;
        }
    }

    fn leading_newlines(&self) -> usize {
        self.buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
    }

    /// Takes the lines up to and with an empty one, if that has come. They are copied, so that a head which is
    /// kept for long does not keep the whole buffer.
    fn take_lines(&mut self) -> Result<Option<Bytes>, Broken> {
        let is_empty_line =
            |end: &usize| matches!(&self.buffer[..*end], [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r']);
        let mut ends =
            memchr::memchr_iter(b'\n', &self.buffer[self.searched..]).map(|end| end + self.searched);
        let length = ends.find(is_empty_line).map(|end| end + 1);
        if length.unwrap_or(self.buffer.len()) > MAX_HEAD {
            return Err(Broken::Invalid("its head is longer than 128 KB"));
        }
        self.searched = if length.is_some() { 0 } else { self.buffer.len() };
        Ok(length.map(|length| Bytes::copy_from_slice(&self.buffer.split_to(length))))
    }

    fn take(&mut self, most: u64) -> Bytes {
        self.buffer.split_to(most.min(self.buffer.len() as u64) as usize).freeze()
    }

    /// One step through the body, with what is in the buffer. `None` asks for more input.
    fn decode(&mut self) -> Result<Option<Chunk>, Broken> {
        const BAD_CHUNK: Broken = Broken::Invalid("its chunked encoding is malformed");
        loop {
            let (chunk, next) = match self.body {
                Body::Done => (Some(Chunk::Last(Bytes::new())), Body::Done),
                Body::Length(left) => match self.take(left) {
                    data if data.len() as u64 == left => (Some(Chunk::Last(data)), Body::Done),
                    data => (Some(Chunk::Data(data.clone())), Body::Length(left - data.len() as u64)),
                },
                Body::UntilClose => (Some(Chunk::Data(self.take(u64::MAX))), Body::UntilClose),
                Body::ChunkData(left) => match self.take(left) {
                    data if data.len() as u64 == left => (Some(Chunk::Data(data)), Body::ChunkEnd),
                    data => (Some(Chunk::Data(data.clone())), Body::ChunkData(left - data.len() as u64)),
                },
                Body::ChunkEnd if b"\r".starts_with(&self.buffer) => return Ok(None),
                Body::ChunkEnd if self.buffer.starts_with(b"\r\n") => {
                    self.buffer.advance(2);
                    (None, Body::ChunkSize)
                }
                Body::ChunkEnd => return Err(BAD_CHUNK),
                Body::ChunkSize if self.buffer.first().is_some_and(|byte| !byte.is_ascii_hexdigit()) => {
                    return Err(BAD_CHUNK);
                }
                Body::ChunkSize => match httparse::parse_chunk_size(&self.buffer).map_err(|_| BAD_CHUNK)? {
                    httparse::Status::Partial if self.buffer.len() <= MAX_CHUNK_LINE => return Ok(None),
                    httparse::Status::Complete((line, size)) if line <= MAX_CHUNK_LINE => {
                        self.buffer.advance(line);
                        (None, if size == 0 { Body::Trailers } else { Body::ChunkData(size) })
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Body::Trailers => match self.take_lines()?.map(head::parse_trailers).transpose()? {
                    None => return Ok(None),
                    Some(trailers) if trailers.0.is_empty() => (Some(Chunk::Last(Bytes::new())), Body::Done),
                    Some(trailers) => (Some(Chunk::Trailers(trailers)), Body::Done),
                },
            };
            self.body = next;
            if let Some(chunk) = chunk {
                return Ok(Some(chunk).filter(|chunk| chunk.is_last() || !chunk.data().is_empty()));
            }
        }
    }

    fn poll_fill(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>> {
        if let Some(ended) = self.ended {
            return Poll::Ready(Err(ended));
        }
        // A growing buffer may be twice as large as its content.
        let long_head = 2 * self.buffer.len().saturating_sub(CHECKED_EARLY);
        self.lease.grow_to(self.base_cost + self.read_size - READ_SIZE + long_head)?;
        if self.buffer.capacity() - self.buffer.len() < self.read_size / 2 {
            self.buffer.reserve(self.read_size);
        }
        let read = pin!(self.input.read_buf(&mut self.buffer)).poll(cx);
        match read {
            Poll::Pending if self.buffer.is_empty() => {
                (self.buffer, self.read_size) = (BytesMut::new(), READ_SIZE);
                self.lease.shrink_to(self.base_cost);
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
            Poll::Ready(Ok(length @ 1..)) => {
                let is_bulk =
                    length >= READ_SIZE && self.read_size == READ_SIZE && !self.is_between_messages();
                if is_bulk && self.lease.grow_if_plentiful(BULK_READ_SIZE - READ_SIZE) {
                    self.read_size = BULK_READ_SIZE;
                }
                Poll::Ready(Ok(()))
            }
            Poll::Ready(end) => {
                Poll::Ready(Err(*self.ended.insert(end.map_or_else(Broken::from, |_| Broken::Closed))))
            }
        }
    }
}

impl Source for Reader {
    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Chunk, Broken>> {
        loop {
            if let Some(chunk) = self.decode()? {
                return Poll::Ready(Ok(chunk));
            }
            match ready!(self.poll_fill(cx)) {
                Err(Broken::Closed) if self.body == Body::UntilClose => self.body = Body::Done,
                filled => filled?,
            }
        }
    }

    /// It never comes once more input has: a pipelined request is to be read before the end is.
    fn poll_hangup(&mut self, cx: &mut Context) -> Poll<Broken> {
        while self.ended.is_some() || (self.buffer.len() <= 2 && self.leading_newlines() == self.buffer.len())
        {
            if let Err(ended) = ready!(self.poll_fill(cx)) {
                return Poll::Ready(ended);
            }
        }
        Poll::Pending
    }
}

impl ResponseSource for Reader {
    fn poll_response(
        &mut self,
        cx: &mut Context,
        method: &str,
    ) -> Poll<Result<(ResponseHead, Framing), Broken>> {
        let head = head::parse_response(ready!(self.poll_head(cx, false))?)?;
        let framing = head::response_framing(&head, method);
        self.start_body(framing);
        Poll::Ready(Ok((head, framing)))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::workload::{Budget, MemoryPool};

    /// The paths and bodies of the requests in `text`, which comes `step` bytes at a time, and how it ended.
    async fn read_all(text: &'static str, step: usize) -> (String, Broken) {
        let (ours, mut theirs) = tokio::io::duplex(step);
        tokio::spawn(async move { theirs.write_all(text.as_bytes()).await });
        let (mut reader, _) =
            super::super::open(Box::new(ours), &Budget::new(&MemoryPool::default())).unwrap();
        let mut seen = String::new();
        let mut read_one = async || -> Result<(), Broken> {
            seen += &poll_fn(|cx| reader.poll_request(cx)).await?.0.path;
            loop {
                let chunk = poll_fn(|cx| reader.poll_chunk(cx)).await?;
                seen += str::from_utf8(chunk.data()).unwrap();
                if let Chunk::Trailers(trailers) = &chunk {
                    seen += &format!("+{}", trailers.0.len());
                }
                if chunk.is_last() {
                    return Ok(());
                }
            }
        };
        let ended = loop {
            if let Err(ended) = read_one().await {
                break ended;
            }
        };
        (seen, ended)
    }

    #[tokio::test]
    async fn messages_are_read_the_same_in_any_pieces() {
        let text = "PUT /a HTTP/1.1\r\nContent-Length: 3\r\n\r\none\r\nGET /b HTTP/1.1\n\n\
            PUT /c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\ntw\r\nA\r\no\r\n\r\nthree\r\n0\r\nSum: 1\r\n\r\n";
        for step in 1..text.len() {
            assert_eq!(
                read_all(text, step).await,
                ("/aone/b/ctwo\r\n\r\nthree+1".into(), Broken::Closed),
                "{step}"
            );
        }
    }

    #[tokio::test]
    async fn a_malformed_chunk_ends_the_connection() {
        for body in ["\r\n\r\n", "1\r\nab\r\n", "-1\r\n", "0x1\r\n", "1\na\r\n", "11111111111111111\r\n"] {
            let text = format!("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{body}").leak();
            assert!(matches!(read_all(text, 64).await.1, Broken::Invalid(_)), "{body:?}");
        }
    }
}
