//! `policy import` and `policy schema`.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::Result;

use super::Context;
use crate::{os::text::printable, tools};

/// The notes go to standard error even with `--json`, so that a redirected import still shows them.
pub fn import(context: &Context, sandbox: Option<&str>, file: &Path) -> Result<u8> {
    let imported = tools::import::import(file, sandbox.unwrap_or("default"))?;
    context.print(&imported, || imported.policy.clone())?;
    imported.notes.iter().for_each(|note| eprintln!("{}", printable(&note.to_string())));
    Ok(0)
}

pub fn schema() -> Result<u8> {
    writeln!(io::stdout(), "{:#}", tools::schema::schema())?;
    Ok(0)
}
