//! What the case table cannot say of house rules: mistakes in a policy, and requests other than an apply.

use serde_json::{Value, json};
use xtask::cases::EntryPoint;
use xtask::{merged, samples};

use super::snapshot;
use crate::model::json::Json;
use crate::policy::compile::Policy;
use crate::policy::engine;
use crate::policy::house_rules::MAX_MESSAGE_LENGTH;

fn rule(expression: &str) -> Value {
    json!({"validations": [{"name": "mine", "expression": expression}]})
}

#[test]
fn a_mistake_in_a_policy_names_its_field_and_its_rule() {
    let named = |name| json!({"name": name, "expression": "true"});
    let cases = [
        (
            rule("workload.podSets.all(p, p.cpus < 1.0)"),
            r#"spec.validations[0].expression of rule "mine" has a mistake at line 1, column 26: podSet has no field "cpus"; the nearest is "cpu""#,
        ),
        (
            json!({"variables": [{"name": "n", "expression": "workload.gpu"}], "validations": rule("variables.n > 1")["validations"]}),
            r#"spec.variables[0].expression of variable "n" has a mistake"#,
        ),
        (
            json!({"validations": [merged(named("mine"), &json!({"messageExpression": "workload.gpus"}))]}),
            r#"messageExpression of rule "mine" has a mistake at line 1, column 1: it must give a string, not double"#,
        ),
        (rule("has(workload.queue)"), "workload.queue is never absent; compare it with ''"),
        (rule("workload.?runTime.hasValue()"), "compare it with null"),
        (json!({"match": {"kinds": ["statefulsets"]}}), "is not a kind; write StatefulSet"),
        (
            json!({"match": {"selector": {"matchLabels": {samples::QUEUE: "a"}}}, "queue": {"default": "b"}}),
            "is on the queue label",
        ),
        (rule("flavor.name == object.kind"), "reads both flavor and object"),
        (rule("flavor.name in workload.annotations"), "reads both flavor and workload.annotations"),
        (rule("flavor.name in request.userInfo.groups"), "reads both flavor and request"),
        (
            rule("workload.podSets.all(p, has(p.template.spec.nodeName)) || flavor.price > 1.0"),
            "flavor and template",
        ),
        (
            json!({"validations": [named("a"), named("a")]}),
            r#"spec.validations[1].name "a" is used twice"#,
        ),
        (json!({"validations": [named("a b")]}), "must be up to 63 letters"),
        (json!({"variables": [named("a-b")]}), "must be letters, digits and _"),
        (json!({"validations": vec![named("a"); 101]}), "spec.validations has more than 100 items"),
        (
            json!({"match": {"kinds": ["Pod"]}, "teamGPUQuota": {"*": 1}}),
            "spec.teamGPUQuota cannot be set together with match.selector",
        ),
        (
            json!({"match": {"kinds": ["Pod"]}, "defaultGPUHourPrice": "1"}),
            "spec.defaultGPUHourPrice cannot be set",
        ),
        (
            json!({"match": {"selector": {"matchLabels": {"a": "b"}}}, "teamLabelKey": "group"}),
            "spec.teamLabelKey cannot be set",
        ),
        (
            json!({"match": {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}}),
            "spec.match.selector.matchExpressions[0] must be In",
        ),
    ];
    for (spec, says) in cases {
        let errors = Policy::compile("p", &samples::policy("p", &spec)["spec"]).errors;
        assert!(
            matches!(&*errors, [only] if only.to_string().contains(says)),
            "{spec}: {errors:?}"
        );
    }
}

#[test]
fn a_tenants_text_in_a_message_is_escaped_and_cut() {
    let validation = json!({"name": "mine", "expression": "false", "messageExpression": "workload.annotations.note"});
    let snapshot =
        snapshot(&Value::Null, &[samples::policy("p", &json!({"validations": [validation]}))]);
    let metadata = json!({"name": "x", "namespace": "ml", "annotations": {"note": "é\u{1b}[2J\n".repeat(500)}});
    let job = samples::workload("Job", &metadata, &samples::template("x", 1));
    let text = snapshot.admit("alice", &job, None).unwrap().text;
    let message =
        text.split_once("\"mine\": ").unwrap().1.split_once(" Change the workload").unwrap().0;
    assert!(message.starts_with(r"é\u{1b}[2J\né") && message.ends_with('…'), "{message}");
    assert_eq!(message.chars().count(), MAX_MESSAGE_LENGTH);
}

#[test]
fn a_debug_container_is_judged_by_the_rules_that_the_pod_has_met_so_far() {
    let validations = json!([
        {"name": "broken-already", "expression": "false"},
        {"name": "no-debug", "expression": "workload.podSets.all(p, !has(p.template.spec.ephemeralContainers))"},
    ]);
    let snapshot =
        snapshot(&Value::Null, &[samples::policy("p", &json!({"validations": validations}))]);
    let old = samples::workload("Pod", &json!({"name": "x"}), &samples::template("x", 1));
    let new = merged(old.clone(), &json!({"spec": {"ephemeralContainers": [{"image": "x"}]}}));
    let kind = snapshot.settings.catalogue.kind("", "Pod").unwrap();
    let [old, new] = [old, new]
        .map(|pod| kind.read(&Json::of(&pod), snapshot.context_for_validation("ml")).unwrap());
    let verdict = engine::validate_ephemeral_containers(&snapshot, &new, &old, None, old.created);
    assert_eq!((verdict.is_allowed(), verdict.house_rules()), (false, vec!["no-debug"]));
}

#[test]
fn an_object_is_copied_only_for_a_rule_that_reads_it() {
    let job = samples::workload("Job", &json!({"name": "x"}), &samples::template("x", 1));
    let kept = |expression| {
        let snapshot = snapshot(&Value::Null, &[samples::policy("p", &rule(expression))]);
        let kind = snapshot.settings.catalogue.kind("batch", "Job").unwrap();
        let job = kind.read(&Json::of(&job), snapshot.context_for_validation("ml")).unwrap();
        (job.written.object.is_some(), job.pod_sets[0].written_template.is_some())
    };
    assert_eq!(kept("workload.podSets.all(p, p.cpu < 1.0)"), (false, false));
    assert_eq!(kept("has(object.spec)"), (true, false));
    assert_eq!(kept("workload.podSets.all(p, has(p.template.spec))"), (false, true));
}
