//! The parts of a message after its head, as HTTP/1 and HTTP/2 both stream them.

use std::{
    fmt,
    task::{Context, Poll},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    net::http::{Headers, ResponseHead},
    workload::OverBudget,
};

/// The longest head of a request or a response.
pub const MAX_HEAD: usize = 128 << 10;
/// A head up to this size is covered by what its connection or stream is charged anyway.
const ORDINARY_HEAD: usize = 4 << 10;

/// A socket, or TLS over one.
pub type Transport = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

/// How the end of a body is known.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Framing {
    /// There is no body, and no `Chunk` follows the head.
    Empty,
    Length(u64),
    /// By chunked encoding, or by HTTP/2's END_STREAM.
    Streamed,
    UntilClose,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Chunk {
    Data(Bytes),
    /// The body ends with these bytes, which may be none.
    Last(Bytes),
    /// The body ends with these trailers.
    Trailers(Headers),
}

/// Why a message did not arrive, or could not be sent, whole.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Broken {
    /// The peer ended the connection in good order.
    Closed,
    /// A FIN came with no TLS close_notify before it.
    Truncated,
    Reset,
    StreamReset(h2::Reason),
    /// An HTTP/2 server has promised that it did nothing with the request.
    Unprocessed,
    Invalid(&'static str),
    OverBudget,
}

/// Where a body comes from.
pub trait Source: Send {
    fn poll_chunk(&mut self, cx: &mut Context) -> Poll<Result<Chunk, Broken>>;

    /// After the message, waits for its sender to end the connection or the stream.
    fn poll_hangup(&mut self, cx: &mut Context) -> Poll<Broken>;
}

pub trait ResponseSource: Source {
    /// `method` is the request's, on which the framing depends.
    fn poll_response(
        &mut self,
        cx: &mut Context,
        method: &str,
    ) -> Poll<Result<(ResponseHead, Framing), Broken>>;
}

/// Where a body goes. It may gather small writes until `flush`.
pub trait Sink: Send {
    fn send(&mut self, chunk: Chunk) -> impl Future<Output = Result<(), Broken>> + Send;

    fn flush(&mut self) -> impl Future<Output = Result<(), Broken>> + Send;

    /// Passes on that the other side has ended its connection.
    fn hang_up(&mut self) -> impl Future<Output = ()> + Send;
}

pub trait ResponseSink: Sink {
    fn start_response(&mut self, head: ResponseHead, framing: Framing) -> Result<(), Broken>;
}

/// What to charge to the budget for a head of this size.
pub fn head_cost(size: usize) -> usize {
    size.saturating_sub(ORDINARY_HEAD)
}

impl Chunk {
    pub fn data(&self) -> &[u8] {
        match self {
            Self::Data(data) | Self::Last(data) => data,
            Self::Trailers(_) => &[],
        }
    }

    pub fn is_last(&self) -> bool {
        !matches!(self, Self::Data(_))
    }
}

impl Broken {
    /// Whether the sender has ended its side, and may still be reading.
    pub fn is_end_of_input(self) -> bool {
        matches!(self, Self::Closed | Self::Truncated)
    }
}

impl From<OverBudget> for Broken {
    fn from(_: OverBudget) -> Self {
        Self::OverBudget
    }
}

impl From<std::io::Error> for Broken {
    fn from(error: std::io::Error) -> Self {
        tracing::debug!("an HTTP connection failed: {error}");
        if error.kind() == std::io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Reset }
    }
}

/// As said of a server.
impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Closed | Self::Truncated => f.write_str("the server closed the connection"),
            Self::Reset => f.write_str("the connection to the server was reset"),
            Self::StreamReset(reason) => write!(f, "the server reset the stream: {reason}"),
            Self::Unprocessed => f.write_str("the server refused the stream"),
            Self::Invalid(what) => write!(f, "the response is not valid HTTP: {what}"),
            Self::OverBudget => f.write_str("the run has used up its memory budget for HTTP"),
        }
    }
}
