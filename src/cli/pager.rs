//! Long output, through the user's pager when it goes to a terminal.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    process::Stdio,
};

use anyhow::Result;

use crate::{
    config::{Home, Launcher},
    os::{
        Traced,
        signals::{self, Signal},
    },
};

pub fn page(home: &Home, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let launcher = Launcher::from_environment(home);
    let chosen =
        std::env::var("PAGER").ok().or_else(|| launcher.find("less".as_ref()).ok().map(|_| "less".into()));
    let Some(script) = chosen.filter(|script| !script.trim().is_empty() && io::stdout().is_terminal()) else {
        let mut output = BufWriter::new(io::stdout().lock());
        return Ok(write(&mut output).and_then(|()| output.flush())?);
    };
    let mut command = launcher.shell(&script)?;
    // As git does: show colour, and quit if all fits on the screen.
    command.env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()));
    let mut pager = command.stdin(Stdio::piped()).spawn()?;
    // Ctrl-C is the pager's.
    signals::block(&[Signal::SIGINT]).traced("blocking SIGINT");
    let written = pager
        .stdin
        .take()
        .map(BufWriter::new)
        .map_or(Ok(()), |mut input| write(&mut input).and_then(|()| input.flush()));
    pager.wait()?;
    Ok(written
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?)
}
