//! The answer to "why is my job not running?".
//!
//! [`context`] reads the job and everything that bears on it, and [`diagnosis`] explains it. `cause` names
//! what keeps it waiting, `advice` says what would change that, and `commands` finds one that the reader may run.

mod advice;
mod cause;
mod commands;
mod context;
mod diagnosis;
mod held_by_pods;
mod kinds;
mod neighbours;
mod queue_problem;
mod requests;
mod rollout;
mod time_limit;

pub use self::commands::Command;
pub use self::diagnosis::{Diagnosis, RelatedObject, Relation, explain};
pub use self::kinds::find_resource;
pub use self::neighbours::Neighbour;
pub use self::requests::RequestedResource;
