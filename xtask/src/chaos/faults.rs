//! Each fault, from its start to its repair. A fault that has no effect fails the run.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::Effect::{NoPolicy, Nothing, Outage, WrongClock};
use super::harness::Harness;
use super::injector::ApiFault;
use super::scenario::TENANT;
use crate::cluster::{NAMESPACE, own_object};
use crate::gpugate::Gpugate;
use crate::{ValueExt, eventually, merged, samples};

type Fault = fn(&mut Harness) -> Result<()>;

/// What a fault keeps gpugate from knowing.
#[derive(Clone, Copy)]
pub enum Effect {
    /// It can miss the moment at which an object goes away.
    Outage,
    /// It does not know the caps.
    NoPolicy,
    /// Its own clock is wrong. The first release trusts that clock, so it is spared these faults.
    WrongClock,
    Nothing,
}

pub const FAULTS: [(&str, Effect, Fault); 17] = [
    ("kill -9 of the leader", Outage, |harness| leader_and_follower(harness)?.0.restart()),
    ("a freeze of the leader, past its lease", Outage, freeze_leader),
    ("a restart of the API server", Outage, |harness| {
        // The controllers restart too, because they would otherwise back off for up to 30 s.
        harness.simulator.controller_manager.kill();
        harness.cluster.control_plane.api_server.restart()?;
        wait_for_api_server(harness)?;
        harness.simulator.controller_manager.restart()
    }),
    ("a restart of etcd", Outage, |harness| {
        harness.cluster.control_plane.etcd.restart()?;
        wait_for_api_server(harness)
    }),
    ("dropped watches", Outage, |harness| inject(harness, ApiFault::DroppedWatches)),
    ("expired watches, and an undecodable object in the list", Outage, |harness| {
        inject(harness, ApiFault::ExpiredWatches)
    }),
    ("409", Outage, |harness| inject(harness, ApiFault::Status(409))),
    ("429", Outage, |harness| inject(harness, ApiFault::Status(429))),
    ("500", Outage, |harness| inject(harness, ApiFault::Status(500))),
    ("writes whose replies are lost", Outage, |harness| inject(harness, ApiFault::LostReplies)),
    ("the clock ten minutes ahead", WrongClock, |harness| step_clock(harness, 600)),
    ("the clock ten minutes behind", WrongClock, |harness| step_clock(harness, -600)),
    ("a deleted role binding", Outage, revoke_permissions),
    ("a deleted signing key", Nothing, |harness| delete_secret(harness, "gpugate-signing-key")),
    ("a deleted certificate authority", Nothing, |harness| delete_secret(harness, "gpugate-ca")),
    ("a deleted policy", NoPolicy, |harness| {
        while_deleted(harness, &samples::policy(TENANT, &Value::Null), |_| Ok(()))
    }),
    ("a deleted journal segment", Outage, delete_segment),
];

fn ensure_leads(replica: &Gpugate) -> Result<()> {
    replica.ensure_metric("gpugate_leader 1")
}

fn leader_and_follower(harness: &mut Harness) -> Result<(&mut Gpugate, &mut Gpugate)> {
    let [first, second] = &mut harness.replicas;
    let first_leads = eventually("a leader", || match ensure_leads(first) {
        Ok(()) => Ok(true),
        Err(_) => ensure_leads(second).map(|()| false),
    })?;
    Ok(if first_leads { (first, second) } else { (second, first) })
}

fn freeze_leader(harness: &mut Harness) -> Result<()> {
    let (leader, follower) = leader_and_follower(harness)?;
    leader.process.signal("STOP")?;
    std::thread::sleep(Duration::from_secs(7));
    let takeover = eventually("the other replica to lead", || ensure_leads(follower));
    leader.process.signal("CONT")?;
    takeover
}

fn wait_for_api_server(harness: &Harness) -> Result<()> {
    eventually("the API server", || harness.cluster.admin.get("/readyz"))?;
    Ok(())
}

fn inject(harness: &mut Harness, fault: ApiFault) -> Result<()> {
    let hits_before = harness.injector.hits();
    harness.injector.set(Some(fault));
    harness.pause();
    let outcome = eventually("the fault to hit a call", || {
        ensure!(harness.injector.hits() > hits_before, "no call was hit");
        Ok(())
    });
    harness.injector.set(None);
    outcome
}

fn step_clock(harness: &mut Harness, offset: i64) -> Result<()> {
    harness.set_clock_offset(offset)?;
    for replica in &harness.replicas {
        eventually("the replica's clock to step", || {
            let seen = clock_offset(replica)?;
            ensure!((seen - offset).abs() < 60, "its clock is off by {seen} s");
            Ok(())
        })?;
    }
    harness.pause();
    harness.set_clock_offset(0)
}

/// How many seconds the replica's clock is ahead, by the timestamp of a log line that this provokes.
fn clock_offset(replica: &Gpugate) -> Result<i64> {
    // The replica logs a failed handshake when it is sent plain text.
    TcpStream::connect(("127.0.0.1", replica.port))?.write_all(b"not TLS\n")?;
    let line = replica.logged("TLS handshake failed").pop().context("nothing is logged")?;
    Ok(line.text("/timestamp").parse::<Timestamp>()?.as_second() - Timestamp::now().as_second())
}

fn revoke_permissions(harness: &mut Harness) -> Result<()> {
    let (kind, namespace) =
        if harness.random.bool() { ("RoleBinding", NAMESPACE) } else { ("ClusterRoleBinding", "") };
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "gpugate", "namespace": namespace}});
    while_deleted(harness, &binding, |_| Ok(()))
}

fn delete_secret(harness: &Harness, name: &str) -> Result<()> {
    eventually("the deletion", || harness.cluster.admin.delete(&own_object("Secret", name)))?;
    Ok(())
}

/// Deletes the object, calls `inspect`, and restores the object after a pause.
fn while_deleted<T>(
    harness: &mut Harness,
    object: &Value,
    inspect: impl FnOnce(&Harness) -> Result<T>,
) -> Result<T> {
    let server_fields =
        json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}});
    let copy = merged(harness.cluster.admin.reread(object)?, &server_fields);
    harness.cluster.admin.delete(object)?;
    let found = inspect(harness);
    harness.pause();
    eventually("the object to be restored", || harness.cluster.admin.apply(&copy))?;
    found
}

/// Deletes the oldest segment of the journal. `evidence verify` must report it.
fn delete_segment(harness: &mut Harness) -> Result<()> {
    let head = |harness: &Harness| -> Result<String> {
        let map = harness.cluster.admin.reread(&own_object("ConfigMap", "gpugate-journal"))?;
        Ok(map.text("/data/head.json").to_owned())
    };
    // A leader that has the segment in memory can compact it into an archive at any moment. Nothing is
    // lost then, so that attempt proves nothing and another is made.
    let violation = eventually("a segment to delete", || {
        let parsed: Value = serde_json::from_str(&head(harness)?)?;
        let name = parsed.at("/segments/0/name").as_str().context("there is no segment")?;
        while_deleted(harness, &own_object("ConfigMap", &format!("{name}-0")), |harness| {
            let violation = unreported_loss(name, &harness.report(&["evidence", "verify"])?);
            ensure!(violation.is_none() || head(harness)?.contains(name), "{name} was compacted");
            Ok(violation)
        })
    })?;
    harness.violations.extend(violation);
    Ok(())
}

/// A violation, unless the report of `evidence verify` names the lost segment as its problem.
fn unreported_loss(segment: &str, verify: &Value) -> Option<String> {
    if verify.at("/intact") == false && verify.text("/problem").contains(segment) {
        return None;
    }
    Some(format!("loss not reported: with {segment} deleted, verify says {verify}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_segment_must_be_named_by_verify() {
        let broken = |problem| json!({"intact": false, "problem": problem});
        assert_eq!(unreported_loss("segment-7", &broken("segment-7-0 is missing")), None);
        for report in [json!({"intact": true}), broken("something else"), json!({})] {
            assert!(unreported_loss("segment-7", &report).is_some(), "{report}");
        }
    }
}
