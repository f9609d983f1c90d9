//! What the targets in `fuzz/` run. A panic is a finding, and so is a broken assertion.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::limits::at_apply;
use crate::model::calendar::Zone;
use crate::model::duration::Seconds;
use crate::model::image::{Image, Registry};
use crate::model::json::Json;
use crate::model::money::Money;
use crate::model::time::Time;
use crate::model::{decimal, quantity};
use crate::policy::budget::Budget;
use crate::policy::compile::Policy;
use crate::policy::engine::{self, Submission};
use crate::policy::exception::Exception;
use crate::policy::snapshot::{FactSource, Snapshot};
use crate::webhook::review::{Request, salvage_uid};

static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let spec = json!({
        "version": "1", "match": {"workloads": "All"}, "requiredLabels": ["team"], "allowedImageRegistries": ["ghcr.io/acme"],
        "allowedGPUModels": ["L4"], "queue": {"default": "gpu"}, "maxCostPerWorkload": "5", "defaultGPUHourPrice": "1",
        "runTime": {"default": "1h", "enforce": true}, "teamGPUQuota": {"*": 8},
    });
    let mut snapshot = Snapshot::new(FactSource::Files, Arc::default());
    snapshot.set_policies([Arc::new(Policy::compile("p", &spec))]);
    snapshot.set_budgets([Arc::new(Budget::compile("b", &json!({"gpuHours": 10})))]);
    snapshot
});

pub fn manifest(bytes: &[u8]) {
    let Ok(object) =
        crate::manifest::decode(bytes).and_then(|text| crate::manifest::parse_one(&text))
    else {
        return;
    };
    let spec = object.get("spec").unwrap_or(&Value::Null);
    drop((Policy::compile("p", spec), Budget::compile("b", spec), Exception::compile("e", spec)));
    judge(&Json::of(&object), None);
}

pub fn review(bytes: &[u8]) {
    match Request::parse(bytes) {
        Ok(request) => judge(&request.object, Some(&request.old_object)),
        Err(_) => drop(salvage_uid(bytes)),
    }
}

/// As every kind, since the fuzzer would seldom guess a kind's name and shape at once.
fn judge(object: &Json<'_>, old: Option<&Json<'_>>) {
    for kind in SNAPSHOT.settings.catalogue.kinds() {
        let read = |object| kind.read(object, SNAPSHOT.context_for_validation("ml")).ok();
        let (Some(workload), old) = (read(object), old.and_then(read)) else { continue };
        let submission = Submission {
            workload: &workload,
            old: old.as_ref(),
            update: Default::default(),
            requester: Some("a"),
            user_info: None,
            owner_role: None,
            now: Time(1 << 31),
            traceparent: None,
        };
        let patch = engine::mutate(&SNAPSHOT, &submission, object).patch;
        assert!(
            json_patch::patch(&mut object.to_value(), &patch).is_ok(),
            "{patch} does not apply to a {}",
            kind.name
        );
        at_apply::validate(&SNAPSHOT, &submission).refusal("it", "0");
    }
}

pub fn scalars(text: &str) {
    if let (Ok(whole), Ok(milli)) = (quantity::whole(text), quantity::milli(text)) {
        assert_eq!(whole, milli.div_ceil(1000));
    }
    if let Some(length) = Seconds::parse(text).or(Seconds::parse_hours(text)) {
        assert_eq!(Seconds::parse(&length.to_string()), Some(length));
    }
    if let Some(money) = Money::parse(text) {
        assert_eq!(decimal::parse(&money.to_string(), 6), Some(money.0));
    }
    if let (Ok(image), Ok(entry)) = (Image::parse(text), Registry::parse(text)) {
        assert!(!entry.holds(&image) || image.name().starts_with(&entry.to_string()));
    }
    Zone::UTC.parse(text);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_too_long_to_write_out_is_not_read() {
        super::scalars("5060000000d");
    }

    #[test]
    fn the_seeds_pass() {
        let files = |folder| {
            std::fs::read_dir(xtask::repo(folder))
                .unwrap()
                .map(|file| std::fs::read(file.unwrap().path()).unwrap())
        };
        for bytes in files("examples/allowed").chain(files("examples/refused")) {
            super::manifest(&bytes);
        }
        for bytes in files("benches/compare/peers") {
            super::review(&bytes);
        }
        for text in ["1500m", "1h30m", "2.50", "ghcr.io/acme/x", "2026-12"] {
            super::scalars(text);
        }
    }
}
