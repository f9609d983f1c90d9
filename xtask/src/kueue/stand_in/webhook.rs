//! Kueue's mutating webhook: a new top-level job with a queue label is stored suspended or gated.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::cluster::{Cluster, at_url};
use crate::{Lenient, pki, samples};

pub fn start(cluster: &Cluster, is_stopped: Arc<AtomicBool>) -> Result<()> {
    let chain = vec![CertificateDer::from_pem_file(cluster.pki.file("tls.crt"))?];
    let key = PrivateKeyDer::from_pem_file(cluster.pki.file("tls.key"))?;
    let builder = ServerConfig::builder_with_provider(pki::provider())
        .with_safe_default_protocol_versions()?;
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for stream in
            listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::Relaxed))
        {
            let config = Arc::clone(&config);
            std::thread::spawn(move || converse(stream, config));
        }
    });
    // JAXJob stands for a kind that Kueue has not enabled.
    let enabled =
        samples::ALL_KINDS.iter().filter(|kind| !kind.contains("Cron") && **kind != "JAXJob");
    let resources: Vec<String> = enabled.map(|kind| crate::api::plural(kind)).collect();
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "kueue-mutating-webhook-configuration"},
        "webhooks": [{
            "name": "mjob.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": "Never",
            "rules": [
                {"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources},
                {"operations": ["UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["deployments", "statefulsets", "leaderworkersets"]},
            ],
        }],
    });
    cluster.admin.apply(&at_url(configuration, &url, &cluster.pki.ca)?).map(drop)
}

/// Answers requests on one connection until it closes.
fn converse(stream: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, stream));
    loop {
        let (mut line, mut length) = (String::new(), 0);
        while line != "\r\n" {
            line.clear();
            ensure!(stream.read_line(&mut line)? > 0, "closed");
            if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
                length = value.trim().parse()?;
            }
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        let answer = answer(&serde_json::from_slice(&body)?).to_string();
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}",
            answer.len()
        );
        stream.get_mut().write_all(format!("{head}\r\n\r\n{answer}").as_bytes())?;
    }
}

/// Kueue believes an ownerReference.
pub fn is_queued(job: &Value) -> bool {
    let is_child = job.items("/metadata/ownerReferences").iter().any(|owner| {
        let kind = owner.text("/kind");
        samples::ALL_KINDS.contains(&kind) && !kind.contains("Cron")
    });
    !job.label(samples::QUEUE).is_empty() && !is_child
}

fn kept_back(job: &Value) -> Value {
    let labels = json!({samples::QUEUE: job.label(samples::QUEUE)});
    let template = json!({"metadata": {"labels": labels, "annotations": {"kueue.x-k8s.io/pod-suspending-parent": job.text("/kind")}}});
    let spec = match job.text("/kind") {
        _ if !is_queued(job) => json!({}),
        "Pod" => json!({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}),
        "Deployment" | "StatefulSet" => json!({"template": template}),
        "LeaderWorkerSet" => json!({"leaderWorkerTemplate": {"workerTemplate": template}}),
        "RayService" => json!({"rayClusterConfig": {"suspend": true}}),
        _ if job.text("/apiVersion").starts_with("kubeflow.org/") => {
            json!({"runPolicy": {"suspend": true}})
        }
        _ => json!({"suspend": true}),
    };
    crate::merged(job.at("/spec").clone(), &spec)
}

fn answer(review: &Value) -> Value {
    let patch =
        json!([{"op": "add", "path": "/spec", "value": kept_back(review.at("/request/object"))}]);
    let response = json!({
        "uid": review.at("/request/uid"),
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": BASE64_STANDARD.encode(patch.to_string()),
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
