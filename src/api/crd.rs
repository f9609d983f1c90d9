//! Generates `manifests/crds/` from the Rust types, and fails when the files have drifted.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::status::{AdjustmentStatus, BudgetStatus, ExceptionStatus, PolicyStatus};
use super::{ADJUSTMENTS, ALLOWANCES, BUDGETS, EXCEPTIONS, POLICIES, Resource};
use crate::allowance::status::Allowance;
use crate::policy::adjustment::spec::AdjustmentSpec;
use crate::policy::budget::spec::BudgetSpec;
use crate::policy::exception::ExceptionSpec;
use crate::policy::spec::PolicySpec;
use crate::testing::assert_generated;

#[test]
fn the_policy_crd_matches_the_types() {
    let about = "Rules for workloads that ask for GPUs: who pays, which images and hardware, \
                 which queue, and how much.";
    let columns = [
        ("Mode", "string", ".spec.mode"),
        ("Version", "string", ".spec.version"),
        ("Priority", "integer", ".spec.priority"),
        ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
    ];
    assert_crd::<PolicySpec, PolicyStatus>(POLICIES, "gpupolicy", about, &columns);
}

#[test]
fn the_budget_crd_matches_the_types() {
    let about = "A limit on the GPU-hours or the money that some work may use in each period.";
    let columns = [
        ("Period", "string", ".spec.period"),
        ("Limit", "string", ".status.summary.limit"),
        ("Spent", "string", ".status.summary.spent"),
        ("Reserved", "string", ".status.summary.reserved"),
        ("Remaining", "string", ".status.summary.remaining"),
        ("Resets", "string", ".status.periodEnd"),
        ("Held", "integer", ".status.held"),
        ("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
    ];
    assert_crd::<BudgetSpec, BudgetStatus>(BUDGETS, "gpub", about, &columns);
}

#[test]
fn the_exception_crd_matches_the_types() {
    let about = "Waives some findings for some workloads, until it expires.";
    let columns = [
        ("State", "string", r#".status.conditions[?(@.type=="Active")].reason"#),
        ("Expires", "string", ".spec.expires"),
        ("Reason", "string", ".spec.reason"),
    ];
    assert_crd::<ExceptionSpec, ExceptionStatus>(EXCEPTIONS, "gpuexception", about, &columns);
}

#[test]
fn the_adjustment_crd_matches_the_types() {
    let about =
        "A refund, a corrected price or a charge. Each name is applied once, as signed evidence.";
    let columns = [
        ("State", "string", r#".status.conditions[?(@.type=="Applied")].reason"#),
        ("Amount", "string", ".status.amount"),
        ("Author", "string", ".status.author"),
        ("Reason", "string", ".spec.reason"),
    ];
    assert_crd::<AdjustmentSpec, AdjustmentStatus>(ADJUSTMENTS, "gpuadj", about, &columns);
}

/// An allowance has no status subresource, so that one write both creates and fills it.
#[test]
fn the_allowance_crd_matches_the_types() {
    let about = "What a namespace may use, at what price, and what it has left. gpugate writes it.";
    let columns = [
        ("Team", "string", ".status.team"),
        ("Flavors", "string", ".status.summary.flavors"),
        ("GPUs-In-Use", "string", ".status.summary.gpus"),
        ("Remaining", "string", ".status.summary.remaining"),
        ("This-Month", "string", ".status.summary.thisMonth"),
        ("Changed", "date", ".status.asOf"),
    ];
    let properties = json!({"status": schema::<Allowance>()});
    let schema = json!({"description": about, "type": "object", "properties": properties});
    let mut crd = definition(ALLOWANCES, "gpuallow", schema, &columns);
    crd["spec"]["scope"] = json!("Namespaced");
    crd["spec"]["versions"][0].as_object_mut().unwrap().remove("subresources");
    assert_files(ALLOWANCES, &crd);
}

fn assert_crd<Spec: JsonSchema, Status: JsonSchema>(
    resource: Resource,
    short_name: &str,
    about: &str,
    columns: &[(&str, &str, &str)],
) {
    let schema = json!({
        "description": about,
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": schema::<Spec>(), "status": schema::<Status>()},
    });
    let columns = [columns, &[("Age", "date", ".metadata.creationTimestamp")]].concat();
    assert_files(resource, &definition(resource, short_name, schema, &columns));
}

fn definition(
    resource: Resource,
    short_name: &str,
    schema: Value,
    columns: &[(&str, &str, &str)],
) -> Value {
    let columns: Vec<Value> = columns
        .iter()
        .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
        .collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", resource.plural, resource.group()),
            // Deleting a CRD deletes its objects, and an uninstall must keep them.
            "annotations": {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Delete=false"},
        },
        "spec": {
            "group": resource.group(),
            "scope": "Cluster",
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "singular": resource.kind.to_lowercase(),
                "shortNames": [short_name],
                "categories": ["gpugate"],
            },
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

fn assert_files(resource: Resource, crd: &Value) {
    let yaml = serde_saphyr::to_string(crd).unwrap();
    let header = "# Generated from the Rust types by `cargo xtask generate`.\n";
    for folder in ["manifests/crds", "charts/gpugate/files/crds"] {
        assert_generated(&format!("{folder}/{}.yaml", resource.plural), &format!("{header}{yaml}"));
    }
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Reduces a JSON Schema to the structural subset that a CRD accepts: each field has one type, and
/// `additionalProperties: false` is dropped because the API server prunes unknown fields itself.
fn make_structural(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, value| match key.as_str() {
        "title" => false,
        "additionalProperties" => value.is_object(),
        "default" => !value.is_null() && *value != json!([]),
        "format" => ["int32", "int64", "date-time"].iter().any(|known| value == known),
        _ => true,
    });
    for (key, value) in schema {
        match (key.as_str(), value) {
            ("type", value @ Value::Array(_)) => *value = value[0].clone(),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("properties", Value::Object(fields)) => {
                for field in fields.values_mut() {
                    make_structural(field);
                }
            }
            ("items" | "additionalProperties", inner) => make_structural(inner),
            _ => {}
        }
    }
}
