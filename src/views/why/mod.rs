//! The answer to "why is my job not running?".
//!
//! [`context`] reads the job and everything that bears on it, and [`diagnosis`] explains it.

mod advice;
mod context;
mod diagnosis;
mod held_by_pods;
mod kinds;
mod requests;
mod rollout;

pub use self::diagnosis::{Diagnosis, RelatedObject, Relation, explain};
pub use self::kinds::find_resource;
pub use self::requests::RequestedResource;
