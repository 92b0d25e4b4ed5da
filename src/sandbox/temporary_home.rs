//! A home for one run, with a gateway of its own: `run --policy`.

use std::{env, os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::{Context, Result};

use crate::{
    api::control::Client,
    config::Home,
    credentials::{Registry, logins, passed},
    os::{
        Traced,
        paths::entries,
        text::{is_hex, random_hex},
    },
};

const PREFIX: &str = "openshell-";
const ID_BYTES: usize = 12;

/// Its gateway stops and removes it when the run has gone, even if the run was killed.
pub struct TemporaryHome(pub Home);

impl TemporaryHome {
    /// It shares the providers and logins of the user's `own` home, and its record of writable paths.
    pub fn new(own: &Home) -> Result<Self> {
        let home = Home { root: env::temp_dir().join(format!("{PREFIX}{}", random_hex(ID_BYTES))) };
        home.create().context("making a home for the run")?;
        std::os::unix::fs::symlink(Registry::path(own), Registry::path(&home))?;
        for shared in [Home::writable_record, logins::folder] {
            Home::make_private(&shared(own))?;
            std::os::unix::fs::symlink(shared(own), shared(&home))?;
        }
        std::os::unix::fs::symlink(passed::of_user(own), passed::of_user(&home))?;
        Ok(Self(home))
    }

    /// Those of this user, in use or not.
    pub fn all() -> impl Iterator<Item = Home> {
        let is_ours = |root: &PathBuf| {
            let id = root.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
            id.is_some_and(|id| is_hex(id, ID_BYTES))
                && root
                    .symlink_metadata()
                    .is_ok_and(|found| found.is_dir() && found.uid() == crate::os::privilege::effective_uid())
        };
        let homes = entries(&env::temp_dir()).filter(is_ours).map(|root| Home { root });
        homes.filter(|home| Registry::path(home).is_symlink())
    }
}

impl Drop for TemporaryHome {
    fn drop(&mut self) {
        if let Ok(Some(gateway)) = Client::find(&self.0) {
            gateway.stop(true).traced("stopping the gateway");
        }
        crate::os::paths::remove_tree(&self.0.root).traced("removing the temporary home");
    }
}
