//! CEL as Kubernetes has it. Nothing here knows of workloads or policies.
//!
//! The `cel` crate parses and evaluates. This module adds what the crate lacks:
//!
//! - `checker` finds unknown fields and type errors before anything runs.
//! - `instrument` rewrites an expression so that `cost` counts its steps, and stops it at a limit.
//! - `json` reads an object into values.
//! - `map` iterates in the order of its keys, so that the same input always gives the same result.
//! - `functions` lists every function, and has those of Kubernetes.
//!
//! Start at [`Compiler`].

mod checker;
mod cost;
mod environment;
mod functions;
mod instrument;
pub mod json;
mod map;
mod messages;
mod program;
mod signature;
#[cfg(test)]
mod tests;
mod type_of;
mod types;
pub mod value;

pub use self::checker::Reads;
pub use self::program::{CompileError, Compiler, EvalError, MAX_LENGTH, Program};
pub use self::type_of::type_of;
pub use self::types::Type;
