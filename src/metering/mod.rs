//! The GPUs that pods hold, set against what Kueue has admitted for their jobs.
//!
//! A job's use at any moment is the larger of the two. Its runs in the ledger have the admitted part,
//! so only the rest is worked out here, and an ordinary job leaves nothing.
//!
//! Read it in this order:
//!
//! - [`span`]: when one pod held its GPUs.
//! - [`job`]: one job's pods, and what they hold beyond its runs. [`timeline`] has the arithmetic.
//! - [`attribution`]: which job a pod belongs to, and on what terms. [`links`] and [`lookup`] serve it.
//! - [`meter`]: the type that owns it all, and that the reconciler drives.
//!
//! The limits hear of each change at once. The ledger hears of them in one settlement every few
//! seconds, however many pods there are. Nothing here does I/O.

mod attribution;
mod job;
mod jobs;
mod links;
pub mod lookup;
pub mod meter;
pub mod present;
mod span;
mod timeline;
