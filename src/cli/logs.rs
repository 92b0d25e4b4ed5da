//! `logs`.

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::{Context, has_colour, local_time, note, runs};
use crate::{
    audit::{Event, Filter, Reader},
    exec::Executed,
    os::{
        rotating::{Tail, older},
        text::printable_with_tabs,
    },
    policy::Outcome,
};

/// How many earlier lines `--follow` starts with.
const BEFORE_FOLLOWING: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  openshell logs policy --denied --follow
  openshell logs policy --last 1000 --json
  openshell logs commands
  openshell logs output 3f2a --follow")]
pub struct Logs {
    #[arg(value_enum, default_value = "policy")]
    log: Log,
    /// For `commands` and `output`: the start of the run's id [default: this project's latest]
    run: Option<String>,
    /// How many to show
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Only denials
    #[arg(long)]
    denied: bool,
    /// Go on printing as they come
    #[arg(long, short)]
    follow: bool,
    /// Only this sandbox's
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// Only hosts that contain this
    #[arg(long, value_name = "TEXT")]
    host: Option<String>,
    /// Also reloads, edits, missed files, and the starts and ends of runs
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Log {
    /// The decisions of all runs
    Policy,
    /// What a run executed
    Commands,
    /// What a detached run printed
    Output,
}

/// Prints lines as JSON, in the guide's format, or for a terminal with times and colour.
struct Printer {
    output: BufWriter<io::StdoutLock<'static>>,
    json: bool,
    is_terminal: bool,
    colour: bool,
}

pub fn show(context: &Context, arguments: &Logs) -> Result<u8> {
    let (output, json) = (BufWriter::new(io::stdout().lock()), context.json);
    let mut printer = Printer { output, json, is_terminal: io::stdout().is_terminal(), colour: has_colour() };
    match arguments.log {
        Log::Policy => decisions(context, arguments, &mut printer)?,
        Log::Commands | Log::Output => of_one_run(context, arguments, &mut printer)?,
    }
    Ok(printer.output.flush().map(|()| 0)?)
}

fn decisions(context: &Context, arguments: &Logs, printer: &mut Printer) -> Result<()> {
    ensure!(arguments.run.is_none(), "`logs policy` is of all runs, so it takes no run");
    let filter = Filter {
        decision: arguments.denied.then_some(Outcome::Deny),
        sandbox: arguments.sandbox.clone(),
        host: arguments.host.clone(),
        brief: !arguments.all,
        ..Filter::default()
    };
    let mut print = |event: &Event, flush| printer.print(event, event.time, event.outcome(), flush);
    let reader = Reader::open(&context.home.logs())?;
    let last = arguments.last.unwrap_or(if arguments.follow { BEFORE_FOLLOWING } else { usize::MAX });
    filter.replay(&reader, last, |event| print(&event, arguments.follow))?;
    if arguments.follow {
        reader.follow(|event| if filter.accepts(&event) { print(&event, true) } else { Ok(()) })?;
    }
    Ok(())
}

fn of_one_run(context: &Context, arguments: &Logs, printer: &mut Printer) -> Result<()> {
    let Logs { log, run, last, denied, follow, sandbox, host, all } = arguments;
    let is_output = *log == Log::Output;
    ensure!(host.is_none() && !all, "--host and --all are for `logs policy`");
    ensure!(
        !is_output || !(*denied || context.json),
        "a run's output is only text, so it takes no --denied or --json"
    );
    let history = context.history()?;
    let file = |run: &str| if is_output { history.output_file(run) } else { history.commands_file(run) };
    let records = history.records();
    let record = runs::choose(&records, run.as_deref(), |record| {
        sandbox.as_ref().is_none_or(|name| *name == record.began.sandbox)
            && (!is_output || file(&record.began.id).exists())
    })?;
    let (id, path) = (&record.began.id, file(&record.began.id));
    let lack = if is_output {
        "was not detached, so its output was not kept"
    } else {
        "has no record of its commands"
    };
    ensure!(path.exists(), "{} {lack}", runs::title(record));
    if older(&path).exists() {
        note("only the last 32 to 64 MB are kept");
    }
    let parse = |line: &[u8]| {
        serde_json::from_slice::<Executed>(line)
            .ok()
            .filter(|executed| !denied || executed.decision == Some(Outcome::Deny))
    };
    let lines = |follow: bool| {
        let history = &history;
        let is_growing = move || follow && history.record(id).is_some_and(|record| record.is_live);
        let mut reader = BufReader::new(Tail::new(&path, is_growing));
        let lines = std::iter::from_fn(move || {
            let mut line = Vec::new();
            (reader.read_until(b'\n', &mut line).ok()? > 0).then_some(line)
        });
        lines.filter(|line| !denied || parse(line).is_some())
    };
    let last = last.or(follow.then_some(BEFORE_FOLLOWING));
    for line in lines(*follow).skip(last.map_or(0, |last| lines(false).count().saturating_sub(last))) {
        if is_output {
            printer.print_output(&line, *follow)?;
        } else if let Some(executed) = parse(&line) {
            printer.print(&executed, executed.time, executed.decision, *follow)?;
        }
    }
    Ok(())
}

impl Printer {
    fn print(
        &mut self,
        item: &(impl Serialize + std::fmt::Display),
        time: Timestamp,
        outcome: Option<Outcome>,
        flush: bool,
    ) -> io::Result<()> {
        if self.json {
            writeln!(self.output, "{}", serde_json::to_string(item)?)?;
        } else if !self.is_terminal {
            writeln!(self.output, "{item}")?;
        } else if let (true, Some((label, rest))) = (self.colour, item.to_string().split_once(' ')) {
            let colour = match outcome {
                Some(Outcome::Allow) => 32,
                Some(Outcome::Deny) => 31,
                Some(Outcome::Ask | Outcome::Audit) => 33,
                None => 36,
            };
            writeln!(self.output, "\x1b[2m{}\x1b[0m \x1b[{colour}m{label}\x1b[0m {rest}", local_time(time))?;
        } else {
            writeln!(self.output, "{} {item}", local_time(time))?;
        }
        if flush { self.output.flush() } else { Ok(()) }
    }

    /// A line that a run printed. A terminal gets it as text, less its colours, and with other control characters escaped.
    fn print_output(&mut self, line: &[u8], flush: bool) -> io::Result<()> {
        if self.is_terminal {
            let text = String::from_utf8_lossy(line);
            let text = without_colours(text.trim_end_matches(['\r', '\n']));
            writeln!(self.output, "{}", printable_with_tabs(&text))?;
        } else {
            self.output.write_all(line)?;
        }
        if flush { self.output.flush() } else { Ok(()) }
    }
}

fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |clean, part| {
        match part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(rest) => clean + rest,
            None => clean + "\x1b[" + part,
        }
    })
}
