//! The load's Deployments, which roll out and scale. Their pods use all of their grace period.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::scenario::TENANT;
use crate::api::{Api, collection_of, path_of};
use crate::samples::{self, Program};
use crate::{ValueExt, merged};

const TEAMS: [&str; 2] = ["a", "b"];
/// A service gives way to a new one after this many changes. A fault then affects the charges of
/// only a few services.
const CHANGES: u32 = 3;

pub struct Services {
    tenant: Api,
    random: fastrand::Rng,
    /// How many steps each team's services have been through.
    steps: [u32; 2],
}

impl Services {
    pub fn new(tenant: Api, random: fastrand::Rng) -> Self {
        Self { tenant, random, steps: [0; 2] }
    }

    /// Now and then creates, changes or deletes each team's service.
    pub fn step(&mut self) {
        for (team, step) in TEAMS.into_iter().zip(&mut self.steps) {
            if self.random.u8(..14) > 0 {
                continue;
            }
            let service = deployment(team, *step / (CHANGES + 2));
            let reply = match *step % (CHANGES + 2) {
                0 => self.tenant.try_create(&service),
                stage if stage > CHANGES => {
                    self.tenant.send("DELETE", &path_of(&service), &Value::Null)
                }
                _ if self.random.bool() => {
                    let template =
                        json!({"metadata": {"annotations": {"restarted": step.to_string()}}});
                    self.tenant.try_patch(&service, &json!({"spec": {"template": template}}))
                }
                _ => {
                    let scale = json!({"spec": {"replicas": self.random.u8(..=2)}});
                    self.tenant.send("PATCH", &format!("{}/scale", path_of(&service)), &scale)
                }
            };
            // A fault may have kept the call from being answered.
            if reply.is_ok_and(|reply| reply.code < 500) {
                *step += 1;
            }
        }
    }

    /// Deletes every service.
    pub fn delete(&self) -> Result<()> {
        let all = collection_of(&deployment("", 0));
        let reply = self.tenant.send("DELETE", &all, &Value::Null)?;
        ensure!(reply.code == 200, "{}", reply.body.text("/message"));
        Ok(())
    }
}

fn deployment(team: &str, index: u32) -> Value {
    let labels = json!({"team": team, samples::QUEUE: "gpu"});
    let metadata =
        json!({"name": format!("service-{team}{index}"), "namespace": TENANT, "labels": labels});
    let template = Program::default().ignoring_sigterm(4).template(1);
    let template = merged(template, &json!({"metadata": {"labels": {"team": team}}}));
    samples::workload("Deployment", &metadata, &template)
}
