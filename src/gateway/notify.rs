//! Tells a service manager that the gateway is ready, as sd_notify(3) does.
//!
//! The sd-notify crate can't reach an abstract socket, which systemd uses in containers.

use std::{
    ffi::OsStr,
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    time::Duration,
};

/// Does nothing unless `NOTIFY_SOCKET` is set.
pub fn ready(dashboard: &str) {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(error) = send(&socket, &format!("READY=1\nSTATUS=Dashboard at {dashboard}\n"))
    {
        tracing::warn!("can't tell the service manager at {}: {error}", socket.display());
    }
}

fn send(socket: &OsStr, message: &str) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(Duration::from_secs(5)))?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}
