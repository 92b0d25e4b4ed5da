//! Keeps the host from executing, unasked, what a run has left in its project.
//!
//! A *subject* is a path that git, an editor or an agent executes from (`subjects`). It has up to three versions: the
//! host's, the *accepted* one that the user stands behind, and the runs' *copy*. `reconcile` compares them, lets what
//! is harmless through, and leaves the rest in the copy, where it is *held* until the user accepts it.
//!
//! The project's own subjects are *covered*: a mount shows runs their copy, so they can't write the host's at all.
//! For every other, and for a lone file that git tracks, the `watcher` notices a change and takes it back.

mod contents;
pub mod harmless;
mod held;
mod ledger;
mod merge;
mod rebase;
mod reconcile;
mod rules;
mod scope;
mod session;
mod subjects;
mod walk;
mod watcher;

pub use contents::Leaf;
pub use held::{Held, HeldChanges};
pub use scope::Scope;
pub use session::{Cover, Protection, Session};
pub use watcher::{Notice, Report, Watcher};
