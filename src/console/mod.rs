//! A read-only console on loopback, with the viewer's own rights.
//!
//! A page draws one of the `views` and works out nothing itself. Pages are rendered on the server
//! and hold no script, so nothing in an object's name or message can run in the browser.

mod server;

// The pages.
mod balance;
mod budgets;
mod capacity;
mod evidence;
mod held_by_pods;
mod job;
mod queues;
mod workloads;

// What they are drawn with.
mod chart;
mod form;
mod map;
mod page;
mod query;
mod widgets;

pub use self::server::Console;
