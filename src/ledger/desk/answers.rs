//! Turning a decision into records for the journal and a write to the Workload.

use super::judging::Judged;
use super::stage::is_settled;
use super::{Decided, Desk, Record, Step};
use crate::ledger::book::Event;
use crate::ledger::decision::{Decision, Inputs, Outcome, Situation};
use crate::ledger::note::Note;
use crate::ledger::run::Run;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::time::Time;
use crate::policy::finding::Code;

impl Desk {
    pub(super) fn allow(
        &mut self,
        key: &str,
        judged: &Judged,
        situation: Situation,
        decision: Decision,
        now: Time,
        new_id: &mut dyn FnMut() -> String,
    ) -> Option<()> {
        let note = Note {
            id: new_id(),
            time: now,
            decision,
            team: judged.demand.account.holder.team.clone(),
            assigned: Vec::new(),
            rejects_at: None,
        };
        let workload = self.items.get(key)?.workload.clone();
        let (demand, ran_before) = (&judged.demand, workload.ran_before.unwrap_or_default());
        let run = Run {
            decision: note.id.clone(),
            uid: workload.uid.clone(),
            workload: workload.name.clone(),
            owner_uid: judged.workload.uid.clone(),
            owner: format!("{}/{}", judged.workload.kind, judged.workload.name),
            account: demand.account.clone(),
            shares: demand.shares.clone(),
            allowed: now,
            run_time: demand.run_time,
            is_bound: judged.is_bound,
            is_service: judged.workload.is_service,
            is_elastic: workload.annotations.contains_key(keys::ELASTIC)
                || judged.workload.is_elastic(),
            ran_before,
            began: None,
            past: Vec::new(),
        };
        self.note_down(key, judged, situation, note.clone());
        self.record([Event::Reserve { run: run.into() }], now);
        self.meter(&workload, now);
        let step = self.answer(self.items.get(key)?, note)?;
        self.write(key, step, now);
        // From here on its run stands for it.
        self.items.get_mut(key)?.rest();
        Some(())
    }

    /// Holds or rejects it. A reason that still stands is neither recorded nor written again.
    pub(super) fn refuse(
        &mut self,
        key: &str,
        judged: &Judged,
        situation: Situation,
        decision: Decision,
        now: Time,
        new_id: &mut dyn FnMut() -> String,
    ) -> Option<()> {
        let item = self.items.get(key)?;
        let (is_asking, is_active) =
            (item.workload.admission.is_some() && item.workload.is_active, item.workload.is_active);
        let same = item.note().filter(|note| {
            note.decision.is_like(&decision)
                && (note.is(Outcome::Deny) || note.assigned == judged.assigned)
        });
        let note = match same.cloned() {
            Some(note) => note,
            None => {
                // The grace period is for work that had quota. The rest waits with its queue.
                let has_grace = is_asking
                    && decision.outcome == Outcome::Hold
                    && decision.code == Some(Code::MalformedPolicy);
                let rejects_at =
                    has_grace.then(|| now.plus(self.snapshot.settings.policy_grace_period));
                let assigned = if decision.outcome == Outcome::Hold {
                    judged.assigned.clone()
                } else {
                    Vec::new()
                };
                let note = Note {
                    id: new_id(),
                    time: now,
                    decision,
                    team: judged.demand.account.holder.team.clone(),
                    assigned,
                    rejects_at,
                };
                self.note_down(key, judged, situation, note.clone());
                note
            }
        };
        let item = self.items.get_mut(key)?;
        item.released = None;
        let item = self.items.get(key)?;
        let is_stored = item.stored.as_ref().is_some_and(|stored| stored.id == note.id);
        let step = match note.decision.outcome {
            Outcome::Deny if is_asking => self.answer(item, note)?,
            _ if is_active || !is_stored => Step::Stop { note },
            _ => self.answer(item, note).filter(|_| is_settled(item, now))?,
        };
        self.write(key, step, now);
        Some(())
    }

    pub(super) fn release(&mut self, key: &str, now: Time) -> Option<()> {
        let item = self.items.get(key)?;
        let workload = &item.workload;
        // Kueue carries the removal of a gate from the job to its Workload, which takes a moment.
        let is_under_way =
            !workload.is_held() && item.released.is_some_and(|time| now.since(time) < Seconds(5));
        if workload.admission.is_some() || is_under_way || item.is_busy(now) {
            return None;
        }
        let gates =
            workload.annotations.get(keys::GATED_BY).filter(|_| workload.is_gated()).cloned();
        let step = Step::Release {
            checks: self.entries_not(workload, "Pending"),
            is_held: workload.is_held(),
            gates,
        };
        let item = self.items.get_mut(key)?;
        (item.released, item.recorded) = (Some(now), None);
        self.write(key, step, now);
        Some(())
    }

    fn note_down(&mut self, key: &str, judged: &Judged, mut situation: Situation, note: Note) {
        let (snapshot, holder) = (&self.snapshot, &judged.demand.account.holder);
        situation.in_use = self.usage.around(holder);
        let exceptions = snapshot
            .exceptions
            .iter()
            .filter(|e| e.covers(&judged.workload, judged.workload.created));
        let inputs = Inputs {
            exceptions: exceptions.map(|e| (e.name.clone(), e.source.clone())).collect(),
            workload: judged.workload.clone(),
            offers: judged.offers.clone(),
            namespace: snapshot.facts.namespaces.get(&holder.namespace).ok().flatten().cloned(),
            model_labels: snapshot.settings.accelerators.added_model_labels().to_vec(),
            situation,
        };
        let policies = judged
            .verdict
            .policies
            .iter()
            .filter_map(|name| snapshot.policy(name))
            .cloned()
            .collect();
        if let Some(item) = self.items.get_mut(key) {
            item.recorded = Some(note.clone().into());
        }
        self.plan.records.push(Record::Decision(
            Decided {
                key: key.to_owned(),
                note,
                inputs,
                demand: judged.demand.clone(),
                policies,
                waivers: judged.verdict.exceptions().into_iter().map(str::to_owned).collect(),
            }
            .into(),
        ));
    }

    pub(super) fn write(&mut self, key: &str, step: Step, now: Time) {
        if let Some(item) = self.items.get_mut(key).filter(|item| !item.is_busy(now)) {
            self.plan.writes.push(item.write(step));
        }
    }
}
