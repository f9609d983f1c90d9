//! `gpugate check` on files as Git holds them: kustomize folders, Helm charts, older API versions and typos.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::process::Scratch;
use xtask::tools::{self, KUBERNETES};
use xtask::{ValueExt, chart, merged, read_yaml, repo, samples};

use crate::{CommandOutput, assert_contains, binary, gpugate, run, stream};

const RULES: [&str; 4] = ["-p", "examples/policy.yaml", "-p", "examples/cluster.yaml"];

fn job() -> Value {
    read_yaml(&repo("examples/allowed/job.yaml")).unwrap().remove(0)
}

fn check(input: impl AsRef<[u8]>, flags: &[&str]) -> CommandOutput {
    gpugate(&[&["check", "-"], flags].concat(), input)
}

#[track_caller]
fn assert_error(output: &CommandOutput, cause: &str) {
    assert_eq!(output.code, 2, "{output:?}");
    assert_contains(&output.stderr, cause);
}

#[test]
fn a_kustomize_folder_gets_the_verdict_on_what_it_renders() -> Result<()> {
    let (folder, job) = (Scratch::new()?, job());
    let (image, _) = job.text("/spec/template/spec/containers/0/image").split_once(':').unwrap();
    folder.write("base/job.yaml", job.to_string())?;
    folder.write("base/kustomization.yaml", "resources: [job.yaml]")?;
    folder
        .write("good/kustomization.yaml", "{resources: [../base], patches: [{path: two.yaml}]}")?;
    let patch = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": job["metadata"], "spec": {"backoffLimit": 2}});
    folder.write("good/two.yaml", patch.to_string())?;
    let swap = json!({"resources": ["../base"], "images": [{"name": image, "newName": "quay.io/other/x"}]});
    folder.write("bad/Kustomization", swap.to_string())?;
    let with_kubectl = KUBERNETES.program("kubectl")?.parent().unwrap().to_owned();
    let check = |name: &str, path: &std::path::Path| {
        let mut command = Command::new(binary());
        run(
            command.args(["check", "-ojson"]).args(RULES).arg(folder.path(name)).env("PATH", path),
            b"",
        )
    };

    assert_eq!(
        [check("good", &with_kubectl).code, check("good/kustomization.yaml", &with_kubectl).code],
        [0, 0]
    );
    let all = check("", &with_kubectl);
    let report = all.json();
    let verdicts: Vec<_> =
        report.items("/results").iter().map(|it| it.text("/findings/0/code")).collect();
    assert_eq!((all.code, verdicts), (1, vec!["disallowed_image_registry", ""]));
    assert!(report.text("/results/0/findings/0/file").ends_with("bad/Kustomization"), "{report}");

    // A file that no kustomization names is applied by itself.
    let unlisted = job.to_string().replace(image, "quay.io/other/x");
    folder.write("good/jobs/unlisted.yaml", unlisted)?;
    let report = check("good", &with_kubectl).json();
    assert!(report.text("/results/0/source").contains("unlisted.yaml"), "{report}");
    assert_eq!(report.text("/results/0/findings/0/code"), "disallowed_image_registry");

    folder.write("a/kustomization.yaml", "resources: [../b]")?;
    folder.write("b/kustomization.yaml", "resources: [../a]")?;
    assert_error(&check("", &with_kubectl), "cycle");

    assert_error(&check("bad", &folder.path("")), "render it first: kubectl kustomize ");
    folder.write("bad/Kustomization", "resources: [absent.yaml]")?;
    assert_error(&check("bad", &with_kubectl), "absent.yaml");
    Ok(())
}

#[test]
fn a_chart_is_to_be_rendered_first_and_its_output_is_read() -> Result<()> {
    let folder = Scratch::new()?;
    folder.write("chart/Chart.yaml", "{apiVersion: v2, name: job, version: 1.0.0}")?;
    let template = std::fs::read_to_string(repo("examples/refused/too-many-gpus.yaml"))?;
    folder.write(
        "chart/templates/job.yaml",
        format!("{{{{- if true }}}}\n{template}{{{{- end }}}}"),
    )?;
    folder.write("chart/templates/nothing.yaml", "# {{ .Release.Name }}")?;
    let path = folder.path("chart");
    assert_error(
        &gpugate(&[&["check", &path.to_string_lossy()][..], &RULES].concat(), ""),
        "render it first: helm template ",
    );
    let output = check(tools::run(chart::helm(&folder)?.arg("template").arg(&path))?, &RULES);
    assert_eq!((output.code, output.stderr.as_str()), (1, ""));
    assert_contains(&output.stdout, "1 workload: 0 allowed, 1 refused.");
    Ok(())
}

/// Checks the example job against the example policy and facts, with this change to each fact.
fn with_facts(change: impl Fn(Value) -> Value) -> CommandOutput {
    let facts = read_yaml(&repo("examples/cluster.yaml")).unwrap().into_iter().map(change);
    let arguments =
        ["check", "examples/allowed/job.yaml", "--strict", "-p", "examples/policy.yaml", "-p-"];
    gpugate(&arguments, stream(&facts.collect::<Vec<_>>()))
}

#[test]
fn facts_in_kueues_older_version_give_the_same_result() {
    let old_fields =
        json!({"admissionChecksStrategy": null, "admissionChecks": ["gpugate"], "cohort": "all"});
    let as_version = |version: &'static str| {
        let old_fields = old_fields.clone();
        move |fact: Value| match fact.text("/kind") {
            "Namespace" => fact,
            "ClusterQueue" => merged(fact, &json!({"apiVersion": version, "spec": old_fields})),
            _ => merged(fact, &json!({"apiVersion": version})),
        }
    };
    let older = with_facts(as_version("kueue.x-k8s.io/v1beta1"));
    assert_eq!((older.code, older.stdout), (0, with_facts(|fact| fact).stdout));
    assert_error(
        &with_facts(as_version("kueue.x-k8s.io/v1beta2")),
        "spec.cohort is a field of v1beta1",
    );
    assert_error(
        &with_facts(as_version("kueue.x-k8s.io/v1")),
        "write kueue.x-k8s.io/v1beta2 or kueue.x-k8s.io/v1beta1",
    );
}

#[test]
fn a_fact_or_a_workload_that_a_cluster_would_not_know_is_an_error() {
    let changed = |kind: &'static str, patch: Value| {
        with_facts(move |it| if it["kind"] == kind { merged(it, &patch) } else { it })
    };
    assert_error(
        &changed("Namespace", json!({"kind": "NAMESPACE"})),
        "is not a kind; write Namespace",
    );
    assert_error(&changed("LocalQueue", json!({"apiVersion": "v1"})), "has no LocalQueue");
    assert_error(
        &changed("LocalQueue", json!({"spec": {"clusterQueue": null, "clusterqueue": "gpus"}})),
        "spec.clusterQueue is missing",
    );
    assert_error(
        &changed("ResourceFlavor", json!({"metadata": {"name": null}})),
        "metadata.name is missing",
    );
    for (patch, cause) in [
        (json!({"apiVersion": "v1"}), "write batch/v1"),
        (json!({"kind": "Ｊｏｂ"}), "write it in ASCII letters"),
        (json!({"metadata": {"name": null}}), "metadata.name is missing"),
    ] {
        assert_error(&check(merged(job(), &patch).to_string(), &RULES), cause);
    }
}

#[test]
fn a_gpu_under_a_misspelt_field_is_an_error() {
    for (right, wrong) in
        [("limits", "limit"), ("resources", "resource"), ("containers", "container")]
    {
        let output = check(job().to_string().replace(right, wrong), &RULES);
        assert_error(&output, "asks for an accelerator where nothing reads it");
        assert_contains(&output.stderr, &format!(".{wrong}"));
    }
}

#[test]
fn a_no_break_space_beside_a_key_is_named_with_its_line() {
    let clean = std::fs::read_to_string(repo("examples/allowed/job.yaml")).unwrap();
    for (written, saved) in [
        ("kind: ", "kind:\u{a0}"),
        ("nvidia.com/gpu: ", "nvidia.com/gpu\u{a0}: "),
        ("nvidia.com/gpu: ", "nvidia.com/gpu:\u{a0}"),
        ("  namespace", "\u{a0}\u{a0}namespace"),
        ("spec:", "spec:\u{a0}"),
    ] {
        let line = clean.lines().position(|line| line.contains(written)).unwrap() + 1;
        assert_error(
            &check(clean.replacen(written, saved, 1), &RULES),
            &format!(":{line}: there is a no-break space"),
        );
    }
    let in_prose = format!("{clean}note: about 10\u{a0}GB\u{a0}of data\n");
    assert_eq!(check(in_prose, &RULES).code, 0);
}

#[test]
fn many_small_documents_cannot_add_up_their_aliases() {
    let levels: String = (1..=5)
        .map(|n| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 8].join(",")))
        .collect();
    let document = format!("apiVersion: v1\nkind: ConfigMap\nl0: &l0 [1,2,3]\n{levels}---\n");
    let output = check(document.repeat(150), &RULES);
    assert_error(&output, "anchors and aliases expand this document too far");
    assert_eq!(output.stderr.lines().count(), 150);
}

#[test]
fn an_unknown_kind_that_names_an_accelerator_is_not_checked() {
    let not_checked = |version: &str, spec: Value| {
        let object = json!({"apiVersion": version, "kind": "Thing", "metadata": {"name": "x"}, "spec": spec});
        let output = check(object.to_string(), &[&RULES[..], &["--strict", "-ojson"]].concat());
        (output.code, output.json().items("/notChecked").len())
    };
    let limits = json!({"predictor": {"resources": {"limits": {samples::GPU: 1}}}});
    for spec in
        [limits.clone(), json!({"values": "limits:\n  amd.com/gpu: 2\n"}), json!({"numGPUs": 4})]
    {
        assert_eq!(not_checked("example.com/v1", spec), (1, 1));
    }
    assert_eq!(not_checked("example.com/v1", json!({"cpu": 4})), (0, 0));
    // Kubernetes' own kinds, such as a ResourceQuota, start no pods without a template.
    assert_eq!(not_checked("v1", limits), (0, 0));
}

#[test]
fn a_job_without_a_run_time_is_told_of_the_enforced_default() {
    let rules = json!({"queue": {"default": "gpu"}, "runTime": {"default": "2h", "enforce": true}});
    let policy = samples::policy("p", &rules);
    let output = |annotations: Value| {
        let job = samples::workload(
            "Job",
            &json!({"name": "x", "annotations": annotations}),
            &samples::template("x", 1),
        );
        check(stream(&[policy.clone(), job]), &[]).stdout
    };
    assert_contains(
        &output(json!({})),
        "note: It gives no run time, so it is stopped after the policy's default of 2h",
    );
    let stated = output(json!({"gpugate.dev/estimated-hours": "2"}));
    assert!(stated.contains("allowed") && !stated.contains("note:"), "{stated}");
}
