//! `logs policy`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;

use super::{Context, args::Logs};
use crate::{
    audit::{Event, Filter, Reader},
    policy::Outcome,
};

pub fn show(context: &Context, arguments: &Logs) -> Result<u8> {
    let filter = Filter {
        decision: arguments.denied.then_some(Outcome::Deny),
        sandbox: arguments.sandbox.clone(),
        host: arguments.host.clone(),
        brief: !arguments.all,
        ..Filter::default()
    };
    let mut output = BufWriter::new(io::stdout().lock());
    let print = |output: &mut BufWriter<_>, event: &Event| -> io::Result<()> {
        if context.json {
            writeln!(output, "{}", serde_json::to_string(event)?)
        } else {
            writeln!(output, "{event}")
        }
    };
    let reader = Reader::open(&context.home.logs())?;
    let last = arguments.last.unwrap_or(if arguments.follow { 20 } else { usize::MAX });
    filter.replay(&reader, last, |event| print(&mut output, &event))?;
    output.flush()?;
    if arguments.follow {
        reader.follow(|event| {
            if filter.accepts(&event) {
                print(&mut output, &event).and_then(|()| output.flush())
            } else {
                Ok(())
            }
        })?;
    }
    Ok(0)
}
