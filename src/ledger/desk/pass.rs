//! One walk down the line, handing out what room the limits have.

use std::collections::{HashMap, HashSet};

use super::item::Rank;
use super::judging::Judged;
use super::stage::{Stage, is_about_to_clear, is_settled};
use super::{Decided, Desk, Plan, Record, Step};
use crate::ledger::book::Event;
use crate::ledger::decision::{self, Decision, Inputs, Load, Outcome, Situation, Standing};
use crate::ledger::note::Note;
use crate::ledger::run::{Account, Run};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::time::Time;
use crate::policy::caps::{CapId, Scope};
use crate::policy::finding::Code;

/// How long a Workload that cannot be judged yet keeps those behind it waiting.
const PATIENCE: Seconds = Seconds(10);

/// The limits as they stand at one place in the line.
struct Room {
    used: HashMap<CapId, Gpus>,
    blocked: HashSet<CapId>,
}

impl Room {
    fn take(&mut self, judged: &Judged) {
        for cap in &judged.caps {
            *self.used.entry(cap.id.clone()).or_default() += judged.demand.gpus();
        }
    }
}

impl Desk {
    /// `new_id` names each decision.
    pub fn plan(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) -> Plan {
        if self.has_listed {
            self.walk(now, new_id);
        }
        std::mem::take(&mut self.plan)
    }

    fn walk(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) {
        self.notice_queues();
        let (mut uncounted, mut waiting) = (Vec::new(), Vec::new());
        for rank in std::mem::take(&mut self.line) {
            match self.tend(&rank.key, now) {
                Stage::Idle => continue,
                Stage::Uncounted => uncounted.push(rank.key.clone()),
                stage @ (Stage::Asking | Stage::Waiting | Stage::Promised) => {
                    waiting.push((rank.key.clone(), stage))
                }
                Stage::Pending | Stage::Due(_) => {}
            }
            self.line.insert(rank);
        }
        // Asks for every owner at once, before anything stops at the first that is missing.
        let is_counted =
            uncounted.iter().filter(|key| self.count(key, now, new_id).is_none()).count() == 0;
        let judged: Vec<_> =
            waiting.into_iter().map(|(key, stage)| (self.judged(&key, now), key, stage)).collect();
        if !is_counted || judged.is_empty() {
            return;
        }
        let mut room = self.room();
        for (judged, key, stage) in judged {
            match judged {
                Some(judged) => drop(self.take_turn(&key, &stage, &judged, &mut room, now, new_id)),
                // Its limits are not known, so whoever is behind it might be taking its room.
                None if self
                    .items
                    .get(&key)
                    .is_some_and(|item| now.since(item.changed) < PATIENCE) =>
                {
                    return;
                }
                None => {}
            }
        }
    }

    /// Brings the running Workloads of a queue that has just asked us into the line.
    fn notice_queues(&mut self) {
        let asking = self.line.iter().filter_map(|rank| {
            let workload = &self.items.get(&rank.key)?.workload;
            let queue =
                &workload.admission.as_ref().filter(|_| workload.admitted.is_none())?.cluster_queue;
            (!self.asking_queues.contains(queue) && self.entries(workload).next().is_some())
                .then(|| queue.clone())
        });
        let asking: Vec<String> = asking.collect();
        if !asking.is_empty() {
            self.asking_queues.extend(asking);
            let running: Vec<Rank> = self
                .items
                .values()
                .filter(|item| item.workload.is_running())
                .map(|item| item.rank())
                .collect();
            self.line.extend(running);
        }
    }

    /// Does what needs no decision, and says what is left.
    fn tend(&mut self, key: &str, now: Time) -> Stage {
        let Some(item) = self.items.get(key) else { return Stage::Idle };
        let stage = self.stage(item, now);
        match &stage {
            Stage::Due(step) => self.write(key, Step::clone(step), now),
            Stage::Pending => self.meter(&item.workload.clone(), now),
            _ => {}
        }
        stage
    }

    fn room(&self) -> Room {
        Room { used: self.caps.usage(&self.snapshot, self.book.in_use()), blocked: HashSet::new() }
    }

    /// Opens a run for pods that are running already. None while that has to wait.
    fn count(&mut self, key: &str, now: Time, new_id: &mut dyn FnMut() -> String) -> Option<()> {
        let judged = self.judged(key, now)?;
        let earlier =
            self.predecessor(&self.items.get(key)?.workload).map(|earlier| earlier.uid.clone());
        let earlier = earlier.filter(|uid| self.book.run(uid).is_some());
        self.record(earlier.map(|uid| Event::End {
            uid,
            at: now,
            is_estimated: false,
            may_return: true,
        }));
        let situation = Situation {
            standing: Standing::Running,
            ..self.situation(key, &judged, &self.room(), now)?
        };
        let decision =
            decision::decide(&situation, &judged.verdict, judged.demand.gpus(), &judged.caps);
        self.allow(key, &judged, situation, decision, now, new_id)
    }

    fn take_turn(
        &mut self,
        key: &str,
        stage: &Stage,
        judged: &Judged,
        room: &mut Room,
        now: Time,
        new_id: &mut dyn FnMut() -> String,
    ) -> Option<()> {
        if *stage == Stage::Waiting && judged.is_beyond_us {
            return self.release(key, now);
        }
        let (situation, gpus) = (self.situation(key, judged, room, now)?, judged.demand.gpus());
        let decision = decision::decide(&situation, &judged.verdict, gpus, &judged.caps);
        room.blocked.extend(
            decision::blocks(&situation, &decision, gpus, &judged.caps).map(|cap| cap.id.clone()),
        );

        let item = self.items.get(key)?;
        if decision.outcome == Outcome::Allow
            && (item.workload.admission.is_none()
                || is_about_to_clear(item, now)
                || *stage == Stage::Asking)
        {
            room.take(judged);
        }
        match (stage, decision.outcome) {
            _ if item.is_busy(now) => None,
            (Stage::Asking, Outcome::Allow) => {
                self.allow(key, judged, situation, decision, now, new_id)
            }
            (Stage::Waiting, Outcome::Allow) => self.release(key, now),
            (_, Outcome::Allow) => None,
            _ => self.refuse(key, judged, situation, decision, now, new_id),
        }
    }

    fn situation(&self, key: &str, judged: &Judged, room: &Room, now: Time) -> Option<Situation> {
        let item = self.items.get(key)?;
        let workload = &item.workload;
        let has_run = workload.ran_before.is_some()
            || workload.owner.as_ref().is_some_and(|owner| self.book.has_run(&owner.uid));
        let load = |cap: &CapId| Load {
            cap: cap.clone(),
            used: room.used.get(cap).copied().unwrap_or_default(),
            is_blocked: room.blocked.contains(cap),
        };
        Some(Situation {
            standing: if has_run { Standing::HasRun } else { Standing::New },
            check_fault: judged.check_fault.clone(),
            is_past_grace: item
                .note()
                .and_then(|note| note.rejects_at)
                .is_some_and(|time| now >= time),
            unreadable: workload.unreadable.clone(),
            loads: judged.caps.iter().map(|cap| load(&cap.id)).collect(),
            ..Situation::default()
        })
    }

    fn allow(
        &mut self,
        key: &str,
        judged: &Judged,
        situation: Situation,
        decision: Decision,
        now: Time,
        new_id: &mut dyn FnMut() -> String,
    ) -> Option<()> {
        let note =
            Note { id: new_id(), time: now, decision, assigned: Vec::new(), rejects_at: None };
        let workload = self.items.get(key)?.workload.clone();
        let (demand, ran_before) = (&judged.demand, workload.ran_before.unwrap_or_default());
        // Kueue's limit is over all of a Workload's runs.
        let left = workload.time_limit.map(|limit| Seconds(limit.0.saturating_sub(ran_before.0)));
        let run = Run {
            decision: note.id.clone(),
            uid: workload.uid.clone(),
            workload: workload.name.clone(),
            owner_uid: workload.owner.as_ref().map_or(&workload.uid, |owner| &owner.uid).clone(),
            owner: format!("{}/{}", judged.workload.kind, judged.workload.name),
            account: Account { holder: demand.holder.clone(), labels: demand.labels.clone() },
            shares: demand.shares.clone(),
            allowed: now,
            run_time: left.or(demand.run_time),
            is_bound: left.is_some(),
            ran_before,
            began: None,
            past: Vec::new(),
        };
        self.note_down(key, judged, situation, note.clone());
        self.record([Event::Reserve { run: run.into() }]);
        self.meter(&workload, now);
        let step = self.answer(self.items.get(key)?, note)?;
        self.write(key, step, now);
        Some(())
    }

    /// Holds or rejects it. A reason that still stands is neither recorded nor written again.
    fn refuse(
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
                let note = Note { id: new_id(), time: now, decision, assigned, rejects_at };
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

    fn release(&mut self, key: &str, now: Time) -> Option<()> {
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
        let (snapshot, holder) = (&self.snapshot, &judged.demand.holder);
        situation.in_use = Scope::ALL.map(|scope| {
            let is_same = |run: &&Run| scope.name_in(&run.account.holder) == scope.name_in(holder);
            self.book.runs().filter(is_same).map(Run::gpus).sum()
        });
        let inputs = Inputs {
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
            item.recorded = Some(note.clone());
        }
        self.plan.records.push(Record::Decision(
            Decided { key: key.to_owned(), note, inputs, demand: judged.demand.clone(), policies }
                .into(),
        ));
    }

    fn write(&mut self, key: &str, step: Step, now: Time) {
        if let Some(item) = self.items.get_mut(key).filter(|item| !item.is_busy(now)) {
            self.plan.writes.push(item.write(step));
        }
    }
}
