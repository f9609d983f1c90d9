//! `gpugate serve --policy`, over TLS, with no cluster.

use std::fs;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::Patch;
use serde_json::{Value, json};
use xtask::cases::{AdmissionResult, EntryPoint};
use xtask::gpugate::Gpugate;
use xtask::process::Scratch;
use xtask::{ValueExt, eventually, merged, repo, samples};

use crate::{assert_contains, binary, gpugate, stream};

pub struct Server {
    gpugate: Gpugate,
    files: Scratch,
}

impl Server {
    pub fn start(settings: &Value, given: &[Value]) -> Result<Self> {
        let files = Scratch::new()?;
        let path = files.write("given.json", stream(given))?;
        Ok(Self {
            gpugate: Gpugate::start(binary(), settings, &["--policy".as_ref(), path.as_os_str()])?,
            files,
        })
    }

    fn with_policy(spec: Value) -> Self {
        Self::start(&Value::Null, &[samples::policy("default", &spec)]).unwrap()
    }

    /// Posts a review, checks the envelope of the reply, and returns its `response`.
    fn send_review(&self, path: &str, review: &Value) -> Result<Value> {
        let answer = self.gpugate.post(path, review.to_string())?.ok()?;
        ensure!(
            answer["response"]["uid"] == review["request"]["uid"]
                && answer["kind"] == "AdmissionReview"
        );
        Ok(answer["response"].clone())
    }
}

impl EntryPoint for Server {
    fn admit(&self, user: &str, object: &Value, old: Option<&Value>) -> Result<AdmissionResult> {
        let mutation = self.send_review("/mutate", &samples::review(user, object, old))?;
        ensure!(mutation["allowed"] == true, "{mutation}");
        let patch: Patch = match mutation["patch"].as_str() {
            Some(encoded) => serde_json::from_slice(&BASE64_STANDARD.decode(encoded)?)?,
            None => Patch::default(),
        };
        let mut object = object.clone();
        json_patch::patch(&mut object, &patch)?;
        let response = self.send_review("/validate", &samples::review(user, &object, old))?;

        let warnings: Vec<&str> =
            response.items("/warnings").iter().map(|warning| warning.text("")).collect();
        let notes: Vec<&str> =
            mutation.items("/warnings").iter().map(|note| note.text("")).collect();
        let ignored = notes.iter().filter(|note| note.starts_with("ignored_setting: "));
        let mut findings: Vec<_> = ignored.map(|_| "Warn ignored_setting".to_owned()).collect();
        for finding in response.text("/auditAnnotations/findings").split_terminator(',') {
            let [_, code, action] = finding.split(':').collect::<Vec<_>>().try_into().unwrap();
            let is_shown_as_it_should_be = match action {
                "Warn" | "Waived" => warnings.concat().contains(code),
                "Deny" => response.text("/status/message").contains(code),
                "Audit" => warnings.is_empty(),
                _ => false,
            };
            ensure!(is_shown_as_it_should_be, "{finding}: {response}");
            findings.push(format!("{action} {code}"));
        }
        let text = format!(
            "{}\n{}",
            response.text("/status/message").replace("\n     ", " "),
            [warnings, notes].concat().join("\n")
        );
        Ok(AdmissionResult {
            is_allowed: response["allowed"] == true,
            patch,
            findings,
            text,
            gpus: None,
        })
    }
}

fn review(gpus: u64) -> Value {
    let job = samples::workload(
        "Job",
        &json!({"name": "train", "namespace": "ml"}),
        &samples::template("x", gpus),
    );
    samples::review("alice", &job, None)
}

#[test]
fn a_refusal_reads_as_documented_and_its_id_finds_the_log_line() -> Result<()> {
    let examples = repo("examples");
    let server =
        Gpugate::start(binary(), &Value::Null, &["--policy".as_ref(), examples.as_os_str()])?;
    let job = xtask::read_yaml(&examples.join("refused/label-and-registry.yaml"))?.remove(0);
    let job = merged(job, &json!({"metadata": {"labels": {samples::QUEUE: "gpu"}}}));
    let answer =
        server.post("/validate", samples::review("alice", &job, None).to_string())?.ok()?;
    let id = answer.text("/response/auditAnnotations/decision-id");
    let expected = format!(
        r#"RayJob ml-vision/train breaks GPU policy "default" in 2 ways:
  1. missing_required_label: metadata.labels has no "cost-center".
     Add a label that matches cc-[0-9]+.
  2. disallowed_image_registry: spec.rayClusterSpec.workerGroupSpecs[0].template.spec.containers[0].image
     "rayproject/ray:2.52.0" comes from docker.io/rayproject.
     Use an image under ghcr.io/acme or nvcr.io/nvidia.
  Help: https://wiki.example.com/gpus (decision {id})"#
    );
    let status = json!({"code": 403, "reason": "Forbidden", "message": expected});
    assert_eq!(answer["response"]["status"], status);
    let line = server.wait_for_log("review")?;
    assert_eq!((line.text("/decision_id"), &line["allowed"], id.len()), (id, &json!(false), 32));
    Ok(())
}

#[test]
fn a_patch_is_base64_and_a_no_op_has_neither_patch_field() -> Result<()> {
    let server = Server::with_policy(json!({"queue": {"default": "gpu"}}));
    let patched = server.send_review("/mutate", &review(1))?;
    assert_eq!(patched["patchType"], "JSONPatch");
    let patch: Value = serde_json::from_slice(&BASE64_STANDARD.decode(patched.text("/patch"))?)?;
    assert_eq!(
        patch[1],
        json!({"op": "add", "path": "/metadata/labels/kueue.x-k8s.io~1queue-name", "value": "gpu"})
    );
    let untouched = server.send_review("/mutate", &review(0))?;
    assert_eq!(untouched, json!({"uid": untouched["uid"], "allowed": true}));
    Ok(())
}

#[test]
fn a_review_that_cannot_be_read_is_refused_with_the_cause() -> Result<()> {
    let server = Server::with_policy(json!({}));
    let changed = |patch: Value| merged(review(1), &patch).to_string().into_bytes();
    // The uid comes first, as the API server writes it, so that it can be read from a broken body.
    let with = |rest: String| {
        format!(r#"{{"apiVersion":"admission.k8s.io/v1","request":{{"uid":"u1","object":{rest}"#)
            .into_bytes()
    };
    let bad = [
        (Vec::new(), 400, "EOF"),
        (b"\xff\xfe".to_vec(), 400, "not UTF-8"),
        (b"{}".to_vec(), 400, "missing field"),
        (changed(json!({"request": {"uid": ""}})), 400, "uid is empty"),
        (changed(json!({"apiVersion": "admission.k8s.io/v2"})), 200, "admission.k8s.io/v2"),
        (changed(json!({"request": {"operation": "PATCH"}})), 200, "unknown variant"),
        (changed(json!({"request": {"object": null}})), 200, "request.object"),
        (changed(json!({"request": {"operation": "UPDATE"}})), 200, "request.oldObject"),
        (with("[".repeat(100_000)), 200, "recursion limit"),
        (with(format!("\"{}\"}}}}", "x".repeat(9 << 20))), 200, "larger than 8 MiB"),
    ];
    for (body, code, cause) in bad {
        for path in ["/mutate", "/validate"] {
            let reply = server.gpugate.post(path, &body)?;
            assert_eq!(
                (reply.code, &reply.body["response"]["allowed"]),
                (code, &json!(false)),
                "{cause}"
            );
            assert_contains(reply.body.text("/response/status/message"), "undecidable: ");
            assert_contains(reply.body.text("/response/status/message"), cause);
        }
    }
    let large =
        merged(review(1), &json!({"request": {"object": {"padding": "x".repeat(7 << 20)}}}));
    assert_eq!(server.send_review("/validate", &large)?["allowed"], true);
    Ok(())
}

#[test]
fn an_object_that_cannot_be_counted_is_refused_yet_can_be_cleaned_up() -> Result<()> {
    let server = Server::with_policy(json!({}));
    let job =
        merged(review(8)["request"]["object"].clone(), &json!({"spec": {"parallelism": u64::MAX}}));
    let refusal = server.send_review("/validate", &samples::review("alice", &job, None))?;
    assert_contains(
        refusal.text("/status/message"),
        "undecidable: spec.template asks for more GPUs than can be counted",
    );
    let old = merged(job.clone(), &json!({"metadata": {"finalizers": ["example.com/x"]}}));
    assert_eq!(
        server.send_review("/validate", &samples::review("alice", &job, Some(&old)))?["allowed"],
        true
    );
    Ok(())
}

#[test]
fn a_namespace_left_out_of_the_files_does_not_escape_a_selector() -> Result<()> {
    let server = Server::with_policy(
        json!({"match": {"namespaceSelector": {"matchLabels": {"gpu": "yes"}}}}),
    );
    let refusal = server.send_review("/validate", &review(1))?;
    assert_contains(
        refusal.text("/status/message"),
        "undecidable: metadata cannot be judged: Namespace ml is not in",
    );
    Ok(())
}

#[test]
fn a_changed_policy_file_takes_effect_and_a_broken_one_does_not() -> Result<()> {
    let server = Server::with_policy(json!({}));
    let refuses = || {
        ensure!(
            server
                .send_review("/validate", &review(2))?
                .text("/status/message")
                .contains("over_workload_gpus")
        );
        Ok(())
    };
    assert_eq!(server.send_review("/validate", &review(2))?["allowed"], true);
    server.files.write(
        "given.json",
        samples::policy("default", &json!({"maxGPUsPerWorkload": 1})).to_string(),
    )?;
    eventually("the new policy", refuses)?;
    server.files.write("given.json", "{")?;
    server.gpugate.wait_for_log("keeping the old policies")?;
    refuses()
}

#[test]
fn a_new_certificate_is_served_without_a_restart() -> Result<()> {
    let (first, second) = (Server::with_policy(json!({})), Server::with_policy(json!({})));
    assert_ne!(first.gpugate.ca()?, second.gpugate.ca()?);
    for name in ["tls/ca.crt", "tls/tls.crt", "tls/tls.key"] {
        fs::copy(second.gpugate.scratch.path(name), first.gpugate.scratch.path(name))?;
    }
    // The client now trusts only the second CA.
    eventually("the new certificate", || first.send_review("/validate", &review(1)).map(drop))
}

#[test]
fn half_a_key_pair_is_an_error_and_is_not_overwritten() -> Result<()> {
    let scratch = Scratch::new()?;
    let key = scratch.write("tls.key", "precious")?;
    let folder = scratch.path("").display().to_string();
    let output = gpugate(&["serve", "--policy", "examples", "--tls-dir", &folder], "");
    assert_eq!((output.code, fs::read_to_string(key)?.as_str()), (2, "precious"));
    assert_contains(&output.stderr, "tls.crt");
    Ok(())
}

#[test]
fn sigterm_stops_the_server_cleanly() -> Result<()> {
    let mut server = Server::with_policy(json!({}));
    server.gpugate.process.signal("TERM")?;
    assert!(server.gpugate.process.wait()?.success());
    Ok(())
}
