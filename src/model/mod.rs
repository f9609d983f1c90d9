//! The types that the rest of gpugate shares: workloads, the cluster facts around them, and exact
//! units.
//!
//! This module is pure: nothing here reads a clock, a file or the network.

pub mod account;
pub mod amount;
pub mod balance;
pub mod calendar;
pub mod catalogue;
pub mod claims;
pub mod decimal;
pub mod devices;
pub mod duration;
pub mod facts;
pub mod field;
pub mod gpu_pod;
pub mod gpus;
pub mod image;
pub mod json;
pub mod keys;
pub mod kinds;
pub mod kueue;
mod label_map;
pub mod labels;
pub mod money;
pub mod object_ref;
pub mod path;
pub mod placement;
pub mod pod;
pub mod pod_request;
pub mod priority;
pub mod prose;
pub mod quantity;
pub mod queues;
pub mod requests;
pub mod rollout;
pub mod shutdown;
pub mod signed_amount;
pub mod statement;
pub mod time;
pub mod update;
pub mod username;
pub mod workload;
pub mod written;
