//! Interleaved rounds, their medians, and failures as values.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use anyhow::Result;
use lab::Cmd;

/// A result, or one line on why there is none.
pub type Outcome<T> = Result<T, String>;

pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Outcome<T> {
    let why = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => format!("{error:#}"),
        Err(panic) => match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"a panic").to_string(),
        },
    };
    // The lab's messages start with the command, and end with what it printed last.
    let words: Vec<_> = why.split_whitespace().collect();
    Err(match words.len() {
        ..=80 => words.join(" "),
        count => format!("{} … {}", words[..30].join(" "), words[count - 50..].join(" ")),
    })
}

/// Samples each subject in turn, starting one further on in each round, and gives the medians of each
/// one's figures. A subject that fails once has failed.
pub fn interleave<S, const N: usize>(
    rounds: usize,
    subjects: &mut [Outcome<S>],
    mut sample: impl FnMut(&mut S) -> Result<[f64; N]>,
) -> Vec<Outcome<[f64; N]>> {
    let mut samples: Vec<Outcome<Vec<[f64; N]>>> =
        subjects.iter().map(|subject| subject.as_ref().map(|_| vec![]).map_err(String::clone)).collect();
    for round in 0..rounds {
        for turn in 0..subjects.len() {
            let at = (round + turn) % subjects.len();
            if let (Ok(subject), Ok(taken)) = (&mut subjects[at], &mut samples[at]) {
                match attempt(|| sample(subject)) {
                    Ok(figures) => taken.push(figures),
                    Err(why) => samples[at] = Err(why),
                }
            }
        }
    }
    let medians = |taken: Vec<[f64; N]>| std::array::from_fn(|at| median(taken.iter().map(|one| one[at])));
    samples.into_iter().map(|taken| taken.map(medians)).collect()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// One figure of each subject, scaled.
pub fn column<const N: usize>(results: &[Outcome<[f64; N]>], at: usize, scale: f64) -> Vec<Outcome<f64>> {
    results.iter().map(|result| result.clone().map(|figures| figures[at] * scale)).collect()
}

/// Seconds from a command's start until it has succeeded. The lab notices that up to 5% late.
pub fn time(command: &Cmd) -> f64 {
    let start = Instant::now();
    command.clone().ok();
    start.elapsed().as_secs_f64()
}
