//! Becoming the one gateway of a home.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::{Signal, kill_process};

use crate::{api::control::Client, config::Home, os::Traced};

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns the gateway's lock. With `replace`, its holder is asked to leave, so its runs wait for us.
pub fn claim(home: &Home, replace: bool) -> Result<File> {
    let lock = home.lock_file("gateway")?;
    // While we hold this, no run starts a gateway of its own.
    let _starting = replace.then(|| home.lock("start")).transpose()?;
    let (deadline, root) = (Instant::now() + TAKEOVER_TIMEOUT, home.root.display());
    let mut asked = None;
    loop {
        let locked = lock.try_lock().is_ok();
        ensure!(
            locked || replace,
            "a gateway is already running for {root}; `serve --replace` takes over from it"
        );
        // One that answers while we hold the lock has lost its `state/`, and with it its tokens and keys.
        match Client::find(home)? {
            None if locked => return Ok(lock),
            None => {}
            Some(client) => {
                let pid = client.pid()?;
                if asked.replace(pid) != Some(pid) {
                    tracing::info!("taking over from process {pid}");
                    // It may have gone by itself, or be suspended.
                    kill_process(pid, Signal::TERM)
                        .and(kill_process(pid, Signal::CONT))
                        .traced("signalling the old gateway");
                }
            }
        }
        ensure!(Instant::now() < deadline, "the gateway that is running for {root} does not leave");
        std::thread::sleep(Duration::from_millis(10));
    }
}
