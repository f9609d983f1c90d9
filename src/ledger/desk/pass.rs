//! One walk down the line, handing out what room the limits have.

use std::collections::{BTreeMap, HashMap};

use super::item::Rank;
use super::judging::Judged;
use super::stage::{Stage, is_about_to_clear, is_settled};
use super::waiters::{Limit, Wait};
use super::{Desk, Plan, Step};
use crate::ledger::book::Event;
use crate::ledger::budget::pressure::{Fit, Pressure};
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

/// How often every limit's first waiter is looked at unprompted.
const ROUND: Seconds = Seconds(10);

/// A pass ends after this many, so that a burst is journalled in parts of bounded size. The line
/// keeps its order, and the end of any write starts the next pass.
const MOST_RECORDS: usize = 512;

/// What those further up the line have been promised, beyond what the book shows.
#[derive(Default)]
struct Room {
    caps: HashMap<CapId, Gpus>,
    budgets: Promises,
}

impl Desk {
    /// `new_id` names each decision.
    pub fn plan(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) -> Plan {
        if !self.purses.is_current(self.snapshot.budgets(), now) {
            self.line.extend(self.waiters.all().cloned());
        } else if !(self.next_round.minus(ROUND)..self.next_round).contains(&now) {
            self.line.extend(self.waiters.firsts().cloned());
            self.next_round = now.plus(ROUND);
        }
        let promised = std::mem::take(&mut self.promised);
        self.wake(promised);
        let terms = self.purses.advance(self.snapshot.budgets(), &self.book, now);
        self.record(terms, now);
        self.plan.history = self.purses.lacks_since();
        if self.has_listed && self.plan.history.is_none() {
            self.notice_overdrafts(now);
            self.walk(now, new_id);
        }
        for key in self.stray_gates.take_due(now) {
            if let Some(owner) = self.items.get(&key).and_then(|item| item.workload.owner.clone()) {
                self.plan.stray_gates.push((key, owner));
            }
        }
        std::mem::take(&mut self.plan)
    }

    fn walk(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) {
        self.notice_queues();
        let (mut uncounted, mut waiting, mut kept) = (Vec::new(), BTreeMap::new(), Vec::new());
        while let Some(rank) = self.line.pop_first() {
            let stage = self.tend(&rank.key, now);
            if !matches!(stage, Stage::Asking | Stage::Waiting | Stage::Promised) {
                self.withdraw(&rank);
            }
            match stage {
                Stage::Idle => {
                    self.items.get_mut(&rank.key).into_iter().for_each(|item| item.rest());
                    continue;
                }
                Stage::Uncounted => uncounted.push(rank.key.clone()),
                Stage::Overdrawn => drop(self.stop(&rank.key, now, new_id)),
                Stage::Asking | Stage::Waiting | Stage::Promised => {
                    drop(waiting.insert(rank.clone(), stage))
                }
                Stage::Pending | Stage::Due(_) => {}
            }
            kept.push(rank);
        }
        self.line.extend(kept);

        // Asks for every owner at once, before anything stops at the first that is missing.
        let is_left = |key: &&String| self.is_full() || self.count(key, now, new_id).is_none();
        let is_counted = uncounted.iter().filter(is_left).count() == 0;
        waiting.keys().for_each(|rank| _ = self.has_owner(&rank.key, now));
        let mut room = Room::default();
        while let Some((rank, stage)) =
            waiting.pop_first().filter(|_| is_counted && !self.is_full())
        {
            let Some(judged) = self.judged(&rank.key, now) else {
                // Its limits are not known, so whoever is behind it might be taking its room.
                match self
                    .items
                    .get(&rank.key)
                    .is_some_and(|item| now.since(item.changed) < PATIENCE)
                {
                    true => return,
                    false => continue,
                }
            };
            let wait =
                self.take_turn(&rank, &stage, &judged, &mut room, now, new_id).unwrap_or_default();
            if stage == Stage::Waiting && !wait.limits.is_empty() {
                self.park(&rank, now);
            }
            // Whoever is not in the line has been parked, and so is waiting.
            for next in self.waiters.set(&rank, wait) {
                waiting.extend(self.line.insert(next.clone()).then_some((next, Stage::Waiting)));
            }
        }
    }

    fn is_full(&self) -> bool {
        self.plan.records.len() >= MOST_RECORDS
    }

    /// Takes a hold that is fully written out of the line, until one of its limits wakes it.
    fn park(&mut self, rank: &Rank, now: Time) {
        if let Some(item) = self.items.get_mut(&rank.key)
            && !item.is_busy(now)
            && item.recorded.is_none()
            && !item.workload.is_active
            && is_settled(item, now)
        {
            item.judged = None;
            self.line.remove(rank);
        }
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
        let situation = self.situation(key, &judged, &Room::default(), now)?;
        let situation = Situation { standing: Standing::Running, ..situation };
        let decision =
            decision::decide(&situation, &judged.verdict, judged.demand.gpus(), &judged.caps);
        self.allow(key, &judged, situation, decision, now, new_id)
    }

    /// Returns what it waits for, if it is held.
    fn take_turn(
        &mut self,
        rank: &Rank,
        stage: &Stage,
        judged: &Judged,
        room: &mut Room,
        now: Time,
        new_id: &mut dyn FnMut() -> String,
    ) -> Option<Wait> {
        let key = &rank.key;
        if *stage == Stage::Waiting && judged.is_beyond_us {
            self.release(key, now);
            return None;
        }
        let (situation, gpus) = (self.situation(key, judged, room, now)?, judged.demand.gpus());
        let decision = decision::decide(&situation, &judged.verdict, gpus, &judged.caps);
        let (caps, budgets) = decision::blocks(&situation, &decision, gpus, &judged.caps);
        let holds = |pressure: &&Pressure| {
            decision.outcome == Outcome::Hold
                && pressure.fit != Fit::Fits
                && pressure.on_exhausted != OnExhausted::Warn
        };
        let wait = Wait {
            limits: caps
                .into_iter()
                .cloned()
                .map(Limit::Cap)
                .chain(budgets.into_iter().cloned().map(Limit::Budget))
                .collect(),
            budgets: situation
                .budgets
                .iter()
                .filter(holds)
                .map(|pressure| pressure.budget.clone())
                .collect(),
        };

        let item = self.items.get(key)?;
        let is_busy = item.is_busy(now);
        // An answer reserves its room in the book instead.
        let keeps_room = if *stage == Stage::Asking {
            is_busy
        } else {
            item.workload.admission.is_none() || is_about_to_clear(item, now)
        };
        if decision.outcome == Outcome::Allow && keeps_room {
            judged
                .caps
                .iter()
                .for_each(|cap| *room.caps.entry(cap.id.clone()).or_default() += gpus);
            self.purses.promise(&judged.demand, &mut room.budgets, now);
            self.promised.extend(judged.caps.iter().map(|cap| Limit::Cap(cap.id.clone())));
            self.promised.extend(
                situation.budgets.iter().map(|pressure| Limit::Budget(pressure.budget.clone())),
            );
        }
        match (stage, decision.outcome) {
            _ if is_busy => None,
            (Stage::Asking, Outcome::Allow) => {
                self.allow(key, judged, situation, decision, now, new_id)
            }
            (Stage::Waiting, Outcome::Allow) => self.release(key, now),
            (_, Outcome::Allow) => None,
            _ => self.refuse(key, judged, situation, decision, now, new_id),
        };
        Some(wait)
    }

    fn situation(
        &mut self,
        key: &str,
        judged: &Judged,
        room: &Room,
        now: Time,
    ) -> Option<Situation> {
        let item = self.items.get(key)?;
        let (workload, rank) = (&item.workload, item.rank());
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
            used: self.usage.under(&cap.id) + room.caps.get(&cap.id).copied().unwrap_or_default(),
            limit: cap.limit,
            is_blocked: self.waiters.blocks(&Limit::Cap(cap.id.clone()), &rank),
        };
        let is_blocked =
            |budget: &str| self.waiters.blocks(&Limit::Budget(budget.to_owned()), &rank);
        let budgets = self.purses.pressures(&judged.demand, &room.budgets, is_blocked, now);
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
