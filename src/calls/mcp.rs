//! The Model Context Protocol over HTTP, whose messages are JSON-RPC.

use serde_json::Value;

use super::{
    Call, Effect, Head, Kind, Unreadable,
    json::{self, field},
};

const CALL: &str = "tools/call";
const MAX_NAME: usize = 256;

/// `None` for a message that is not JSON-RPC.
pub fn call(head: &Head, message: &Value) -> Result<Option<Call>, Unreadable> {
    let method = match field(message, "method")? {
        _ if message.is_array() => return Err(Unreadable("its batch holds another")),
        Some(Value::String(method)) => method,
        Some(_) => return Err(Unreadable("its `method` is not a text")),
        None => "",
    };
    if method != CALL && json::is_alike(method, CALL) {
        return Err(Unreadable("its `method` has an unusual spelling"));
    }
    check_header(head, "mcp-method", method)?;
    if method != CALL {
        return Ok(message.get("jsonrpc").map(|_| Call::new(Kind::Mcp, Effect::Other)));
    }
    let params = field(message, "params")?.unwrap_or(&Value::Null);
    let is_plain = |name: &&str| {
        (1..=MAX_NAME).contains(&name.len())
            && name.trim() == *name
            && name.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
    };
    let name = field(params, "name")?.and_then(Value::as_str).filter(is_plain);
    let name = name.ok_or(Unreadable("the tool's name is missing, or is not plain ASCII"))?;
    check_header(head, "mcp-name", name)?;
    let arguments = field(params, "arguments")?.map(json::shown).unwrap_or_default();
    Ok(Some(Call { arguments, ..Call::new(Kind::Tool(name.into()), Effect::Other) }))
}

/// A client opens the server's stream, looks for how to sign in, or ends its session.
pub fn without_body(head: &Head) -> Option<Call> {
    let wants_stream = head.headers.list("accept").any(|kind| kind.starts_with(b"text/event-stream"));
    let is_discovery = head.paths.iter().all(|path| path.starts_with("/.well-known/"));
    let is_ours = match head.methods[..] {
        ["GET"] => wants_stream || is_discovery,
        ["DELETE"] => head.headers.get("mcp-session-id").is_some(),
        _ => false,
    };
    is_ours.then(|| Call::new(Kind::Mcp, head.effect()))
}

/// A form in which no server could find JSON, such as one for an OAuth token.
pub fn is_plain_form(head: &Head, body: &[u8]) -> bool {
    head.headers.has_media_type("application/x-www-form-urlencoded")
        && !head.headers.is_encoded()
        && body.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'{')
}

/// A server or a router may go by the header, and not by the body.
fn check_header(head: &Head, name: &str, in_body: &str) -> Result<(), Unreadable> {
    let agrees = head.headers.get_all(name).all(|value| value == in_body.as_bytes());
    agrees.then_some(()).ok_or(Unreadable("its Mcp-Method or Mcp-Name header differs from its body"))
}
