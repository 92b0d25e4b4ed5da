//! Follows a TLS ClientHello (RFC 8446, 4.1.2) to its SNI (RFC 6066, 3), in whatever pieces and records it comes.
//!
//! A TLS library's parser would not do. It wants the whole message before it says anything, and it rejects old
//! hellos that a server may accept. This one checks only the lengths that lead to the name.

use super::{Opening, Progress};
use crate::net::Host;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: usize = 1;
const SERVER_NAME: usize = 0;
const HOST_NAME: usize = 0;
const MAX_NAME: usize = 255;

/// Some servers pass over a warning alert that comes before the hello.
pub fn may_start_with(byte: u8) -> bool {
    matches!(byte, ALERT | HANDSHAKE)
}

/// The record layer.
#[derive(Default)]
pub struct Scanner {
    header: [u8; 5],
    header_length: usize,
    left_in_record: usize,
    hello: Hello,
}

/// The handshake message inside the records.
struct Hello {
    field: Field,
    /// How many bytes of the field are still to come.
    wanted: usize,
    /// The field's bytes so far, as a big-endian number.
    value: usize,
    /// How many bytes of the message have been read.
    position: usize,
    /// The positions at which the message and the current extension end.
    end: usize,
    extension_end: usize,
    name: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    MessageType,
    MessageLength,
    VersionAndRandom,
    SessionIdLength,
    SessionId,
    CipherSuitesLength,
    CipherSuites,
    CompressionLength,
    Compression,
    ExtensionsLength,
    ExtensionType,
    OtherExtensionLength,
    RestOfExtension,
    ServerNameLength,
    NameListLength,
    NameType,
    OtherNameLength,
    OtherName,
    HostNameLength,
    HostName,
}

/// What follows a field.
enum Next {
    Field(Field, usize),
    End,
    Invalid,
}

impl Scanner {
    pub fn feed(&mut self, mut bytes: &[u8]) -> Progress {
        while let [first, rest @ ..] = bytes {
            if self.left_in_record == 0 {
                (self.header[self.header_length], bytes) = (*first, rest);
                self.header_length = (self.header_length + 1) % self.header.len();
                if !matches!(self.header[0], CHANGE_CIPHER_SPEC | ALERT | HANDSHAKE) {
                    return Progress::Known(self.hello.invalid());
                } else if self.header_length == 0 {
                    self.left_in_record = u16::from_be_bytes([self.header[3], self.header[4]]).into();
                }
                continue;
            }
            let (payload, rest) = bytes.split_at(self.left_in_record.min(bytes.len()));
            (self.left_in_record, bytes) = (self.left_in_record - payload.len(), rest);
            if self.header[0] == HANDSHAKE
                && let Some(opening) = self.hello.feed(payload)
            {
                return Progress::Known(opening);
            }
        }
        if self.hello.has_name() { Progress::Hold } else { Progress::Harmless }
    }

    pub fn is_in_hello(&self) -> bool {
        self.hello.position > 0 || self.header[..2] == [HANDSHAKE, 3]
    }
}

impl Default for Hello {
    fn default() -> Self {
        Self {
            field: Field::MessageType,
            wanted: 1,
            value: 0,
            position: 0,
            end: usize::MAX,
            extension_end: 0,
            name: None,
        }
    }
}

impl Hello {
    fn feed(&mut self, mut bytes: &[u8]) -> Option<Opening> {
        loop {
            let (part, rest) = bytes.split_at(self.wanted.min(bytes.len()));
            (self.wanted, self.position, bytes) =
                (self.wanted - part.len(), self.position + part.len(), rest);
            // Only fields of up to three bytes are numbers.
            self.value = part.iter().take(3).fold(self.value, |value, byte| value << 8 | usize::from(*byte));
            if let (Field::HostName, Some(name)) = (self.field, &mut self.name) {
                name.extend_from_slice(part);
            }
            if self.wanted > 0 {
                return None;
            }
            match self.next() {
                Next::Field(field, length) if length <= self.end - self.position => {
                    (self.field, self.wanted, self.value) = (field, length, 0);
                }
                Next::Field(..) | Next::Invalid => return Some(self.invalid()),
                Next::End => return Some(self.complete()),
            }
        }
    }

    /// The transition from a field that has just been read whole.
    fn next(&mut self) -> Next {
        use Field::*;
        let (value, left_in_extension) = (self.value, self.extension_end.saturating_sub(self.position));
        match self.field {
            MessageType if value == CLIENT_HELLO => Next::Field(MessageLength, 3),
            MessageType => Next::Invalid,
            MessageLength => {
                self.end = self.position + value;
                Next::Field(VersionAndRandom, 34)
            }
            VersionAndRandom => Next::Field(SessionIdLength, 1),
            SessionIdLength => Next::Field(SessionId, value),
            SessionId => Next::Field(CipherSuitesLength, 2),
            CipherSuitesLength => Next::Field(CipherSuites, value),
            CipherSuites => Next::Field(CompressionLength, 1),
            CompressionLength => Next::Field(Compression, value),
            Compression | ExtensionsLength | RestOfExtension if self.position == self.end => Next::End,
            Compression => Next::Field(ExtensionsLength, 2),
            ExtensionsLength | RestOfExtension => Next::Field(ExtensionType, 2),
            ExtensionType if value == SERVER_NAME => Next::Field(ServerNameLength, 2),
            ExtensionType => Next::Field(OtherExtensionLength, 2),
            OtherExtensionLength => Next::Field(RestOfExtension, value),
            ServerNameLength if value < 2 => Next::Field(RestOfExtension, value),
            ServerNameLength => {
                self.extension_end = self.position + value;
                Next::Field(NameListLength, 2)
            }
            HostName if self.position > self.extension_end => Next::Invalid,
            NameListLength | OtherName | HostName if left_in_extension >= 3 => Next::Field(NameType, 1),
            NameListLength | OtherName | HostName => Next::Field(RestOfExtension, left_in_extension),
            NameType if value == HOST_NAME => Next::Field(HostNameLength, 2),
            NameType => Next::Field(OtherNameLength, 2),
            OtherNameLength => Next::Field(OtherName, value),
            HostNameLength if self.has_name() => Next::Invalid,
            HostNameLength if value > MAX_NAME => Next::Field(OtherName, value),
            HostNameLength => {
                self.name = Some(Vec::new());
                Next::Field(HostName, value)
            }
        }
    }

    /// Binary data may look like an SNI by chance, but hardly like one that starts with a visible character.
    fn has_name(&self) -> bool {
        self.name.as_ref().and_then(|name| name.first()).is_some_and(u8::is_ascii_graphic)
    }

    /// Bytes that are no valid hello are another protocol's, unless they hold a name that a lax server might use.
    fn invalid(&self) -> Opening {
        if self.has_name() { Opening::Malformed } else { Opening::Other }
    }

    fn complete(&self) -> Opening {
        let name = self.name.as_deref().filter(|_| self.has_name());
        match name.map(|name| str::from_utf8(name).ok().filter(|name| name.is_ascii())?.parse().ok()) {
            // Some clients send an address, which RFC 6066 forbids and servers ignore.
            None | Some(Some(Host::Addr(_))) => Opening::Tls(None),
            Some(Some(Host::Name(name))) => Opening::Tls(Some(name)),
            Some(None) => Opening::Malformed,
        }
    }
}
