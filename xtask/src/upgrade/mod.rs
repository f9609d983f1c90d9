//! The upgrade test: from the last release to this tree, and back, with work in every state.

pub mod checks;
pub mod installation;
mod live;
pub mod recording;
pub mod reports;
pub mod scenario;
pub mod state;
pub mod stored;

pub use self::live::{record, run};
