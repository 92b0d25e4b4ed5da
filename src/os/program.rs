//! Runs a program to its end, with a bound on its time.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{fd::AsFd, unix::fs::FileExt},
    process::{Command, Output},
    time::Duration,
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, PidfdFlags, pidfd_open},
};

/// Its streams are files in memory, so no thread is needed to keep a pipe from filling.
pub fn output(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    let stream = || memfd_create("stream", MemfdFlags::CLOEXEC).map(File::from);
    let (given, printed, errors) = (stream()?, stream()?, stream()?);
    given.write_all_at(input, 0)?;
    let mut child = command.stdin(given).stdout(printed.try_clone()?).stderr(errors.try_clone()?).spawn()?;
    let exited = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    if !super::is_readable_within(exited.as_fd(), limit)? {
        child.kill().and_then(|()| child.wait())?;
        let program = command.get_program().display();
        return Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("{program} did not finish in {limit:?}"),
        ));
    }
    let all = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
    };
    Ok(Output { status: child.wait()?, stdout: all(printed)?, stderr: all(errors)? })
}
