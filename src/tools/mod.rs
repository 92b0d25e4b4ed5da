//! What the command line does with policies and with the machine, apart from running things.

pub mod diff;
pub mod presets;
pub mod services;
pub mod suggest;
