//! One job, as `gpugate why` explains it.

use super::installation;
use super::job_ref::JobRef;
use super::listing::Unavailable;
use super::why::{self, Diagnosis};
use crate::cluster::client::NamespacedClient;
use crate::model::prose::quoted;

/// `uid` says which job of this name is meant, if that matters.
pub async fn explain(
    cluster: &NamespacedClient,
    job: &JobRef,
    uid: Option<&str>,
) -> Result<Diagnosis, Unavailable> {
    let JobRef { namespace, kind, name } = job;
    if kind.is_empty() || name.is_empty() {
        return Err(Unavailable::Missing(
            "A job's address has the form namespace/Kind/name.".to_owned(),
        ));
    }
    let reader = installation::reader(cluster, None).await.map_err(Unavailable::from_error)?;
    let resource =
        why::find_resource(&reader.snapshot.settings.catalogue, kind).ok_or_else(|| {
            Unavailable::Missing(format!("gpugate cannot explain the kind {}.", quoted(kind)))
        })?;
    match why::explain(cluster, reader, resource, namespace, name).await? {
        Some(found)
            if uid.zip(found.identity.uid.as_deref()).is_some_and(|(meant, own)| meant != own) =>
        {
            Err(Unavailable::Missing(format!(
                "This {kind} has been deleted, and another one has its name now."
            )))
        }
        Some(found) => Ok(found),
        None => Err(Unavailable::Missing(format!(
            "Namespace {namespace} has no {kind} named {name}. It was deleted, or refused at apply."
        ))),
    }
}
