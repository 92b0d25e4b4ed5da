//! HTTP/1 messages on a connection (RFC 9112).
//!
//! Heads are parsed by httparse and written anew, and bodies are framed anew, so a server never sees bytes that we
//! read differently. Nothing is answered on a peer's behalf: `100 Continue`, early responses and the way that a
//! connection ends all pass through.

mod head;
mod reader;
mod writer;

pub use head::{is_persistent, parse_request, request_bytes};
pub use reader::Reader;
pub use writer::Writer;

use super::message::Transport;
use crate::workload::{Budget, OverBudget};

/// A read buffer, a chunk on its way and the task's own state.
const CONNECTION_COST: usize = 24 << 10;

pub fn open(transport: Transport, budget: &std::sync::Arc<Budget>) -> Result<(Reader, Writer), OverBudget> {
    let lease = budget.lease(CONNECTION_COST)?;
    let (input, output) = tokio::io::split(transport);
    Ok((Reader::new(input, lease), Writer::new(output)))
}
