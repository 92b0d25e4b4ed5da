//! `approvals watch`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, ensure};
use rustix::{
    stdio::stdin,
    termios::{self, LocalModes, OptionalActions, QueueSelector, Termios},
};

use super::{
    Context,
    approvals::{details, outcome},
    say,
};
use crate::{
    api::control::{Client, Request},
    authorize::{About, Question, Scope},
    os::{self, Traced, text::printable},
    sandbox::is_shared_with_a_run,
};

const POLL: Duration = Duration::from_millis(200);
/// A run can withdraw one question to slide another under a finger, so keys count only after this long.
const SETTLING: Duration = Duration::from_millis(600);
const KEYS: &str = "allow for: [r] this run  [p] this project  [a] always    [d] deny  [q] quit";
/// With Ctrl-C and Ctrl-D.
const QUIT: [u8; 3] = [b'q', 3, 4];

/// The terminal gives each key at once, and shows none, until this is dropped.
struct Keyboard(Termios);

pub fn watch(context: &Context) -> Result<u8> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "it needs a terminal; a script can use `approvals list` and `allow`"
    );
    check_terminal(context)?;
    let (keyboard, mut shown) = (Keyboard::take()?, None::<Question>);
    say!("waiting for questions; q quits");
    loop {
        // The gateway may not have started yet, or may be replaced.
        let listed = Client::connect(&context.home)
            .and_then(|gateway| gateway.ask::<Vec<Question>>(&Request::Questions));
        let questions = listed.unwrap_or_default();
        if shown.take_if(|shown| questions.iter().all(|question| question.id != shown.id)).is_some() {
            say!("  it no longer waits");
        }
        if let Some(question) = questions.into_iter().next().filter(|_| shown.is_none()) {
            show(shown.insert(question))?;
        }
        let Some(key) = keyboard.next(POLL)? else { continue };
        if QUIT.contains(&key) {
            return Ok(0);
        }
        let Some((question, (allow, scope))) = shown.as_ref().zip(meaning(key)) else { continue };
        if allow && scope == Scope::Once && question.reason.is_some() {
            continue;
        }
        check_terminal(context)?;
        let request = Request::Answer { id: question.id, allow, scope };
        match Client::connect(&context.home).and_then(|gateway| gateway.ask::<Question>(&request)) {
            Ok(question) => {
                say!("  {}", printable(&outcome(&question, allow, scope)));
                shown = None;
            }
            Err(error) => say!("  {}", printable(&format!("{error:#}"))),
        }
    }
}

fn check_terminal(context: &Context) -> Result<()> {
    ensure!(
        !is_shared_with_a_run(&context.home),
        "a run that was started on this terminal could read it or draw on it; use another"
    );
    Ok(())
}

fn meaning(key: u8) -> Option<(bool, Scope)> {
    match key {
        b'o' => Some((true, Scope::Once)),
        b'r' => Some((true, Scope::Run)),
        b'p' => Some((true, Scope::Project)),
        b'a' => Some((true, Scope::Always)),
        b'd' => Some((false, Scope::Once)),
        _ => None,
    }
}

fn show(question: &Question) -> Result<()> {
    let wish = match &question.about {
        About::Connection(target) => {
            format!("reach {target} {}", question.request_line().unwrap_or_default())
        }
        About::Command(held) => format!("run {}, in {}", held.command, held.folder),
        about @ About::File { .. } => format!("use {about}"),
    };
    let line = format!(
        "{} in run {} ({}) wants to {}",
        question.trigger,
        question.run,
        question.sandbox,
        wish.trim_end()
    );
    say!("\x07\n{}\n{}", printable(&line), details(question).trim_end_matches('\n'));
    std::thread::sleep(SETTLING);
    termios::tcflush(stdin(), QueueSelector::IFlush)?;
    // A request holds no connection that could be let through once.
    say!(
        "  {}",
        if question.reason.is_some() { KEYS.into() } else { KEYS.replacen("[r]", "[o] once  [r]", 1) }
    );
    Ok(())
}

impl Keyboard {
    fn take() -> io::Result<Self> {
        let saved = termios::tcgetattr(stdin())?;
        let mut keys = saved.clone();
        keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        termios::tcsetattr(stdin(), OptionalActions::Flush, &keys)?;
        Ok(Self(saved))
    }

    /// `None` if no key comes in time. A terminal that has gone gives Ctrl-D.
    fn next(&self, time: Duration) -> io::Result<Option<u8>> {
        let mut key = [4];
        os::is_readable_within(stdin(), time)?
            .then(|| rustix::io::read(stdin(), &mut key).map(|_| key[0]))
            .transpose()
            .map_err(Into::into)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        termios::tcsetattr(stdin(), OptionalActions::Flush, &self.0).traced("setting the terminal's mode");
    }
}
