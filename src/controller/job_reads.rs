//! Reading the job behind a Workload, whose labels and annotations the rules need.

use crate::cluster::client::{ApiError, Client};
use crate::cluster::owners;
use crate::model::catalogue::Catalogue;
use crate::model::facts::Facts;
use crate::model::kinds::ReadContext;
use crate::model::kueue;
use crate::model::workload::Owner;
use crate::policy::pod_group;
use crate::reconcile::plan::OwnerRead;

/// Reads the metadata of the job behind the Workload at `key`. For a Deployment's pod, that job is the
/// Deployment. Only a pod group has several `references`.
pub async fn read_owner(
    client: &Client,
    key: &str,
    references: &[Owner],
    catalogue: &Catalogue,
) -> OwnerRead {
    let (namespace, _) = key.split_once('/').unwrap_or_default();
    let facts = Facts::default();
    let context = ReadContext::new(namespace, catalogue, &facts);
    let read = async {
        let mut found = Vec::new();
        for owner in references {
            if let Some((_, job)) = owners::read(client, owner, context).await? {
                found.push(job);
            }
        }
        let Some(job) = pod_group::representative(&found) else { return Ok(None) };
        let deployment = owners::grandparent(client, &job, owners::OF_DEPLOYMENT, context).await?;
        Ok::<_, ApiError>(Some(deployment.map_or(job, |(_, deployment)| deployment)))
    };
    match read.await {
        Ok(Some(job)) => OwnerRead::Found(kueue::without_pod_details(job).into()),
        Ok(None) => OwnerRead::Gone,
        Err(error) => {
            tracing::warn!(workload = key, %error, "cannot read this Workload's job; trying again");
            if error.has_code(403) { OwnerRead::Forbidden } else { OwnerRead::Failed }
        }
    }
}
