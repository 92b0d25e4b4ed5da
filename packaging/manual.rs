//! Writes a man page for each command into the folder that is its argument.

use anyhow::{Context, Result};
use clap::CommandFactory;

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("usage: manual FOLDER")?;
    Ok(clap_mangen::generate_to(openshell::cli::Cli::command(), folder)?)
}
