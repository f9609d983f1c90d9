//! One walk down the line, handing out what room the limits have.

use std::collections::{HashMap, HashSet};

use super::item::Rank;
use super::judging::Judged;
use super::stage::{Stage, is_about_to_clear};
use super::{Desk, Plan, Step};
use crate::ledger::book::Event;
use crate::ledger::budget::pressure::Fit;
use crate::ledger::budget::purses::Promises;
use crate::ledger::decision::{self, Load, Outcome, Situation, Standing};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::kinds::Role;
use crate::model::time::Time;
use crate::policy::budget::spec::OnExhausted;
use crate::policy::caps::{Cap, CapId};

/// How long a Workload that cannot be judged yet keeps those behind it waiting.
const PATIENCE: Seconds = Seconds(10);

/// The limits as they stand at one place in the line.
#[derive(Default)]
struct Room {
    used: HashMap<CapId, Gpus>,
    blocked: HashSet<CapId>,
    budgets: Promises,
    /// How many Workloads wait for each budget.
    held: HashMap<String, u32>,
}

impl Desk {
    /// `new_id` names each decision.
    pub fn plan(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) -> Plan {
        let terms = self.purses.advance(self.snapshot.budgets(), &self.book, now);
        self.record(terms, now);
        self.plan.history = self.purses.lacks_since();
        if self.has_listed && self.plan.history.is_none() {
            self.notice_overdrafts(now);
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
                Stage::Overdrawn => drop(self.stop(&rank.key, now, new_id)),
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
        if !is_counted {
            return;
        } else if judged.is_empty() {
            return self.set_held(HashMap::new());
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
        self.set_held(room.held);
    }

    fn set_held(&mut self, held: HashMap<String, u32>) {
        self.has_held_changed |= self.held != held;
        self.held = held;
    }

    fn notice_overdrafts(&mut self, now: Time) {
        self.overdrawn = self.purses.overdrawn(&self.book, now);
        if !self.overdrawn.is_empty() {
            let items =
                self.items.values().filter(|item| self.overdrawn.contains_key(&item.workload.uid));
            self.line.extend(items.map(|item| item.rank()));
        }
    }

    /// Holds running work, so that it resumes by itself when its budget has room.
    fn stop(&mut self, key: &str, now: Time, new_id: &mut dyn FnMut() -> String) -> Option<()> {
        let judged = self.judged(key, now)?;
        let item = self.items.get(key).filter(|item| !item.is_busy(now))?;
        let budgets = vec![self.overdrawn.get(&item.workload.uid)?.clone()];
        let situation =
            Situation { standing: Standing::Overdrawn, budgets, ..Situation::default() };
        let decision =
            decision::decide(&situation, &judged.verdict, judged.demand.gpus(), &judged.caps);
        self.refuse(key, &judged, situation, decision, now, new_id)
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
        Room { used: self.caps.usage(&self.snapshot, self.book.in_use()), ..Room::default() }
    }

    /// Opens a run for pods that are running already. None while that has to wait.
    fn count(&mut self, key: &str, now: Time, new_id: &mut dyn FnMut() -> String) -> Option<()> {
        let judged = self.judged(key, now)?;
        let earlier =
            self.predecessor(&self.items.get(key)?.workload).map(|earlier| earlier.uid.clone());
        let earlier = earlier.filter(|uid| self.book.run(uid).is_some());
        self.record(
            earlier.map(|uid| Event::End { uid, at: now, is_estimated: false, may_return: true }),
            now,
        );
        let situation = self.situation(key, &judged, &self.room(), now)?;
        let situation = Situation { standing: Standing::Running, ..situation };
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
        let (caps, budgets) = decision::blocks(&situation, &decision, gpus, &judged.caps);
        room.blocked.extend(caps.into_iter().cloned());
        room.budgets.blocked.extend(budgets.into_iter().cloned());
        for pressure in situation.budgets.iter().filter(|_| decision.outcome == Outcome::Hold) {
            if pressure.fit != Fit::Fits && pressure.on_exhausted != OnExhausted::Warn {
                *room.held.entry(pressure.budget.clone()).or_default() += 1;
            }
        }

        let item = self.items.get(key)?;
        let keeps_room = item.workload.admission.is_none() || is_about_to_clear(item, now);
        if decision.outcome == Outcome::Allow && (keeps_room || *stage == Stage::Asking) {
            for cap in &judged.caps {
                *room.used.entry(cap.id.clone()).or_default() += gpus;
            }
            // An answer reserves it in the book instead.
            if *stage != Stage::Asking || item.is_busy(now) {
                self.purses.promise(&judged.demand, &mut room.budgets, now);
            }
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

    fn situation(
        &mut self,
        key: &str,
        judged: &Judged,
        room: &Room,
        now: Time,
    ) -> Option<Situation> {
        let item = self.items.get(key)?;
        let workload = &item.workload;
        // A schedule's template was judged when it last changed, like a job that has run.
        let schedule = judged
            .workload
            .controller
            .as_ref()
            .and_then(|owner| self.snapshot.settings.accelerators.kind_of(owner));
        let has_run = workload.ran_before.is_some()
            || self.book.has_run(&judged.workload.uid)
            || schedule.is_some_and(|kind| matches!(kind.role, Role::Schedule(_)));
        let load = |cap: &Cap| Load {
            cap: cap.id.clone(),
            used: room.used.get(&cap.id).copied().unwrap_or_default(),
            limit: cap.limit,
            is_blocked: room.blocked.contains(&cap.id),
        };
        let budgets = self.purses.pressures(&judged.demand, &room.budgets, now);
        let is_replacement = judged.workload.is_service
            && budgets.iter().any(|pressure| pressure.fit != Fit::Fits)
            && self.book.is_replacement(
                &judged.workload.uid,
                judged.groups,
                judged.demand.gpus(),
                now,
            );
        Some(Situation {
            budgets,
            is_replacement,
            standing: if has_run { Standing::HasRun } else { Standing::New },
            check_fault: judged.check_fault.clone().or_else(|| self.purses.fault(&judged.demand)),
            is_past_grace: item
                .note()
                .and_then(|note| note.rejects_at)
                .is_some_and(|time| now >= time),
            unreadable: workload.unreadable.clone(),
            loads: judged.caps.iter().map(load).collect(),
            ..Situation::default()
        })
    }
}
