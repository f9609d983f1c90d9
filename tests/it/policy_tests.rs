//! `gpugate test`, the library of example rules, and what `check` does for house rules.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::process::Scratch;
use xtask::{ValueExt, merged, read_yaml, repo, samples};

use crate::{CommandOutput, assert_contains, gpugate, stream};

fn job(gpus: u64) -> Value {
    samples::workload("Job", &json!({"name": "train"}), &samples::template("x", gpus))
}

fn policy(expression: &str) -> Value {
    samples::policy("house", &json!({"validations": [{"name": "mine", "expression": expression}]}))
}

/// Runs a suite that stands in a folder with `policy.json`, `small.json` and `large.json`.
fn test(expression: &str, changes: &Value, flags: &[&str]) -> Result<CommandOutput> {
    let scratch = Scratch::new()?;
    scratch.write("policy.json", policy(expression).to_string())?;
    scratch.write("small.json", job(1).to_string())?;
    scratch.write("large.json", job(8).to_string())?;
    scratch.write("template.yaml", "{{ not: [yaml")?;
    let suite = json!({"apiVersion": "gpugate.dev/v1alpha1", "kind": "PolicyTest", "policies": ["policy.json"]});
    scratch.write("suite.json", merged(suite, changes).to_string())?;
    Ok(gpugate(&[&["test", scratch.path("").to_str().unwrap()], flags].concat(), ""))
}

#[test]
fn every_example_rule_has_a_suite_that_passes_and_that_breaks_it() -> Result<()> {
    let output = gpugate(&["test", "examples", "-ojson"], "");
    let report = output.json();
    assert_eq!((output.code, &report["failed"]), (0, &json!(0)), "{output:?}");
    let results = report.items("/cases").iter().flat_map(|case| case.items("/results"));
    let broken: Vec<&str> =
        results.flat_map(|it| it.items("/findings")).map(|it| it.text("/rule")).collect();
    let mut count = 0;
    for folder in std::fs::read_dir(repo("examples/rules"))?
        .map(|it| it.unwrap().path())
        .filter(|it| it.is_dir())
    {
        for rule in read_yaml(&folder.join("policy.yaml"))?[0].items("/spec/validations") {
            assert!(broken.contains(&rule.text("/name")), "no case breaks {rule}");
            count += 1;
        }
    }
    assert!(count >= 12);
    Ok(())
}

#[test]
fn a_failure_shows_what_was_expected_and_what_came() -> Result<()> {
    let suite = json!({"cases": [
        {"name": "small", "file": "small.json", "expect": {"allowed": true, "codes": []}},
        {"name": "<large>", "file": "large.json", "expect": {"allowed": true, "codes": ["over_budget"], "queue": "gpu"}},
    ]});
    let run = |flags| test("workload.gpus < 8.0", &suite, flags);
    let text = run(&[])?;
    assert_eq!(text.code, 1);
    for line in [
        "ok    small",
        "FAIL  <large>",
        "allowed: expected true, got false",
        r#"codes: expected ["over_budget"], got ["failed_validation"]"#,
        r#"queue: expected "gpu", got """#,
        r#"Deny failed_validation: spec breaks rule "mine""#,
        "2 cases: 1 passed, 1 failed.",
    ] {
        assert_contains(&text.stdout, line);
    }

    let mismatch = json!({"workload": "Job default/train", "field": "allowed", "expected": true, "actual": false});
    assert_eq!(run(&["-ojson"])?.json()["cases"][1]["mismatches"][0], mismatch);

    let xml = run(&["-ojunit"])?.stdout;
    let xml = roxmltree::Document::parse(&xml)?;
    assert_eq!(
        ["tests", "failures"].map(|it| xml.root_element().attribute(it)),
        [Some("2"), Some("1")]
    );
    let failure = xml.descendants().find(|it| it.has_tag_name("failure")).unwrap();
    assert_eq!(failure.parent().unwrap().attribute("name"), Some("<large>"));
    assert_contains(failure.text().unwrap(), "allowed: expected true, got false");
    Ok(())
}

#[test]
fn a_suite_that_cannot_test_anything_is_an_error() -> Result<()> {
    let case = |changes: Value| json!({"cases": [merged(json!({"name": "a", "file": "small.json", "expect": {"allowed": true}}), &changes)]});
    let cases = [
        (json!({"cases": []}), "cases is empty"),
        (json!({}), "missing field `cases`"),
        (case(json!({"expect": {"alowed": true}})), "unknown field `alowed`"),
        (case(json!({"user": "alice"})), "unknown field `user`"),
        (case(json!({"expect": {"allowed": null}})), "cases[0].expect is empty"),
        (case(json!({"expect": {"codes": ["failed"]}})), "unknown variant `failed`"),
        (case(json!({"file": "none.yaml"})), "none.yaml, which does not exist"),
        (case(json!({"expect": {"labels": {}}})), "cases[0].expect.labels is empty"),
        (case(json!({"file": "policy.json"})), "cases[0].file has no workload"),
        (case(json!({"file": null})), "must have either a file or an object"),
        (
            merged(case(json!({})), &json!({"policies": ["small.json"]})),
            "names no file with a GPUAdmissionPolicy",
        ),
        (
            merged(case(json!({})), &json!({"policies": ["none.yaml"]})),
            "none.yaml, which does not exist",
        ),
        (merged(case(json!({})), &json!({"kind": "PolicyTests"})), "kind must be PolicyTest"),
    ];
    for (suite, says) in cases {
        let output = test("true", &suite, &[])?;
        assert_eq!(output.code, 2, "{suite}: {output:?}");
        assert_contains(&output.stderr, says);
    }
    let twice =
        "apiVersion: gpugate.dev/v1alpha1\nkind: PolicyTest\npolicies: []\ncases: []\ncases: []\n";
    assert_contains(&gpugate(&["test", "-"], twice).stderr, "5: cases is written twice");
    let without_suite = gpugate(&["test", "examples/allowed"], "");
    assert_eq!(without_suite.code, 2);
    assert_contains(&without_suite.stderr, "there is no PolicyTest in it");
    Ok(())
}

#[test]
fn a_case_fails_if_its_rule_could_not_run() -> Result<()> {
    let suite =
        json!({"cases": [{"name": "a", "file": "small.json", "expect": {"allowed": true}}]});
    let output = test("'staff' in request.userInfo.groups", &suite, &[])?;
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, "Set `as: USER`");
    let output = test("flavor.name != 'spot'", &suite, &[])?;
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, "validations.mine needs a queue to give it a flavor");
    Ok(())
}

#[test]
fn check_judges_for_the_user_that_it_is_given() {
    let rule = "'staff' in request.userInfo.groups && 'system:authenticated' in request.userInfo.groups \
                && workload.submitter == 'alice'";
    let check = |flags: &[&str]| {
        gpugate(&[&["check", "-"], flags].concat(), stream(&[policy(rule), job(1)]))
    };
    assert_eq!(check(&["--as=alice", "--as-group=staff", "--strict"]).code, 0);
    let finding = &check(&["--as=alice", "-ojson"]).json()["results"][0]["findings"][0];
    assert_eq!([finding.text("/code"), finding.text("/rule")], ["failed_validation", "mine"]);
    let skipped = check(&["--strict"]);
    assert_eq!(skipped.code, 1);
    assert_contains(&skipped.stdout, "validations.mine of policy \"house\" was not fully checked");
    assert_contains(&skipped.stdout, "Pass --as.");
}

#[test]
fn check_cannot_run_with_a_mistake_in_a_rule() {
    let output = gpugate(&["check", "-"], stream(&[policy("workload.gpu > 1.0"), job(1)]));
    assert_eq!(output.code, 2);
    assert_contains(
        &output.stderr,
        "malformed_policy: spec.validations[0].expression of rule \"mine\"",
    );
    assert_contains(
        &output.stderr,
        "column 9: workload has no field \"gpu\"; the nearest is \"gpus\"",
    );
}

#[test]
fn an_unquoted_negation_is_an_error_and_not_the_opposite_rule() {
    let head = "apiVersion: gpugate.dev/v1alpha1\nkind: GPUAdmissionPolicy\nmetadata: {name: p}\nspec:\n  version: v\n";
    for expression in ["! has(object.spec)", "!has(object.spec)"] {
        let policy =
            format!("{head}  validations:\n    - name: mine\n      expression: {expression}\n");
        let output = gpugate(&["check", "examples/allowed/job.yaml", "-p-"], policy);
        assert_eq!((output.code, output.stderr.lines().count()), (2, 1), "{output:?}");
        assert_contains(&output.stderr, "spec.validations[0].expression starts with !");
    }
}
