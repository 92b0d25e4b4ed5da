//! Follows text to the point where it would name a host to an HTTP server.
//!
//! It errs toward what a lax server accepts: any method, any white space, lower case, lines that are no headers.
//! That is safe, because nothing is taken for HTTP on the strength of a request line alone.

use super::{Opening, Progress};

/// Enough of a word to tell `CONNECT` and `HTTP/1.1`.
const KEPT: usize = 8;

#[derive(Default)]
pub struct Scanner(State);

#[derive(Default)]
enum State {
    /// Blank lines may come before a request.
    #[default]
    BeforeRequest,
    RequestLine(RequestLine),
    /// After `GET /path`, which is both HTTP/0.9 and a command of memcached's and Redis's. Only if a header follows
    /// is it HTTP. It holds the start of the next line.
    AfterShortLine(Word),
    Headers(HeaderLine),
}

#[derive(Default)]
struct RequestLine {
    /// How many words have begun.
    words: usize,
    in_word: bool,
    method: Word,
    target: Word,
    scheme: Scheme,
    third: Word,
    last: Word,
}

/// How far the target looks like `scheme://`. Some servers take the host from a URL of any scheme.
#[derive(Default, Clone, Copy, PartialEq)]
enum Scheme {
    #[default]
    Letters,
    Colon,
    Slash,
    Found,
    Absent,
}

/// The start of a word.
#[derive(Default, Clone, Copy)]
struct Word {
    bytes: [u8; KEPT],
    length: usize,
}

#[derive(Clone, Copy)]
enum HeaderLine {
    /// It has so many of the letters of `host`, and nothing else but white space.
    MaybeHost(usize),
    Other,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8]) -> Progress {
        bytes.iter().find_map(|byte| self.step(*byte)).map_or(Progress::Harmless, Progress::Known)
    }

    pub fn has_request_line(&self) -> bool {
        matches!(self.0, State::Headers(_))
    }

    fn step(&mut self, byte: u8) -> Option<Opening> {
        match &mut self.0 {
            State::BeforeRequest if is_space(byte) || byte == b'\n' => {}
            State::BeforeRequest => {
                self.0 = State::RequestLine(RequestLine::default());
                return self.step(byte);
            }
            State::RequestLine(line) if byte == b'\n' => match line.end() {
                Ok(headers) => self.0 = headers,
                Err(opening) => return Some(opening),
            },
            State::RequestLine(line) => {
                line.push(byte);
                if line.words == 1 && line.in_word && !is_token(byte) {
                    return Some(Opening::Other);
                }
            }
            State::AfterShortLine(name) => match byte {
                b':' if name.is("host") => return Some(Opening::Http1),
                b':' if name.length > 0 => self.0 = State::Headers(HeaderLine::Other),
                _ if is_token(byte) => name.push(byte),
                _ => return Some(Opening::Other),
            },
            State::Headers(line) => match (*line, byte) {
                (HeaderLine::MaybeHost(4), b':') => return Some(Opening::Http1),
                // A request with no `Host` has ended. The next on the same connection may have one.
                (HeaderLine::MaybeHost(0), b'\n') => return Some(Opening::Http1),
                (_, b'\n') => *line = HeaderLine::MaybeHost(0),
                (HeaderLine::MaybeHost(0 | 4), _) if is_space(byte) => {}
                (HeaderLine::MaybeHost(seen), _) if b"host".get(seen) == Some(&byte.to_ascii_lowercase()) => {
                    *line = HeaderLine::MaybeHost(seen + 1);
                }
                _ => *line = HeaderLine::Other,
            },
        }
        None
    }
}

impl RequestLine {
    fn push(&mut self, byte: u8) {
        if !std::mem::replace(&mut self.in_word, !is_space(byte)) && self.in_word {
            (self.words, self.last) = (self.words.saturating_add(1), Word::default());
        }
        if self.in_word {
            self.last.push(byte);
            match self.words {
                1 => self.method = self.last,
                2 => (self.target, self.scheme) = (self.last, self.scheme.after(byte)),
                3 => self.third = self.last,
                _ => {}
            }
        }
    }

    /// The next state, or else the opening that the line alone shows. The version need not be the third word, since
    /// some servers accept a space in the target.
    fn end(&self) -> Result<State, Opening> {
        let is_path = self.target.starts_with("/") || self.target.is("*");
        let names_host = self.scheme == Scheme::Found || self.method.is("CONNECT");
        if self.words == 2 && is_path {
            Ok(State::AfterShortLine(Word::default()))
        } else if !self.third.is_version() && !((is_path || names_host) && self.last.is_version()) {
            Err(Opening::Other)
        } else if self.method.is("PRI") && self.third.is("HTTP/2.0") {
            Err(Opening::Http2)
        } else if names_host {
            Err(Opening::Http1)
        } else {
            Ok(State::Headers(HeaderLine::MaybeHost(0)))
        }
    }
}

impl Word {
    fn push(&mut self, byte: u8) {
        if self.length < KEPT {
            self.bytes[self.length] = byte;
            self.length += 1;
        }
    }

    fn starts_with(&self, text: &str) -> bool {
        self.bytes[..text.len()].eq_ignore_ascii_case(text.as_bytes())
    }

    fn is(&self, text: &str) -> bool {
        self.length == text.len() && self.starts_with(text)
    }

    fn is_version(&self) -> bool {
        self.starts_with("HTTP/") && self.bytes[5].is_ascii_digit()
    }
}

impl Scheme {
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Letters, b':') => Self::Colon,
            (Self::Letters, _) if is_token(byte) => Self::Letters,
            (Self::Colon, b'/') => Self::Slash,
            (Self::Slash, b'/') | (Self::Found, _) => Self::Found,
            _ => Self::Absent,
        }
    }
}

fn is_space(byte: u8) -> bool {
    b" \t\x0b\x0c\r".contains(&byte)
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_!#$%&'*+.^`|~".contains(&byte)
}
