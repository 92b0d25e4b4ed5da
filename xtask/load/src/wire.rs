//! What client and server say. A connection opens with a real ClientHello and a short reply. After that
//! the bytes are plain, so that no cipher hides the cost of a relay.

pub const PORT: u16 = 443;
/// The length of a reply, and of each half of a round trip.
pub const MESSAGE: usize = 200;
/// The length of a bulk read or write. It is odd, so that the kernel's copies meet every alignment, as they do
/// with TLS records. At a fixed one, AMD's `rep movsb` can be three times slower for one path than another.
pub const BLOCK: usize = (256 << 10) + 61;
/// Hellos are padded to this length, as OpenSSL's are.
pub const HELLO: usize = 517;
/// The first byte of the hello's random field, which holds the [`Service`].
const SERVICE_AT: usize = 11;

/// What the server does after its reply.
#[derive(Clone, Copy)]
pub enum Service {
    Close,
    Send,
    /// Reads until the client stops, and acknowledges each [`WINDOW`] with a byte.
    Receive,
    Echo,
    Hold,
}

/// Uploads count only what the server has acknowledged, and not what waits in buffers.
pub const WINDOW: usize = 4 * BLOCK;

impl Service {
    pub fn of(hello: &[u8; HELLO]) -> Option<Self> {
        let all = [Self::Close, Self::Send, Self::Receive, Self::Echo, Self::Hold];
        all.into_iter().find(|service| *service as u8 == hello[SERVICE_AT])
    }
}

pub fn hello(name: &str, service: Service) -> Vec<u8> {
    let mut extensions = [
        extension(0, &sized(&[&[0], &sized(name.as_bytes())[..]].concat())), // server_name
        extension(10, &sized(&[0, 0x1d])),                                   // supported_groups: X25519
        extension(13, &sized(&[4, 3, 8, 4])),                                // signature_algorithms
        extension(43, &[2, 3, 4]),                                           // supported_versions: 1.3
        extension(51, &sized(&extension(0x1d, &[9; 32]))),                   // key_share
    ]
    .concat();
    // Version, random, no session, one cipher suite, no compression.
    let start = [&[3, 3][..], &[service as u8; 32], &[0], &sized(&[0x13, 1]), &[1, 0]].concat();
    let headers = 5 + 4 + 2 + 4;
    extensions.extend(extension(21, &vec![0; HELLO - headers - start.len() - extensions.len()]));
    let handshake = [&[1, 0], &sized(&[start, sized(&extensions)].concat())[..]].concat();
    [&[0x16, 3, 1], &sized(&handshake)[..]].concat()
}

fn extension(kind: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes(), &sized(body)[..]].concat()
}

fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u16).to_be_bytes(), body].concat()
}
