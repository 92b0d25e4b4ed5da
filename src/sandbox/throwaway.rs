//! A home for one run, with a gateway of its own: `run --policy`.

use anyhow::{Context, Result};

use crate::{config::Home, control::Client, os::text::random_hex, providers::Registry};

/// Its gateway stops and removes it when the run has gone, even if the run was killed.
pub struct Throwaway(pub Home);

impl Throwaway {
    /// It shares the providers of the user's `own` home.
    pub fn new(own: &Home) -> Result<Self> {
        let home = Home { root: std::env::temp_dir().join(format!("openshell-{}", random_hex(12))) };
        home.create().context("making a home for the run")?;
        std::os::unix::fs::symlink(Registry::path(own), Registry::path(&home))?;
        Ok(Self(home))
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        if let Ok(Some(gateway)) = Client::find(&self.0) {
            let _ = gateway.stop(true);
        }
        let _ = std::fs::remove_dir_all(&self.0.root);
    }
}
