//! Each namespace's GPUAllowance: what it may use, what that costs, and what it has left.
//!
//! [`status`] is the object. `terms`, `limits` and `spending` each work out one part of it, `build` joins
//! them, and [`publisher`] decides which to write when. The reconciler supplies the [`capacity`].
//! Nothing here does I/O.

mod build;
pub mod capacity;
mod limits;
pub mod publisher;
pub mod spending;
pub mod status;
mod terms;

/// The name of the one GPUAllowance in a namespace.
pub const NAME: &str = "gpugate";
