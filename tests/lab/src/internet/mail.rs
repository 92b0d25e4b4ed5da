//! Just enough SMTP and IMAP for a real client to send a message and to sign in.

use std::io::{self, BufRead, BufReader, Read, Write};

use parking_lot::Mutex;

use super::Internet;

pub(super) fn serve(internet: &Internet) {
    let (heard, authority) = (internet.mail.clone(), internet.authority.clone());
    internet.tcp(587, move |mut stream| {
        stream.write_all(b"220 lab ESMTP\r\n")?;
        converse(&mut stream, &heard, |line| match verb(line, 0).as_str() {
            "EHLO" => Reply::More("250-lab\r\n250 STARTTLS".into()),
            "STARTTLS" => Reply::Last("220 go ahead".into()),
            _ => Reply::More("530 STARTTLS first".into()),
        })?;
        let mut in_message = false;
        converse(authority.accept(stream), &heard, |line| match (in_message, verb(line, 0).as_str()) {
            (true, ".") | (false, "DATA") => {
                in_message = !in_message;
                Reply::More(if in_message { "354 go ahead" } else { "250 queued" }.into())
            }
            (true, _) => Reply::Nothing,
            (false, "QUIT") => Reply::Last("221 bye".into()),
            (false, _) => Reply::More("250 ok".into()),
        })
    });

    let heard = internet.mail.clone();
    internet.tls(993, move |mut stream| {
        stream.write_all(b"* OK lab IMAP4rev1\r\n")?;
        converse(stream, &heard, |line| {
            let done = format!("{} OK done", line.split(' ').next().unwrap_or_default());
            match verb(line, 1).as_str() {
                "CAPABILITY" => Reply::More(format!("* CAPABILITY IMAP4rev1\r\n{done}")),
                "LOGOUT" => Reply::Last(format!("* BYE\r\n{done}")),
                _ => Reply::More(done),
            }
        })
    });
}

enum Reply {
    Nothing,
    More(String),
    Last(String),
}

fn converse(
    stream: impl Read + Write,
    heard: &Mutex<Vec<String>>,
    mut answer: impl FnMut(&str) -> Reply,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(line) = stream.by_ref().lines().next().transpose()? {
        let reply = answer(&line);
        heard.lock().push(line);
        if let Reply::More(text) | Reply::Last(text) = &reply {
            stream.get_mut().write_all(format!("{text}\r\n").as_bytes())?;
        }
        if let Reply::Last(_) = reply {
            return Ok(());
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

fn verb(line: &str, position: usize) -> String {
    line.split(' ').nth(position).unwrap_or_default().to_uppercase()
}
