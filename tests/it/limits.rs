//! gpugate's limits on lists, patterns, memory and connections. Oversized reviews are tested in
//! `webhook`, and oversized files in `files`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use xtask::gpugate::Gpugate;
use xtask::{ValueExt, eventually, merged, repo, samples};

use crate::{assert_contains, binary, gpugate};

fn server() -> Result<Gpugate> {
    Gpugate::start(binary(), &Value::Null, &["--policy".as_ref(), repo("examples").as_os_str()])
}

fn job(kind: &str) -> Value {
    samples::workload(
        kind,
        &json!({"name": "big", "namespace": "ml-vision"}),
        &samples::template("x", 1),
    )
}

/// Validates the object, and returns the message of the refusal, which is empty if it is allowed.
fn refusal(server: &Gpugate, object: &Value) -> Result<String> {
    let answer = server.post("/validate", samples::review("alice", object, None).to_string())?.body;
    Ok(answer.text("/response/status/message").to_owned())
}

fn connect(server: &Gpugate) -> Result<TcpStream> {
    Ok(TcpStream::connect(server.url().trim_start_matches("https://"))?)
}

#[test]
fn long_lists_are_refused_and_long_messages_are_cut() -> Result<()> {
    let server = server()?;
    let with_containers = |count: usize| {
        let containers: Value = (0..count).map(|index| json!({"image": format!("host-{index}.example/{}", "x".repeat(250)), "resources": {"limits": {"nvidia.com/gpu": 1}}})).collect();
        merged(job("Job"), &json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    };
    assert_contains(
        &refusal(&server, &with_containers(10_001))?,
        "undecidable: spec.template.spec.containers has more than 10,000 items",
    );
    let cut = refusal(&server, &with_containers(10_000))?;
    assert!(cut.len() < 16_000 && cut.contains("more.\n"), "{cut}");

    let mut set = job("JobSet");
    set["spec"]["replicatedJobs"] = vec![set["spec"]["replicatedJobs"][0].clone(); 1001].into();
    assert_contains(
        &refusal(&server, &set)?,
        "undecidable: spec has more than 1,000 pod templates",
    );
    Ok(())
}

#[test]
fn a_forged_list_of_additions_cannot_multiply_the_patch() -> Result<()> {
    let server = server()?;
    let requirement =
        |index| json!({"key": format!("k{index}"), "operator": "NotIn", "values": ["v"]});
    let requirements: Vec<Value> = (0..300).map(requirement).collect();
    let added = json!({"steering": {"main": requirements}}).to_string();
    let with_terms = |terms: Value| {
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let template = json!({"spec": {"affinity": {"nodeAffinity": required}}});
        let metadata = json!({"annotations": {"gpugate.dev/added": added}});
        merged(job("Job"), &json!({"metadata": metadata, "spec": {"template": template}}))
    };
    let many_terms =
        with_terms(requirements.iter().map(|r| json!({"matchExpressions": [r]})).collect());
    let one_term = with_terms(json!([{"matchExpressions": requirements}]));

    // Adding each listed requirement to each term would take 300 × 300 operations.
    for stored in [&many_terms, &one_term] {
        let review = samples::review("alice", &many_terms, Some(stored)).to_string();
        let answer = server.post("/mutate", &review)?.body;
        assert_eq!(answer["response"]["allowed"], true, "{answer}");
        let patch_bytes = answer.text("/response/patch").len();
        assert!(
            patch_bytes < 2 * review.len(),
            "a patch of {patch_bytes} bytes for {}",
            review.len()
        );
    }
    Ok(())
}

#[test]
fn a_pattern_that_is_too_long_or_too_costly_is_refused() {
    for (pattern, cause) in [
        ("a".repeat(1025), "longer than 1,024 bytes"),
        (r"(\w{500}){500}".to_owned(), "exceeds size limit"),
    ] {
        let policy = samples::policy("p", &json!({"labelValues": {"team": {"pattern": pattern}}}));
        let output = gpugate(&["check", "examples/allowed", "-p-"], policy.to_string());
        assert_eq!(output.code, 2);
        assert_contains(&output.stderr, "malformed_policy: ");
        assert_contains(&output.stderr, cause);
    }
}

#[test]
fn large_reviews_are_shed_while_small_ones_and_probes_are_answered() -> Result<()> {
    let server = server()?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(server.ca()?.as_bytes())?)?;
    let tls = rustls::ClientConfig::builder_with_provider(xtask::pki::provider())
        .with_safe_default_protocol_versions()?;
    let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth());
    let stall = |_| {
        let mut stream = rustls::StreamOwned::new(
            rustls::ClientConnection::new(Arc::clone(&tls), "127.0.0.1".try_into()?)?,
            connect(&server)?,
        );
        write!(
            stream,
            "POST /validate HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{{",
            8 << 20
        )?;
        anyhow::Ok(stream)
    };
    let mut slow = (0..4).map(stall).collect::<Result<Vec<_>>>()?;
    let large = merged(job("Job"), &json!({"padding": "x".repeat(100_000)}));
    let wait_for_refusal = |words: &str| {
        eventually(words, || {
            ensure!(refusal(&server, &large)?.contains(words));
            Ok(())
        })
    };
    // The server reserves memory for a stalled client's body once it has read the headers.
    std::thread::sleep(std::time::Duration::from_secs(1));
    wait_for_refusal("too many large ones are under way")?;
    assert_contains(&refusal(&server, &job("Job"))?, "missing_required_label");
    assert_eq!(server.admin("/readyz")?.code, 200);

    let mut answer = Vec::new();
    // The server closes the connection without TLS's closing message, which reads as an error.
    let _ = slow[0].read_to_end(&mut answer);
    assert_contains(&String::from_utf8(answer)?, "it arrived too slowly");
    wait_for_refusal("missing_required_label")
}

#[test]
fn a_connection_over_the_limit_is_closed_and_idle_ones_time_out() -> Result<()> {
    let server = server()?;
    rlimit::increase_nofile_limit(8192)?;
    let mut silent = (0..2048).map(|_| connect(&server)).collect::<Result<Vec<_>>>()?;
    assert!(refusal(&server, &job("Job")).is_err());
    assert_eq!(server.admin("/readyz")?.code, 200);
    assert_eq!(silent[2047].read(&mut [0])?, 0);
    assert_contains(
        &eventually("a free connection", || refusal(&server, &job("Job")))?,
        "missing_required_label",
    );
    Ok(())
}
