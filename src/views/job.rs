//! One job: the answer of `gpugate why`, with the job's decisions.

use serde::Serialize;

use super::cache::ViewCache;
use super::decisions::DecisionSummary;
use super::job_ref::JobRef;
use super::listing::{Listing, Unavailable};
use super::why::{self, Diagnosis};

#[derive(Serialize)]
pub struct JobView {
    pub job: JobRef,
    /// A job that no longer exists has no diagnosis, but may still have decisions.
    pub diagnosis: Result<Diagnosis, Unavailable>,
    /// Its latest decisions, newest first.
    pub decisions: Listing<DecisionSummary>,
}

impl JobView {
    pub async fn read(cache: &ViewCache, job: JobRef) -> Result<Self, Unavailable> {
        let JobRef { namespace, kind, name } = &job;
        let reader = cache.reader();
        let resource = why::find_resource(&reader.snapshot.settings.catalogue, kind)
            .ok_or_else(|| Unavailable::Empty("gpugate does not know this kind.".to_owned()))?;
        let diagnosis = why::explain(&cache.cluster, reader, resource, namespace, name)
            .await
            .map_err(|error| Unavailable::Unreachable(error.to_string()))?;
        let diagnosis = diagnosis.ok_or_else(|| {
            Unavailable::Empty(format!(
                "Namespace {namespace} has no {kind} named {name}. It was deleted, or refused at \
                 apply."
            ))
        });
        let decisions = cache.decision_log().await.and_then(|log| log.of_job(&job));
        Ok(Self { job, diagnosis, decisions })
    }
}
