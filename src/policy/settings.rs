//! What an installation sets once and no policy may change: the `--config` file.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::validation::decode;
use crate::model::catalogue::{Catalogue, DEVICE_CLASS};
use crate::model::decimal;
use crate::model::duration::Seconds;
use crate::model::field::Read;
use crate::model::gpus::Gpus;
use crate::model::kinds::declared::Declaration;
use crate::model::path::FieldPath;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Settings {
    /// Kueue's identity. Its updates are always admitted, because a refusal would stall a
    /// preemption.
    pub kueue_username: String,
    /// Identities that submit for others, and so may name the submitter.
    pub trusted_submitters: Vec<String>,
    /// Identities that are trusted to be the controller of any owner that they name, without an
    /// access review.
    pub trusted_controllers: Vec<String>,
    #[serde(rename = "accelerators", deserialize_with = "catalogue")]
    pub catalogue: Catalogue,
    /// Extra workload kinds. [`Settings::read`] moves them into `accelerators`.
    kinds: Vec<Declaration>,
    #[serde(deserialize_with = "currency")]
    pub currency: String,
    /// How long waiting work is held before a change of the configuration may reject it.
    #[serde(deserialize_with = "duration")]
    pub policy_grace_period: Seconds,
    /// How many of the held Workloads that wait for each limit get a planned start. The rest keep
    /// strict order.
    pub backfill_depth: u16,
    /// How often a hold's Event is sent again. It must be less than the API server's `--event-ttl`.
    #[serde(deserialize_with = "duration")]
    pub event_renewal_period: Seconds,
    /// Whether pods that never passed the AdmissionCheck fill caps and budgets.
    pub count_unqueued: bool,
    /// How long the other replicas wait for a leader that has stopped renewing its Lease.
    #[serde(deserialize_with = "duration")]
    pub lease_duration: Seconds,
    pub retention: Retention,
    /// The archive that must have a copy of whatever the retention deletes.
    #[serde(rename = "archiveURL")]
    pub archive_url: Option<String>,
    pub certificates: Certificates,
}

/// A certificate that gpugate issues is renewed when half of its life is over.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Certificates {
    #[serde(deserialize_with = "duration")]
    pub lifetime: Seconds,
    #[serde(deserialize_with = "duration")]
    pub authority_lifetime: Seconds,
    /// How long the API servers get to learn of a new CA before a certificate from that CA is
    /// served.
    #[serde(deserialize_with = "duration")]
    pub overlap: Seconds,
}

impl Default for Certificates {
    fn default() -> Self {
        Self {
            lifetime: Seconds(30 * 86_400),
            authority_lifetime: Seconds(730 * 86_400),
            overlap: Seconds(30),
        }
    }
}

/// How much of the journal is kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Retention {
    #[serde(deserialize_with = "duration")]
    pub evidence: Seconds,
    /// The size above which the oldest evidence is deleted early. Usage is never deleted early.
    #[serde(rename = "evidenceMiB")]
    pub evidence_mib: u16,
    #[serde(deserialize_with = "duration")]
    pub usage: Seconds,
}

impl Default for Retention {
    fn default() -> Self {
        // Any 25 months fit in 775 days.
        Self { evidence: Seconds(90 * 86_400), evidence_mib: 100, usage: Seconds(775 * 86_400) }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kueue_username: "system:serviceaccount:kueue-system:kueue-controller-manager".into(),
            trusted_submitters: Vec::new(),
            trusted_controllers: Vec::new(),
            catalogue: Catalogue::default(),
            kinds: Vec::new(),
            currency: "USD".into(),
            policy_grace_period: Seconds(15 * 60),
            backfill_depth: 100,
            event_renewal_period: Seconds(20 * 60),
            count_unqueued: false,
            lease_duration: Seconds(15),
            retention: Retention::default(),
            archive_url: None,
            certificates: Certificates::default(),
        }
    }
}

impl Settings {
    pub fn read(file: &Value) -> Read<Self> {
        let mut settings: Self = decode(file, FieldPath::default())?;
        settings.catalogue.declared =
            settings.kinds.drain(..).map(Declaration::into_kind).collect::<Vec<_>>().leak();
        Ok(settings)
    }

    /// Returns the settings for replaying a decision, which depends on only these two values.
    pub fn recorded(model_labels: Vec<String>, currency: String) -> Self {
        Self {
            catalogue: Catalogue::new(BTreeMap::new(), model_labels),
            currency,
            ..Self::default()
        }
    }

    pub fn is_trusted_submitter(&self, username: &str) -> bool {
        self.trusted_submitters.iter().any(|trusted| trusted == username)
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Seconds, D::Error> {
    let text = String::deserialize(deserializer)?;
    Seconds::parse(&text).ok_or_else(|| {
        de::Error::invalid_value(de::Unexpected::Str(&text), &"a length of time such as 15m")
    })
}

/// Accepts only three capital letters, because the FOCUS export requires an ISO 4217 code.
fn currency<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let code = String::deserialize(deserializer)?;
    if code.len() == 3 && code.bytes().all(|letter| letter.is_ascii_uppercase()) {
        Ok(code)
    } else {
        Err(de::Error::invalid_value(de::Unexpected::Str(&code), &"a code such as EUR"))
    }
}

fn catalogue<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Catalogue, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    struct AcceleratorsConfig {
        resources: BTreeMap<String, Weight>,
        device_classes: BTreeMap<String, Weight>,
        queued_as: BTreeMap<String, String>,
        model_labels: Vec<String>,
    }
    let config = AcceleratorsConfig::deserialize(deserializer)?;
    let classes = config
        .device_classes
        .into_iter()
        .map(|(class, weight)| (format!("{DEVICE_CLASS}{class}"), weight));
    let weights =
        config.resources.into_iter().chain(classes).map(|(name, Weight(weight))| (name, weight));
    let mut catalogue = Catalogue::new(weights.collect(), config.model_labels);
    catalogue.queued_as = config.queued_as;
    Ok(catalogue)
}

/// How many GPUs one unit of a resource counts as, written as `1`, `0.25` or `1/7`.
struct Weight(Gpus);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let share = || match text.split_once('/') {
            Some((numerator, denominator)) => {
                Gpus::share(numerator.parse().ok()?, denominator.parse().ok()?)
            }
            None => Gpus::share(decimal::parse(&text, 6)?, 1_000_000),
        };
        let expected = "a weight such as 1, 0.25 or 1/7";
        share()
            .map(Self)
            .ok_or_else(|| de::Error::invalid_value(de::Unexpected::Str(&text), &expected))
    }
}
