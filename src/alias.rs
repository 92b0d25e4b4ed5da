//! `openShell`, for `cargo install`, which can't make a symbolic link.

#![allow(non_snake_case, reason = "the crate has the program's name")]

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let error = match env::current_exe() {
        Ok(alias) => Command::new(alias.with_file_name("openshell")).args(env::args_os().skip(1)).exec(),
        Err(error) => error,
    };
    eprintln!("openShell: can't start the openshell in the same folder: {error}");
    ExitCode::from(127)
}
