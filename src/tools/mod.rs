//! What the command line does with policies and with the machine, apart from running things.

pub mod cleanup;
pub mod convert;
pub mod diff;
pub mod doctor;
pub mod import;
pub mod presets;
pub mod registries;
pub mod schema;
pub mod services;
pub mod suggest;
mod suggest_files;

/// How many programs a report names for one destination. A run chooses the names, so there may be any number.
const MAX_TRIGGERS: usize = 16;
