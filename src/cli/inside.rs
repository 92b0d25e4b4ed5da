//! `why` and `request`, which work inside a run, and nothing else does.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use serde_json::json;

use super::{Context, args::Command, note, table};
use crate::{
    os::paths::{rebase, tidy},
    policy::Access,
    sandbox::inside::{self, Message},
    workload::Denial,
};

const HOW_TO_ASK: &str = "To ask for a host: openshell request HOST[:PORT] REASON
A file that is not granted seems not to exist: openshell request --path PATH REASON
The run has a localhost of its own. For a server on its owner's: openshell request localhost:PORT REASON";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  openshell request docs.example.com 'to read the API reference'
  openshell request --path ~/data --mode rw 'to write the report there'

It exits with 0 once that is allowed, and with 1 if it is not.")]
pub struct Request {
    /// HOST[:PORT], unless there is --path; and then why it is needed
    #[arg(value_name = "HOST[:PORT] REASON", required_unless_present = "path")]
    words: Vec<String>,
    /// A file or a folder of the host
    #[arg(long)]
    path: Option<PathBuf>,
    /// How the path is needed
    #[arg(long, value_parser = ["r", "rw"], requires = "path")]
    mode: Option<String>,
}

pub fn dispatch(context: &Context, command: Command) -> Result<u8> {
    match command {
        Command::Why => why(context),
        Command::Request(request) => self::request(context, request),
        _ => bail!(
            "inside a run, only `openshell why` and `openshell request` work; the rest is for its owner, outside"
        ),
    }
}

fn why(context: &Context) -> Result<u8> {
    let denials: Vec<Denial> = inside::ask(&Message::Why)?;
    context.print(&denials, || {
        let listed = match denials.is_empty() {
            true => "No connection or command of this run has been denied.\n".into(),
            false => {
                table("", denials.iter().map(super::run::denial_row))
                    + "The commands above are for the run's owner, outside.\n"
            }
        };
        listed + HOW_TO_ASK
    })
}

fn request(context: &Context, Request { words, path, mode }: Request) -> Result<u8> {
    let message = match path {
        Some(path) => {
            let home = std::env::home_dir().context("HOME is not set")?;
            let path = tidy(&std::path::absolute(rebase(&path, "~".as_ref(), &home).unwrap_or(path))?);
            Message::File(
                path,
                if mode.as_deref() == Some("rw") { Access::ReadWrite } else { Access::Read },
                words.join(" "),
            )
        }
        None => Message::Host(words[0].clone(), words[1..].join(" ")),
    };
    match inside::ask::<String>(&message) {
        Ok(said) => context.print(&json!({ "allowed": true, "message": said }), || said.clone()),
        Err(error) if !inside::is_inside() => Err(error),
        Err(error) if context.json => context
            .print(&json!({ "allowed": false, "message": format!("{error:#}") }), String::new)
            .map(|_| 1),
        Err(error) => {
            note(&format!("not allowed: {error:#}"));
            Ok(1)
        }
    }
}
