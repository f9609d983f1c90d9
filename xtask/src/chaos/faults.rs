//! Each fault, from its start to its repair.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::injector::ApiFault;
use super::{Harness, policy};
use crate::cluster::NAMESPACE;
use crate::gpugate::Gpugate;
use crate::{ValueExt, eventually, merged};

/// Returns a promise that it saw broken.
type Fault = fn(&mut Harness) -> Result<Option<String>>;

pub const FAULTS: [(&str, Fault); 17] = [
    ("kill -9 of the leader", |harness| leader(harness)?.restart().map(|()| None)),
    ("a freeze of the leader, past its lease", freeze),
    ("a restart of the API server", |harness| restart(harness, false)),
    ("a restart of etcd", |harness| restart(harness, true)),
    ("dropped watches", |harness| trouble(harness, ApiFault::DroppedWatches)),
    ("expired watches, and an undecodable object in the list", |harness| {
        trouble(harness, ApiFault::ExpiredWatches)
    }),
    ("409", |harness| trouble(harness, ApiFault::Status(409))),
    ("429", |harness| trouble(harness, ApiFault::Status(429))),
    ("500", |harness| trouble(harness, ApiFault::Status(500))),
    ("writes whose replies are lost", |harness| trouble(harness, ApiFault::LostReplies)),
    ("the clock ten minutes ahead", |harness| step_clock(harness, "+600")),
    ("the clock ten minutes behind", |harness| step_clock(harness, "-600")),
    ("a right taken away", take_right),
    ("a deleted signing key", |harness| delete(harness, &own("Secret", "gpugate-signing-key"))),
    ("a deleted certificate authority", |harness| delete(harness, &own("Secret", "gpugate-ca"))),
    ("a deleted policy", |harness| without(harness, &policy(), |_| Ok(None))),
    ("a deleted journal segment", lose_segment),
];

fn own(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}})
}

fn leader(harness: &mut Harness) -> Result<&mut Gpugate> {
    let leads = |replica: &Gpugate| {
        replica
            .admin("/metrics")
            .is_ok_and(|reply| reply.body.text("").contains("gpugate_leader 1"))
    };
    let place = eventually("a leader", || harness.replicas.iter().position(leads).context("none"))?;
    harness.replicas.get_mut(place).context("no such replica")
}

fn freeze(harness: &mut Harness) -> Result<Option<String>> {
    let leader = leader(harness)?;
    leader.process.signal("STOP")?;
    std::thread::sleep(Duration::from_secs(7));
    leader.process.signal("CONT").map(|()| None)
}

fn restart(harness: &mut Harness, is_etcd: bool) -> Result<Option<String>> {
    let plane = &mut harness.cluster.control_plane;
    if is_etcd { &mut plane.etcd } else { &mut plane.api_server }.restart()?;
    eventually("the API server", || plane.admin.get("/readyz")).map(|_| None)
}

fn trouble(harness: &mut Harness, trouble: ApiFault) -> Result<Option<String>> {
    harness.injector.set(trouble);
    harness.pause();
    harness.injector.set(ApiFault::None);
    Ok(None)
}

fn step_clock(harness: &mut Harness, offset: &str) -> Result<Option<String>> {
    let set = |harness: &Harness, offset| {
        anyhow::Ok(std::fs::rename(
            harness.cluster.scratch.write("clock.new", offset)?,
            harness.cluster.scratch.path("clock"),
        )?)
    };
    set(harness, offset)?;
    harness.pause();
    set(harness, "+0").map(|()| None)
}

fn take_right(harness: &mut Harness) -> Result<Option<String>> {
    let (kind, namespace) =
        if harness.random.bool() { ("RoleBinding", NAMESPACE) } else { ("ClusterRoleBinding", "") };
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "gpugate", "namespace": namespace}});
    without(harness, &binding, |_| Ok(None))
}

fn delete(harness: &mut Harness, object: &Value) -> Result<Option<String>> {
    eventually("the deletion", || harness.cluster.admin.delete(object)).map(|_| None)
}

/// Deletes the object, looks, and puts it back.
fn without(
    harness: &mut Harness,
    object: &Value,
    look: impl FnOnce(&Harness) -> Result<Option<String>>,
) -> Result<Option<String>> {
    let copy = harness.cluster.admin.reread(object)?;
    harness.cluster.admin.delete(object)?;
    let violation = look(harness)?;
    harness.pause();
    let copy = merged(
        copy,
        &json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}}),
    );
    eventually("its return", || harness.cluster.admin.apply(&copy)).map(|_| violation)
}

fn lose_segment(harness: &mut Harness) -> Result<Option<String>> {
    let head = |harness: &Harness| {
        anyhow::Ok(
            harness
                .cluster
                .admin
                .reread(&own("ConfigMap", "gpugate-journal"))?
                .text("/data/head.json")
                .to_owned(),
        )
    };
    // Compaction can take the one that was picked.
    eventually("a segment to lose", || {
        let name =
            serde_json::from_str::<Value>(&head(harness)?)?.text("/segments/0/name").to_owned();
        without(harness, &own("ConfigMap", &format!("{name}-0")), |harness| {
            let (is_intact, said) = harness.command(&["evidence", "verify"])?;
            // A leader that has the segment in memory may have folded it into an archive meanwhile.
            let is_reported =
                (!is_intact && said.contains(&name)) || !head(harness)?.contains(&name);
            Ok((!is_reported)
                .then(|| format!("papered over: with {name} lost, verify says {said}")))
        })
    })
}
