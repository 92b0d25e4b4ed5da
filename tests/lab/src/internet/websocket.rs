//! A WebSocket echo.

use std::io;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Response;

const CLOSE: u8 = 8;

pub(super) fn accept(key: &str, upgrade: OnUpgrade) -> Response {
    tokio::spawn(echo(upgrade));
    let proof =
        digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11").as_bytes());
    Response::new("")
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", &BASE64_STANDARD.encode(proof))
}

/// Sends every frame back, less its mask.
async fn echo(upgrade: OnUpgrade) -> io::Result<()> {
    let mut stream = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    loop {
        let (kind, short) = (stream.read_u8().await?, stream.read_u8().await? & 127);
        let mut extended = vec![0; [0, 2, 8][usize::from(short.saturating_sub(125))]];
        stream.read_exact(&mut extended).await?;
        let long = extended.iter().map(|&byte| usize::from(byte)).reduce(|high, low| high << 8 | low);
        let mask = stream.read_u32().await?.to_be_bytes();
        let mut payload = vec![0; long.unwrap_or(short.into())];
        stream.read_exact(&mut payload).await?;
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        stream.write_all(&[&[kind, short][..], &extended, &payload].concat()).await?;
        stream.flush().await?;
        if kind & 15 == CLOSE {
            return stream.shutdown().await;
        }
    }
}
