//! An agent works on the first try, and a denial is solved without leaving it. Each test has the default policy.

mod denials;
mod editing;
mod files;
mod packages;
mod profiles;
mod questions;
