//! Kueue's mutating webhook: a new top-level job with a queue label is stored suspended.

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
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "kueue-mutating-webhook-configuration"},
        "webhooks": [{
            "name": "mjob.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "reinvocationPolicy": "Never",
            "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["jobs", "jobsets", "rayjobs"]}],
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
    let is_child = job
        .items("/metadata/ownerReferences")
        .iter()
        .any(|o| samples::KINDS.contains(&o.text("/kind")));
    !job.label(samples::QUEUE).is_empty() && !is_child
}

fn answer(review: &Value) -> Value {
    let suspend = json!([{"op": "add", "path": "/spec/suspend", "value": true}]);
    let patch = if is_queued(review.at("/request/object")) { suspend } else { json!([]) };
    let response = json!({
        "uid": review.at("/request/uid"),
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": BASE64_STANDARD.encode(patch.to_string()),
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
