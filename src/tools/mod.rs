//! What the command line does with policies and with the machine, apart from running things.

pub mod presets;
