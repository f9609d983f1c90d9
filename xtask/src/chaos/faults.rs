//! Each fault, from its start to its repair.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::weather::Trouble;
use super::{Stage, policy};
use crate::cluster::NAMESPACE;
use crate::gpugate::Gpugate;
use crate::{Lenient, eventually, merged};

/// Returns a promise that it saw broken.
type Fault = fn(&mut Stage) -> Result<Option<String>>;

pub const FAULTS: [(&str, Fault); 17] = [
    ("kill -9 of the leader", |stage| leader(stage)?.restart().map(|()| None)),
    ("a freeze of the leader, past its lease", freeze),
    ("a restart of the API server", |stage| restart(stage, false)),
    ("a restart of etcd", |stage| restart(stage, true)),
    ("dropped watches", |stage| trouble(stage, Trouble::DroppedWatches)),
    ("expired watches, and an undecodable object in the list", |stage| {
        trouble(stage, Trouble::ExpiredWatches)
    }),
    ("409", |stage| trouble(stage, Trouble::Status(409))),
    ("429", |stage| trouble(stage, Trouble::Status(429))),
    ("500", |stage| trouble(stage, Trouble::Status(500))),
    ("writes whose replies are lost", |stage| trouble(stage, Trouble::LostReplies)),
    ("the clock ten minutes ahead", |stage| step_clock(stage, "+600")),
    ("the clock ten minutes behind", |stage| step_clock(stage, "-600")),
    ("a right taken away", take_right),
    ("a deleted signing key", |stage| delete(stage, &own("Secret", "gpugate-signing-key"))),
    ("a deleted certificate authority", |stage| delete(stage, &own("Secret", "gpugate-ca"))),
    ("a deleted policy", |stage| without(stage, &policy(), |_| Ok(None))),
    ("a deleted journal segment", lose_segment),
];

fn own(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}})
}

fn leader(stage: &mut Stage) -> Result<&mut Gpugate> {
    let leads = |replica: &Gpugate| {
        replica
            .admin("/metrics")
            .is_ok_and(|reply| reply.body.text("").contains("gpugate_leader 1"))
    };
    let place = eventually("a leader", || stage.replicas.iter().position(leads).context("none"))?;
    stage.replicas.get_mut(place).context("no such replica")
}

fn freeze(stage: &mut Stage) -> Result<Option<String>> {
    let leader = leader(stage)?;
    leader.process.signal("STOP")?;
    std::thread::sleep(Duration::from_secs(7));
    leader.process.signal("CONT").map(|()| None)
}

fn restart(stage: &mut Stage, is_etcd: bool) -> Result<Option<String>> {
    let plane = &mut stage.cluster.control_plane;
    if is_etcd { &mut plane.etcd } else { &mut plane.api_server }.restart()?;
    eventually("the API server", || plane.admin.get("/readyz")).map(|_| None)
}

fn trouble(stage: &mut Stage, trouble: Trouble) -> Result<Option<String>> {
    stage.weather.set(trouble);
    stage.pause();
    stage.weather.set(Trouble::None);
    Ok(None)
}

fn step_clock(stage: &mut Stage, offset: &str) -> Result<Option<String>> {
    let set = |stage: &Stage, offset| {
        anyhow::Ok(std::fs::rename(
            stage.cluster.scratch.write("clock.new", offset)?,
            stage.cluster.scratch.path("clock"),
        )?)
    };
    set(stage, offset)?;
    stage.pause();
    set(stage, "+0").map(|()| None)
}

fn take_right(stage: &mut Stage) -> Result<Option<String>> {
    let (kind, namespace) =
        if stage.random.bool() { ("RoleBinding", NAMESPACE) } else { ("ClusterRoleBinding", "") };
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "gpugate", "namespace": namespace}});
    without(stage, &binding, |_| Ok(None))
}

fn delete(stage: &mut Stage, object: &Value) -> Result<Option<String>> {
    eventually("the deletion", || stage.cluster.admin.delete(object)).map(|_| None)
}

/// Deletes the object, looks, and puts it back.
fn without(
    stage: &mut Stage,
    object: &Value,
    look: impl FnOnce(&Stage) -> Result<Option<String>>,
) -> Result<Option<String>> {
    let copy = stage.cluster.admin.reread(object)?;
    stage.cluster.admin.delete(object)?;
    let breach = look(stage)?;
    stage.pause();
    let copy = merged(
        copy,
        &json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}}),
    );
    eventually("its return", || stage.cluster.admin.apply(&copy)).map(|_| breach)
}

fn lose_segment(stage: &mut Stage) -> Result<Option<String>> {
    let head = |stage: &Stage| {
        anyhow::Ok(
            stage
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
            serde_json::from_str::<Value>(&head(stage)?)?.text("/segments/0/name").to_owned();
        without(stage, &own("ConfigMap", &format!("{name}-0")), |stage| {
            let (is_intact, said) = stage.command(&["evidence", "verify"])?;
            // A leader that has the segment in memory may have folded it into an archive meanwhile.
            let is_reported = (!is_intact && said.contains(&name)) || !head(stage)?.contains(&name);
            Ok((!is_reported)
                .then(|| format!("papered over: with {name} lost, verify says {said}")))
        })
    })
}
