//! A source and a sink of large HTTP bodies, behind the server that speaks TLS. The path is the length.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::Result;
use crate::wire::BLOCK;

pub const PORT: u16 = 80;

pub fn serve(listener: &TcpListener) {
    for stream in listener.incoming().flatten() {
        // The client checks the length.
        let _ = answer(&stream);
    }
}

/// `GET /N` gives N bytes. `PUT /N` takes N bytes, and says how many came.
fn answer(mut stream: &TcpStream) -> Result<()> {
    let mut reader = BufReader::with_capacity(BLOCK, stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(io::Result::ok).take_while(|line| !line.is_empty()).collect();
    let (method, rest) = head.first().and_then(|line| line.split_once(" /")).ok_or("no request")?;
    let length: u64 = rest.split(' ').next().unwrap_or_default().parse()?;
    if method == "PUT" {
        let taken = io::copy(&mut reader.take(length), &mut io::sink())?.to_string();
        return Ok(write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{taken}", taken.len())?);
    }
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")?;
    let block = vec![0; BLOCK];
    for sent in (0..length).step_by(BLOCK) {
        stream.write_all(&block[..BLOCK.min((length - sent) as usize)])?;
    }
    Ok(())
}
