//! Traces, which go to standard error. They are for finding faults, and are no part of the log of decisions.

use std::{fmt::Display, panic::Location};

use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub const VARIABLE: &str = "OPENSHELL_LOG";

/// For a result that nothing else depends on.
pub trait Traced<T> {
    /// Traces an error at the debug level. `doing` says what failed.
    fn traced(self, doing: &str) -> Option<T>;
}

impl<T, E: Display> Traced<T> for Result<T, E> {
    #[track_caller]
    fn traced(self, doing: &str) -> Option<T> {
        let place = Location::caller();
        self.inspect_err(|error| {
            tracing::debug!("{doing} failed: {error:#} ({}:{})", place.file(), place.line())
        })
        .ok()
    }
}

/// The level that `OPENSHELL_LOG` asks for, if it is set.
pub fn wanted_level() -> anyhow::Result<Option<Level>> {
    let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
    let level = text.to_str().and_then(|text| text.trim().parse().ok());
    level.map(Some).ok_or_else(|| {
        anyhow::anyhow!("{VARIABLE} must be error, warn, info, debug or trace, and not {text:?}")
    })
}

/// Only our own traces are shown. Those of the HTTP libraries would print headers, and with them real keys.
pub fn start(level: Level) {
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(output).with(ours).try_init().traced("starting traces");
}
