//! What the targets in `fuzz/` run. A panic is a finding, and so is a broken assertion.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use axum::http::Uri;
use futures::FutureExt;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use crate::api::kueue;
use crate::api::meta::decode;
use crate::api::snapshot_builder::{InputKind, SnapshotBuilder};
use crate::archive::entries;
use crate::archive::piece::Piece;
use crate::archive::start::Start;
use crate::cluster::page_decoder::decode_in_pieces;
use crate::cluster::proxy;
use crate::console::address::{Address, Route};
use crate::expression::{self, Compiler, Type, type_of};
use crate::ledger::report::GroupBy;
use crate::limits::at_apply;
use crate::manifest;
use crate::model::calendar::Zone;
use crate::model::duration::Seconds;
use crate::model::facts::FactKind;
use crate::model::field::Field;
use crate::model::gpu_pod::GpuPod;
use crate::model::image::{Image, Registry};
use crate::model::json::Json;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::time::Time;
use crate::model::{decimal, quantity};
use crate::policy::adjustment::AdjustmentTerms;
use crate::policy::budget::Budget;
use crate::policy::caps::CapId;
use crate::policy::compile::Policy;
use crate::policy::engine::{self, Submission};
use crate::policy::exception::Exception;
use crate::policy::finding::{Action, Finding};
use crate::policy::settings::Settings;
use crate::policy::snapshot::{FactSource, Snapshot};
use crate::reconcile::annotation::DecisionAnnotation;
use crate::views::check::{CheckFiles, Requester};
use crate::views::decisions::{self, JournalExport};
use crate::views::job_ref::JobRef;
use crate::views::policy_test::suite::Suite;
use crate::webhook::review::{Request, salvage_uid};

const NOW: Time = Time(1 << 31);

static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let spec = json!({
        "version": "1", "match": {"workloads": "All"}, "requiredLabels": ["team"], "allowedImageRegistries": ["ghcr.io/acme"],
        "allowedGPUModels": ["L4"], "queue": {"default": "gpu"}, "maxCostPerWorkload": "5", "defaultGPUHourPrice": "1",
        "runTime": {"default": "1h", "enforce": true}, "teamGPUQuota": {"*": 8},
        "validations": [{"name": "r", "expression": "template.spec.containers.all(c, c.image != '') && has(object.spec)", "message": "m"}],
    });
    let mut snapshot = Snapshot::new(FactSource::Files, Arc::default());
    snapshot.set_policies([Arc::new(Policy::compile("p", &spec))]);
    snapshot.set_budgets([Arc::new(Budget::compile("b", &json!({"gpuHours": 10})))]);
    snapshot
});

pub fn manifest(bytes: &[u8]) {
    let Ok(object) = manifest::decode(bytes).and_then(|text| manifest::parse_one(&text)) else {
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
            now: NOW,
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
    if let Some(piece) = Piece::parse(text) {
        assert_eq!(piece.to_string(), text);
    }
    let server = Uri::from_static("https://api.example:6443");
    let variable = |name: &str| Some(if name == "NO_PROXY" { text } else { "proxy" }.to_owned());
    let is_direct = proxy::from_environment(&server, variable).is_none();
    assert!(!is_direct || text.contains('*') || text.to_lowercase().contains("example"));
    drop((CapId::parse(text), JobRef::parse(text), text.parse::<GroupBy>()));
    Finding::from_line(text, Action::Deny, FieldPath::default());
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    if let Some(route) = Route::parse(path) {
        drop(Address::parse(route, query).filter());
    }
}

/// A house rule's expression, which must give the same result each time. The text is also read as JSON.
pub fn expression(text: &str) {
    static INPUTS: LazyLock<[(&str, Type); 2]> =
        LazyLock::new(|| [("object", Type::Dyn), ("template", type_of::<PodTemplateSpec>())]);
    const TEMPLATE: &str = r#"{"metadata": {"labels": {"a": "é"}}, "spec": {"priority": 3, "containers": [
        {"name": "c", "image": "x:1", "resources": {"limits": {"cpu": "1500m"}}}]}}"#;
    drop(expression::json::parse(text));
    let inputs: Vec<_> =
        INPUTS.iter().filter_map(|it| Some((it.0, expression::json::parse(TEMPLATE)?))).collect();
    let mut compiler = Compiler::new(&*INPUTS);
    let (variable, source) = text.split_once(';').unwrap_or(("1", text));
    drop(compiler.define("v", variable));
    match compiler.compile(source, &Type::Bool) {
        Ok(program) => {
            let [first, second] = [(); 2].map(|()| program.test(&inputs, &mut 100_000));
            assert_eq!(first, second);
        }
        Err(error) => assert!(error.to_string().starts_with("line ")),
    }
}

/// A page of a list, which must decode alike wherever it is cut.
pub fn page(bytes: &[u8]) {
    let items = |size| decode_in_pieces(bytes, size).ok().map(|(items, _)| items);
    let whole = items(bytes.len().max(1));
    assert!([1, 2, 7].into_iter().all(|size| items(size) == whole));
}

/// An object from a watch, as every kind.
pub fn object(bytes: &[u8]) {
    let Ok(object) = serde_json::from_slice::<Value>(bytes) else { return };
    let catalogue = &SNAPSHOT.settings.catalogue;
    drop(GpuPod::read(&Field::root(&Json::of(&object)), catalogue));
    drop(AdjustmentTerms::compile(object.get("spec").unwrap_or(&object), NOW));
    let mut builder = SnapshotBuilder::new(SNAPSHOT.clone());
    for kind in InputKind::OWN.into_iter().chain(FactKind::ALL.map(InputKind::Fact)) {
        drop(builder.put(kind, "ml", &object));
    }
    builder.build();
    if let Ok(workload) = decode::<kueue::Workload>(object) {
        let workload = workload.to_model(catalogue);
        DecisionAnnotation::on(&workload).map(|annotation| annotation.message_with_plan());
        workload.as_workload(None, workload.admission.as_ref().map_or(&[], |it| &it.assignments));
    }
}

/// A file for `gpugate check` and `gpugate test`. A suite is only read, since it names other files.
pub fn check(bytes: &[u8]) {
    with_file(bytes, |path| {
        let paths = [path.to_owned()];
        for document in manifest::read(&paths).into_iter().flatten() {
            assert_eq!(document.pack().unpack().value, document.value);
            drop(Suite::read(&document));
        }
        if let Ok(files) = CheckFiles::read(&paths, &[]) {
            let report = files.check_offline(Settings::default(), &Requester::new("ml", None, &[]));
            assert!(serde_json::to_string(&report).is_ok());
        }
    });
}

/// An export of the journal, or a piece of its archive.
pub fn journal(bytes: &[u8]) {
    with_file(bytes, |path| {
        drop(decisions::verify(JournalExport::from_file(path), None, None));
        drop(JournalExport::from_file(path).and_then(|it| decisions::replay(it, Vec::new())));
    });
    drop((entries::ends_of(bytes), Start::decode(bytes.to_vec()).now_or_never()));
}

fn with_file(bytes: &[u8], read: impl FnOnce(&Path)) {
    let name = format!("gpugate-fuzz-{}-{:x}.yaml", std::process::id(), fastrand::u64(..));
    let path = std::env::temp_dir().join(name);
    assert!(std::fs::write(&path, bytes).is_ok(), "cannot write {}", path.display());
    read(&path);
    drop(std::fs::remove_file(path));
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_too_long_to_write_out_is_not_read() {
        super::scalars("5060000000d");
    }

    #[test]
    fn a_form_feed_before_the_items_is_read_alike_wherever_the_page_is_cut() {
        super::page(format!("{{\"items\":{}[]}}", "\x0c".repeat(40)).as_bytes());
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
            super::check(&bytes);
        }
        for bytes in files("benches/compare/peers") {
            for target in [super::review, super::object, super::page, super::journal] {
                target(&bytes);
            }
        }
        for text in ["1500m", "1h30m", "2.50", "ghcr.io/acme/x", "2026-12"] {
            super::scalars(text);
            super::expression(text);
        }
    }
}
