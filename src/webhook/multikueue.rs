//! Recording who creates a MultiKueue copy of a Workload.
//!
//! A trusted submitter's copy is free of caps and charges, and anyone can write the label that marks a
//! copy. The manager creates the job only once its Workload is admitted, so the AdmissionCheck can
//! learn the sender from nothing but the Workload.

use super::recorded_user;
use super::review::{Request, Response};
use crate::api::WORKLOADS;
use crate::model::keys;

pub fn is_workload(request: &Request<'_>) -> bool {
    WORKLOADS.is(&request.kind.group, &request.kind.kind)
}

pub fn record_sender(request: &Request<'_>) -> Response {
    recorded_user::record(request, keys::COPIED_BY)
}
