//! `run --detach`: the run goes on in the background, and its output goes to a file.
//!
//! The caller forks a *keeper*, which forks the run, copies its output, and exits as it does.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use rustix::{
    process::{Pid, WaitOptions, waitpid},
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout},
};

use crate::{
    config::Home,
    os::{Traced, channel::Channel, privilege::Account, raw, rotating::RotatingFile},
};

/// The run's way to tell the caller that it has started.
pub struct Detached(Channel);

pub enum Outcome {
    /// With notes for the user.
    Started(Vec<String>),
    /// With its exit status and all that it printed.
    Failed(u8, Vec<u8>),
}

impl Detached {
    pub fn started(self, notes: &[String]) {
        self.0.send(&notes, &[]).traced("reporting the start");
    }
}

/// Call it while this process has one thread. `run` is called in the background, and returns an exit status.
/// `owner` is whose file it is to be, if not ours.
pub fn detach(output: &Path, owner: Option<Account>, run: impl FnOnce(Detached) -> u8) -> Result<Outcome> {
    let (ours, theirs) = Channel::pair()?;
    let open = || {
        owner.map_or(Ok(()), |owner| owner.assume())?;
        Home::make_private(output.parent().unwrap_or(output))?;
        Ok(RotatingFile::open(output)?)
    };
    let keeper =
        raw::fork(move || keep(open, || run(Detached(theirs))).traced("keeping the output").unwrap_or(125))?;
    if let Ok((notes, _)) = ours.receive() {
        return Ok(Outcome::Started(notes));
    }
    let status = wait(keeper)?;
    let printed = std::fs::read(output)
        .with_context(|| format!("the run did not start, and {} can't be read", output.display()))?;
    std::fs::remove_file(output)?;
    Ok(Outcome::Failed(status as u8, printed))
}

fn keep(open: impl FnOnce() -> Result<RotatingFile>, run: impl FnOnce() -> u8) -> Result<i32> {
    rustix::process::setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    let (mut reader, writer) = io::pipe()?;
    let child =
        raw::fork(move || dup2_stdout(&writer).and(dup2_stderr(&writer)).map_or(125, |()| run().into()))?;
    let (mut file, mut buffer) = (open().traced("making the file for the output"), vec![0; 64 << 10]);
    // A full disk loses output, and does not stop the run.
    while let length @ 1.. = reader.read(&mut buffer)? {
        file.as_mut().map(|file| file.append(&buffer[..length]).traced("keeping the output"));
    }
    wait(child)
}

fn wait(child: i32) -> Result<i32> {
    let ended = waitpid(Pid::from_raw(child), WaitOptions::empty())?;
    Ok(ended.and_then(|(_, status)| status.exit_status()).unwrap_or(125))
}
