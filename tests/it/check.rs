//! `gpugate check`: its answers, its output and its exit status.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::cases::{self, AdmissionResult, EntryPoint};
use xtask::process::Scratch;
use xtask::{ValueExt, merged, samples};

use crate::{CommandOutput, assert_contains, binary, gpugate, run, stream};

/// A settings file and a file of policies and facts, for `check` to read.
struct Files(Scratch);

impl Files {
    fn new(settings: &Value, given: &[Value]) -> Self {
        let scratch = Scratch::new().unwrap();
        scratch.write("settings.json", settings.to_string()).unwrap();
        scratch.write("given.json", stream(given)).unwrap();
        Self(scratch)
    }

    fn check(&self, flags: &[&str], objects: &[Value]) -> CommandOutput {
        let mut command = Command::new(binary());
        command.args(["check", "-"]).args(flags).arg("--policy").arg(self.0.path("given.json"));
        run(command.arg("--config").arg(self.0.path("settings.json")), stream(objects).as_bytes())
    }
}

impl EntryPoint for Files {
    fn admit(&self, _: &str, object: &Value, _: Option<&Value>) -> Result<AdmissionResult> {
        let output = self.check(&["-o", "json"], std::slice::from_ref(object));
        let result = output.json()["results"][0].clone();
        assert_eq!(output.code, if result["allowed"] == true { 0 } else { 1 }, "{output:?}");
        let findings = result.items("/findings").iter();
        Ok(AdmissionResult {
            is_allowed: output.code == 0,
            patch: serde_json::from_value(result["patch"].clone())?,
            findings: findings
                .clone()
                .map(|f| format!("{} {}", f.text("/action"), f.text("/code")))
                .collect(),
            text: findings
                .map(|f| format!("{} {}\n", f.text("/message"), f.text("/fix")))
                .collect(),
            gpus: Some(result["gpus"].to_string()),
        })
    }
}

#[test]
fn the_case_table() {
    cases::run(|case| !case.needs_request(), |case, given| Ok(Files::new(&case.settings, given)))
        .unwrap();
}

fn job() -> Value {
    samples::workload("Job", &json!({"name": "train"}), &samples::template("ghcr.io/acme/x", 1))
}

fn with_policy(spec: Value) -> Files {
    Files::new(&Value::Null, &[samples::policy("default", &spec)])
}

#[test]
fn only_the_examples_in_the_refused_folder_are_refused() {
    let output = gpugate(&["check", "examples", "-o", "json"], "");
    assert_eq!((output.code, output.stderr.as_str()), (1, ""));
    let report = output.json();
    assert!(report.items("/results").len() >= 9);
    for result in report.items("/results") {
        assert_eq!(result["allowed"], !result.text("/source").contains("refused"), "{result}");
    }
    let output = gpugate(
        &[
            "check",
            "examples/allowed",
            "-p",
            "examples/policy.yaml",
            "-p",
            "examples/cluster.yaml",
            "--strict",
        ],
        "",
    );
    assert_eq!(output.code, 0, "{output:?}");
}

#[test]
fn a_finding_has_its_file_and_line_and_colour_only_on_request() {
    let file = "examples/refused/label-and-registry.yaml";
    let arguments = ["check", file, "--policy", "examples"];
    let plain = gpugate(&arguments, "").stdout;
    assert_contains(&plain, &format!("{file}:2: RayJob ml-vision/train: refused, 2 GPUs"));
    assert_contains(&plain, &format!("{file}:4: deny missing_required_label"));
    assert_contains(&plain, &format!("{file}:26: deny disallowed_image_registry"));
    assert!(!plain.contains('\x1b'));
    let coloured = run(
        Command::new(binary()).args(arguments).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"),
        b"",
    );
    assert_contains(&coloured.stdout, "\x1b[31mrefused");
}

#[test]
fn control_characters_in_a_name_are_escaped() {
    let job = merged(job(), &json!({"metadata": {"name": "a\u{1b}[2J\nb"}}));
    let printed = with_policy(json!({})).check(&[], &[job]).stdout;
    assert_contains(&printed, r"a\u{1b}[2J\nb");
    assert!(!printed.contains('\x1b'));
}

#[test]
fn without_a_policy_it_cannot_run() {
    let output = gpugate(&["check", "examples/allowed"], "");
    assert_eq!(output.code, 2);
    assert_contains(&output.stderr, "no GPUAdmissionPolicy");
}

#[test]
fn the_namespace_comes_from_the_object_then_the_flag_then_the_default() {
    let files = with_policy(json!({}));
    let own = merged(job(), &json!({"metadata": {"namespace": "own"}}));
    let report = files.check(&["-ojson", "-n", "flag"], &[own, job()]).json();
    assert_eq!(
        [report.text("/results/0/namespace"), report.text("/results/1/namespace")],
        ["own", "flag"]
    );
    assert_eq!(files.check(&["-ojson"], &[job()]).json().text("/results/0/namespace"), "default");
}

#[test]
fn a_rule_that_lacks_facts_is_skipped_and_fails_only_with_strict() {
    let files = with_policy(json!({"allowedFlavors": ["l4"], "queue": {"default": "gpu"}}));
    let output = files.check(&["-ojson"], &[job()]);
    let skip =
        json!({"policy": "default", "rule": "allowedFlavors", "needs": "LocalQueue default/gpu"});
    assert_eq!((output.code, output.json().at("/results/0/skipped/0")), (0, &skip));
    assert_contains(&files.check(&[], &[job()]).stdout, "LocalQueue default/gpu");
    assert_eq!(files.check(&["--strict"], &[job()]).code, 1);
}

#[test]
fn a_selector_needs_its_namespace_which_may_come_with_the_job() {
    let files = with_policy(
        json!({"requiredLabels": ["x"], "match": {"namespaceSelector": {"matchLabels": {"gpu": "yes"}}}}),
    );
    let alone = files.check(&["-ojson"], &[job()]).json();
    assert_eq!(alone.text("/results/0/skipped/0/rule"), "match.namespaceSelector");
    let both = files
        .check(&["-ojson"], &[samples::namespace("default", &json!({"gpu": "yes"})), job()])
        .json();
    assert_eq!(both.text("/results/0/findings/0/code"), "missing_required_label");
}

#[test]
fn a_warning_fails_only_with_strict() {
    let files = with_policy(json!({"mode": "Warn", "maxGPUsPerWorkload": 0}));
    assert_eq!(
        [files.check(&[], &[job()]).code, files.check(&["--strict"], &[job()]).code],
        [0, 1]
    );
    assert_contains(&files.check(&["--strict"], &[job()]).stdout, "over_workload_gpus");
}

#[test]
fn other_kinds_are_counted_and_those_with_pods_are_named() {
    let object = |version, kind, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "spec": spec});
    let volcano = object(
        "batch.volcano.sh/v1alpha1",
        "Job",
        json!({"tasks": [{"template": samples::template("x", 8)}]}),
    );
    let objects = [object("v1", "Service", json!({})), object("v1", "Service", json!({})), volcano];
    let output = with_policy(json!({})).check(&["-ojson"], &objects);
    let report = output.json();
    assert_eq!(
        (output.code, &report["results"], &report["passedOver"]),
        (0, &json!([]), &json!({"Service": 2}))
    );
    assert_eq!(report.text("/notChecked/0/source"), "<stdin>:3");
    assert_contains(
        &with_policy(json!({})).check(&[], &objects).stdout,
        "Job default/x: not checked",
    );
}

#[test]
fn each_mistake_in_a_policy_names_its_line_and_field() {
    let invalid = [
        ("requiredLabel: [team]", "unknown field `requiredLabel`"),
        ("mode: enforce", "spec.mode is not valid"),
        (
            "labelValues: {team: {pattern: 'a)|(b'}}",
            "spec.labelValues.team.pattern is not a pattern",
        ),
        ("labelValues: {team: {}}", "either a pattern or a oneOf"),
        ("allowedImageRegistries: ['https://ghcr.io']", "it has a scheme"),
        ("allowedImageRegistries: ['ghcr.io/acme/*']", "it has a wildcard"),
        ("queue: {default: GPU}", "cannot be the name of a queue"),
        ("defaultGPUHourPrice: '-1'", "spec.defaultGPUHourPrice \"-1\" is not an amount"),
        ("runTime: {default: 2h, max: 1h}", "longer than runTime.max"),
        ("maxBudgetUSDMicros: 1\n  maxCostPerWorkload: '1'", "cannot be set together with"),
    ];
    for (line, cause) in invalid {
        let head = "apiVersion: gpugate.dev/v1alpha1\nkind: GPUAdmissionPolicy\nmetadata: {name: p}\nspec:\n  version: '1'";
        let output =
            gpugate(&["check", "examples/allowed", "--policy", "-"], format!("{head}\n  {line}\n"));
        assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{line}");
        assert_contains(&output.stderr, "<stdin>:6: malformed_policy: ");
        assert_contains(&output.stderr, cause);
    }
}

#[test]
fn github_and_junit_output_escape_names() {
    let name = "a<b>&\"\n::error::100%";
    let objects =
        [merged(job(), &json!({"metadata": {"name": name, "labels": {"team": name}}})), job()];
    let files = with_policy(json!({"labelValues": {"team": {"oneOf": ["x"]}}}));

    let github = files.check(&["-ogithub"], &objects);
    let commands: Vec<&str> =
        github.stdout.lines().filter(|line| line.starts_with("::error")).collect();
    assert_eq!((github.code, commands.len()), (1, 1));
    assert_contains(commands[0], "::error file=<stdin>,line=1,title=invalid_label_value::");
    assert_contains(commands[0], "100%25");

    let junit = files.check(&["-ojunit"], &objects).stdout;
    let document = roxmltree::Document::parse(&junit).unwrap();
    let cases: Vec<_> =
        document.descendants().filter(|node| node.has_tag_name("testcase")).collect();
    assert_eq!(cases[0].attribute("name"), Some("Job default/a<b>&\"\\n::error::100%"));
    assert_eq!(
        cases.iter().map(|case| case.first_child()?.attribute("message")).collect::<Vec<_>>(),
        [Some("invalid_label_value"), None]
    );
    assert_eq!(document.root_element().attribute("failures"), Some("1"));
}

#[test]
fn junit_has_an_element_for_a_skipped_rule_and_for_a_kind_that_is_not_judged() {
    let unknown = merged(job(), &json!({"apiVersion": "example.com/v1", "kind": "Trainer"}));
    let files = with_policy(json!({"userGPUQuota": {"*": 8}, "queue": {"default": "gpu"}}));
    for (flags, elements, failures, skipped) in [
        (&["-ojunit"][..], ["system-out", "skipped"], "0", "1"),
        (&["-ojunit", "--strict"], ["failure", "failure"], "2", "0"),
    ] {
        let junit = files.check(flags, &[job(), unknown.clone()]).stdout;
        let document = roxmltree::Document::parse(&junit).unwrap();
        let suite = document.root_element().first_element_child().unwrap();
        let bodies: Vec<_> = suite.children().filter_map(|case| case.first_child()).collect();
        assert_eq!(bodies.iter().map(|body| body.tag_name().name()).collect::<Vec<_>>(), elements);
        assert_contains(bodies[0].text().unwrap(), "userGPUQuota was not fully checked");
        assert_eq!(
            ["name", "tests", "failures", "skipped"].map(|name| suite.attribute(name).unwrap()),
            ["gpugate", "2", failures, skipped]
        );
    }
}

#[test]
fn the_output_of_helm_template_can_be_checked() -> Result<()> {
    let values = json!({"resources": {"limits": {"nvidia.com/gpu": 2}}});
    let output = gpugate(
        &["check", "-", "--policy", "examples/policy.yaml", "-ojson"],
        xtask::chart::text(&values)?,
    );
    let report = output.json();
    assert_eq!(
        (report.text("/results/0/kind"), report.at("/results/0/gpus"), &report["errors"]),
        ("Deployment", &json!(4), &json!([]))
    );
    Ok(())
}

#[test]
fn the_estimate_includes_a_ray_clusters_ttl() {
    let template = samples::template("ghcr.io/acme/x", 8);
    let job = samples::workload("RayJob", &json!({"name": "tune"}), &template);
    let job = [merged(job, &json!({"spec": {"ttlSecondsAfterFinished": 259_200}}))];
    let policy = samples::policy("default", &json!({"runTime": {"default": "30m"}}));
    let files = Files::new(&json!({}), &[policy]);
    let report = files.check(&["-o", "json"], &job).json();
    let estimate = report.at("/results/0/estimate");
    assert_eq!(
        json!([estimate["runTimeSeconds"], estimate["shutdownSeconds"], estimate["gpuHours"]]),
        json!([1800, 259_200, "580"])
    );
    let text = files.check(&[], &job).stdout;
    assert_contains(&text, "580 GPU-hours over 30m, with up to 72h to shut down");
}
