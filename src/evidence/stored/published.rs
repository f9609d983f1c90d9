//! What is kept beside the head. The working types in `limits::published` say what each field means.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::convert::{StoredAs, map_struct};
use super::decision::CapId;
use super::ledger::Consumer;
use crate::limits::published;
use crate::model::gpus::Gpus;
use crate::model::time::Time;

pub type GpusInUse = Vec<(Consumer, Gpus)>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementLimits {
    jobs: Vec<ReplacementLimit>,
    last_deletion: Time,
}

map_struct!(
    ReplacementLimits,
    published::ReplacementLimits { jobs: jobs, last_deletion: last_deletion }
);

#[derive(Debug, Serialize, Deserialize)]
pub struct ReplacementLimit {
    namespace: String,
    links: BTreeSet<String>,
    room: Gpus,
    cap: CapId,
    limit: Gpus,
}

map_struct!(
    ReplacementLimit,
    published::ReplacementLimit {
        namespace: namespace,
        links: links,
        room: room,
        cap: cap,
        limit: limit
    }
);
