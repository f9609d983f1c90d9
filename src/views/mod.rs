//! Why work waits, and what there is room for: what `why` and the console show.
//!
//! `gather` and `overview` read the cluster with the caller's rights. The rest reasons on what they read.

pub mod capacity;
pub mod decisions;
pub mod diagnosis;
pub mod gather;
pub mod installation;
pub mod overview;
pub mod pods;
pub mod quota;
pub mod stages;
pub mod usage;
