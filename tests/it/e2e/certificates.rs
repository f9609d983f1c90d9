//! Certificates that change, and replicas that come and go, under steady applies.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::{Cluster, own_object};
use xtask::gpugate::Gpugate;
use xtask::pki::Pki;
use xtask::process::Scratch;
use xtask::proxy::Service;
use xtask::{ValueExt, eventually, samples};

use super::Tenant;
use crate::{assert_contains, binary};

/// Runs `events` while good and bad jobs are applied, and fails on any wrong answer.
fn under_load(cluster: &Cluster, events: impl FnOnce() -> Result<()>) -> Result<()> {
    let tenant = Tenant::without_queue(cluster, "steady", json!({"maxGPUsPerWorkload": 1}))?;
    let stop = AtomicBool::new(false);
    let apply = |gpus: u64, code: u16| {
        let mut count = 0;
        while !stop.load(Ordering::Relaxed) {
            let reply = tenant.dry_run(&tenant.workload("Job", "job", gpus))?;
            let is_judged =
                code == 201 || reply.body.text("/message").contains("over_workload_gpus");
            ensure!(reply.code == code && is_judged, "after {count} calls: {reply:?}");
            count += 1;
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        ensure!(count > 20, "only {count} calls were made");
        Ok(())
    };
    // The policy's status shows only that the leader has seen it. The other replica needs a moment.
    super::workloads::settle();
    std::thread::scope(|scope| {
        let callers = [scope.spawn(|| apply(1, 201)), scope.spawn(|| apply(2, 403))];
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(events));
        stop.store(true, Ordering::Relaxed);
        callers.into_iter().try_for_each(|caller| caller.join().unwrap()).and(outcome.unwrap())
    })
}

/// Waits until the replicas together have logged this message `more` times from now.
fn until_logged(replicas: &[Gpugate], message: &str, more: usize) -> Result<()> {
    let count = || replicas.iter().map(|replica| replica.logged(message).len()).sum::<usize>();
    let wanted = count() + more;
    eventually(message, || {
        ensure!(count() >= wanted);
        Ok(())
    })
}

/// How many CA certificates the validating webhook's `caBundle` holds.
fn authorities(cluster: &Cluster) -> Result<usize> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let object = cluster
        .admin
        .get("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/gpugate")?;
    let pem = BASE64_STANDARD.decode(object.text("/webhooks/0/clientConfig/caBundle"))?;
    Ok(String::from_utf8(pem)?.matches("BEGIN").count())
}

fn wait_for_authorities(cluster: &Cluster, wanted: usize) -> Result<()> {
    eventually("the caBundle", || {
        let count = authorities(cluster)?;
        ensure!(count == wanted, "it has {count} certificates");
        Ok(())
    })
}

#[test]
fn rotations_a_lost_secret_and_a_rolling_restart_fail_no_call() -> Result<()> {
    let (cluster, service) = (Cluster::start()?, Service::start()?);
    let settings =
        json!({"certificates": {"lifetime": "16s", "authorityLifetime": "40s", "overlap": "3s"}});
    let start = || {
        let replica = cluster.start_gpugate_with(binary(), &settings, |command, _| {
            command.arg("--shutdown-delay=3");
        })?;
        service.add(&replica);
        Ok::<_, anyhow::Error>(replica)
    };
    let ready = |count: usize| {
        eventually("readiness", || {
            ensure!(service.ready() == count);
            Ok(())
        })
    };
    let mut replicas = std::thread::scope(|scope| {
        [scope.spawn(start), scope.spawn(start)].map(|replica| replica.join().unwrap().unwrap())
    });
    ready(2)?;
    cluster.register_with(&json!({"webhook": {"url": service.url}}))?;
    assert_eq!(authorities(&cluster)?, 1, "the replicas agree on one CA");

    let secret = own_object("Secret", "gpugate-ca");
    under_load(&cluster, || {
        until_logged(&replicas, "made a new certificate authority", 2)?;
        until_logged(&replicas, "serving a new certificate", 2)?;
        cluster.admin.delete(&secret)?;
        until_logged(&replicas, "serving a new certificate", 2)?;
        cluster.admin.patch(&secret, &json!({"data": {"ca.key": "bm9uc2Vuc2U="}}))?;
        until_logged(&replicas, "serving a new certificate", 2)?;
        assert_ne!(
            cluster.admin.reread(&secret)?["data"]["ca.key"].as_str().unwrap(),
            "bm9uc2Vuc2U="
        );
        for replica in &mut replicas {
            let mut old = std::mem::replace(replica, start()?);
            ready(3)?;
            old.process.signal("TERM")?;
            ensure!(old.process.wait()?.success());
            ready(2)?;
        }
        Ok(())
    })
}

/// Mounts a Secret as a kubelet does: the files are links into a folder, and the link to that folder
/// is swapped.
fn mount(folder: &Scratch, version: &str, files: &Pki) -> Result<()> {
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        folder.write(&format!("{version}/{name}"), fs::read(files.file(name))?)?;
        if !folder.path(name).is_symlink() {
            symlink(format!("..data/{name}"), folder.path(name))?;
        }
    }
    symlink(version, folder.path("..data_tmp"))?;
    Ok(fs::rename(folder.path("..data_tmp"), folder.path("..data"))?)
}

#[test]
fn a_mounted_secret_is_reloaded_and_a_broken_one_is_ignored() -> Result<()> {
    let (cluster, folder) = (Cluster::start()?, Scratch::new()?);
    let scratches = [Scratch::new()?, Scratch::new()?];
    let [first, second] = scratches.each_ref().map(|scratch_dir| Pki::create(scratch_dir).unwrap());
    mount(&folder, "..1", &first)?;
    let settings = json!({"certificates": {"overlap": "2s"}});
    let replica = [cluster.start_gpugate_with(binary(), &settings, |command, _| {
        command.arg("--inject-ca").arg("--tls-dir").arg(folder.path(""));
    })?];
    cluster.register(&replica[0])?;
    let wait_for_failing_metric = |value: &str| {
        replica[0].wait_for_metric(&format!("gpugate_certificate_renewal_failing {value}"))
    };
    under_load(&cluster, || {
        let key = fs::read(second.file("tls.key"))?;
        fs::copy(first.file("tls.key"), second.file("tls.key"))?;
        mount(&folder, "..2", &second)?;
        wait_for_failing_metric("1")?;
        fs::write(second.file("tls.key"), key)?;
        mount(&folder, "..3", &second)?;
        until_logged(&replica, "serving a new certificate", 1)?;
        wait_for_failing_metric("0")?;
        assert_eq!(authorities(&cluster)?, 2);
        wait_for_authorities(&cluster, 1)
    })?;

    // A GitOps tool that replaces the registration wipes the bundle.
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/gpugate";
    cluster
        .admin
        .send(
            "PATCH",
            path,
            &json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]),
        )?
        .ok()?;
    wait_for_authorities(&cluster, 1)
}

#[test]
fn with_a_client_ca_only_the_api_server_is_answered() -> Result<()> {
    let scratch_dir = Scratch::new()?;
    let client = Pki::create(&scratch_dir)?;
    let user = json!({"name": "*", "user": {"client-certificate": client.file("tls.crt"), "client-key": client.file("tls.key")}});
    let credentials = scratch_dir.write(
        "credentials.json",
        json!({"apiVersion": "v1", "kind": "Config", "users": [user]}).to_string(),
    )?;
    let plugin = |name: &str| json!({"name": name, "configuration": {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": credentials}});
    let plugins = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"].map(plugin);
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins});
    let file = scratch_dir.write("admission.json", admission.to_string())?;
    let cluster = Cluster::bare(&[format!("--admission-control-config-file={}", file.display())])?;
    cluster.install()?;
    let gpugate = cluster.start_gpugate_with(binary(), &Value::Null, |command, scratch| {
        command
            .args(["--inject-ca", "--client-ca", &client.file("ca.crt"), "--tls-dir"])
            .arg(scratch.path("tls"));
    })?;
    cluster.register(&gpugate)?;
    let review = samples::review("mallory", &samples::policy("p", &json!({})), None);
    assert!(gpugate.post("/validate", review.to_string()).is_err());
    let line_logged = eventually("the log line", || {
        gpugate
            .logged("TLS handshake failed")
            .into_iter()
            .find(|line| line.text("/error").contains("no cert"))
            .ok_or(anyhow::anyhow!("none"))
    })?;
    assert_contains(line_logged.text("/error"), "peer sent no certificates");
    Ok(())
}
