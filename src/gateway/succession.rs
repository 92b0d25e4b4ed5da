//! Becoming the one gateway of a home.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::{config::Home, control::Client};

const PATIENCE: Duration = Duration::from_secs(20);

/// Returns the gateway's lock. With `replace`, its holder is asked to leave, so its runs wait for us.
pub fn claim(home: &Home, replace: bool) -> Result<File> {
    let lock = home.lock_file("gateway")?;
    // While we hold this, no run starts a gateway of its own.
    let _starting = replace.then(|| home.lock("start")).transpose()?;
    let (deadline, mut asked) = (Instant::now() + PATIENCE, None);
    while lock.try_lock().is_err() {
        let root = home.root.display();
        ensure!(replace, "a gateway is already running for {root}; `serve --replace` takes over from it");
        ensure!(Instant::now() < deadline, "the gateway that is running for {root} does not leave");
        if let Some(Client(channel)) = Client::find(home)? {
            let pid =
                Pid::from_raw(channel.peer()?.pid).context("the gateway is in another PID namespace")?;
            if asked.replace(pid) != Some(pid) {
                tracing::info!("taking over from process {pid}");
                // It may have gone by itself. The lock will tell.
                let _ = kill_process(pid, Signal::TERM);
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(lock)
}
